"""What the compact forms of all methods share: crops, the critic's view, and the schedule."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Adam, Method, Tensors, Updater
from i2i.methods.compact.critic import CompactCritic
from i2i.methods.compact.frechet import FrechetLoss
from i2i.methods.compact.generator import (
    NOISE_CHANNELS,
    NOISE_STRIDE,
    CompactTranslator,
    Encoded,
)
from i2i.methods.compact.settings import TwoRecipeSettings

MOST_SHIFT = 4
WARM_UP_STEPS = 30
CRITIC_RATE_FACTOR = 3
RANGE_WEIGHT = 5
LENGTH_PATCH = 8
LENGTH_KNEE = 0.05  # About 6 grey levels.


class Translated(NamedTuple):
    """A batch of translations during training."""

    seen: Encoded
    """The outputs as the critic sees them."""
    change: Tensor
    excess: Tensor
    """How far the outputs overshoot black and white, on average. Only this brings them back."""


class CompactMethod(Method):
    """A method on the compact networks. Its step has two forms, with and without regularisers."""

    translator: CompactTranslator
    critic: CompactCritic
    lazy = True
    lazy_replaces_step = True

    def __init__(
        self, settings: TwoRecipeSettings, translator: CompactTranslator, targets: int, adam: Adam
    ) -> None:
        """`targets` is the number of domains that are translated to."""
        self.shared_settings, self.translator, self.adam = settings, translator, adam
        self.crop = min(settings.crop, translator.view.size)
        translator.backbone.load_pretrained()
        self.critic = CompactCritic(settings.compact_width, targets)
        self.statistics = self.frechet = FrechetLoss(targets)
        self.features, self.moments = translator.features, self.frechet.moments

    @abstractmethod
    def take_step(self, loop: Updater, *, regularised: bool) -> None:
        """Updates the critic and then the generator."""

    def step(self, loop: Updater) -> None:
        self.take_step(loop, regularised=False)

    def lazy_step(self, loop: Updater) -> None:
        self.take_step(loop, regularised=True)

    def before_step(self, step: int) -> None:
        self.frechet.refresh(step)

    def remember(self, loop: Updater, seen: Callable[[Tensors], tuple[Encoded, Encoded]]) -> None:
        """Adds the batch's real images and outputs to the Fréchet loss's statistics."""
        moments = loop.batch_mean(lambda b: self.moments(*seen(b), b["target_domain"]))
        self.frechet.remember(moments, loop.scalars["warming_up"])

    def translate(
        self, source: Encoded, style: Tensor, batch: Tensors, openness: Tensor | None = None
    ) -> Translated:
        """Translates for training. `openness` scales each pixel's gradient from the critic."""
        change, _ = self.translator.change(source, style, batch["noise"])
        raw = source.images + change
        outputs = raw.clamp(-1, 1)
        shown = outputs if openness is None else outputs.detach().lerp(outputs, openness)
        seen = self.translator.features(shifted(shown, batch["fake_shift"]))
        return Translated(seen, change, (raw - outputs).abs().mean())

    def rates(self, step: int, rate: float, share: float) -> dict[str, float]:
        """Returns the scalars that all compact methods have, at this share of the full learning
        rates.
        """
        settings, share = self.shared_settings, min(share, (step + 1) / WARM_UP_STEPS)
        return {
            "rate/generator": rate * share,
            "rate/critic": CRITIC_RATE_FACTOR * rate * share,
            "muon/generator": settings.muon_rate * share,
            "muon/critic": settings.muon_rate * share,
            "frechet": settings.lambda_frechet,
            "range": RANGE_WEIGHT,
        }

    def crops(self, sampler: StepSampler, pixels: Tensor) -> Tensors:
        """Builds the start of a batch, from the sources' pixels followed by the targets'."""
        crop, flip = self.crop, self.shared_settings.flip
        source, target = (sampler.crop(half, crop, flip) for half in pixels.chunk(2))
        noise = sampler.normal((crop // NOISE_STRIDE, crop // NOISE_STRIDE, NOISE_CHANNELS))
        return {
            "source": source,
            "target": shifted(target, self._shifts(sampler)),
            "fake_shift": self._shifts(sampler),
            "noise": noise.permute(0, 3, 1, 2),
        }

    def _shifts(self, sampler: StepSampler) -> Tensor:
        """For each sample, the rows and columns of a slightly moved, perhaps mirrored copy."""
        mirrored_edges, lines = np.pad(np.arange(self.crop), MOST_SHIFT, mode="reflect"), []
        for stream in sampler.streams:
            starts = stream.integers(2 * MOST_SHIFT + 1, size=2)
            rows, columns = (mirrored_edges[first : first + self.crop] for first in starts)
            flips = stream.random() < 0.5 and self.shared_settings.flip
            lines.append([rows, columns[::-1] if flips else columns])
        return sampler.numbers(lines).long()


def shifted(images: Tensor, lines: Tensor) -> Tensor:
    """Returns each image with the given rows and columns, which move it a little.

    The critic sees every image moved by a few pixels. Otherwise the generator would fool the
    backbone with a fine pattern that is aligned with its strides, which shows as a checkerboard.
    """
    pixels = images.permute(0, 2, 3, 1)
    pixels = pixels.gather(1, lines[:, 0, :, None, None].expand_as(pixels))
    return pixels.gather(2, lines[:, 1, None, :, None].expand_as(pixels)).permute(0, 3, 1, 2)


def patch_distances(change: Tensor) -> Tensor:
    """Returns the mean size of the change in each patch."""
    return F.avg_pool2d(change.abs().mean(dim=1, keepdim=True), LENGTH_PATCH)


def length(change: Tensor) -> Tensor:
    """Returns how far the images move, with each patch's distance counted on a logarithmic scale.

    A faint change then costs nearly as much as a strong one. So the generator repaints what it
    must and leaves the rest exactly alone, where a squared distance would smudge everything.
    """
    return LENGTH_KNEE * (patch_distances(change) / LENGTH_KNEE).log1p().mean()
