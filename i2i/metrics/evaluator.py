"""Scores a translator on held-out images, on draws that are the same for every model."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from i2i.config import EvaluationSettings
from i2i.data.ahead import in_batches
from i2i.data.cache import Images
from i2i.data.images import View
from i2i.data.splits import Role, Splits
from i2i.data.tensors import from_pixels, to_pixels, upload
from i2i.errors import Diverged
from i2i.methods.base import Guide, Translator
from i2i.metrics.distances import RealFeatures, diversity, structure_distance
from i2i.metrics.features import Dino, Inception
from i2i.metrics.scores import UNTRANSLATED, Measurement, Protocol, Scores, resize_rule
from i2i.metrics.weights import INCEPTION
from i2i.storage import Location
from i2i.training.device import Execution
from i2i.training.memory import inference_batch


@dataclass
class Outputs:
    """Of one pair of domains, batch by batch. Features are (source, output, feature)."""

    features: list[Tensor] = field(default_factory=list)
    structure: list[Tensor] = field(default_factory=list)
    diversity: list[Tensor] = field(default_factory=list)


class PairScores(NamedTuple):
    values: dict[str, float]
    kid_resamples: np.ndarray
    outputs_per_source: int


class Evaluator:
    def __init__(
        self,
        splits: Splits,
        size: int,
        settings: EvaluationSettings,
        store: Location,
        execution: Execution,
    ) -> None:
        """Real images' features are kept in `store`, which belongs to the data set."""
        self.splits = splits
        self.view = View(size, "bilinear")
        self.settings = settings
        self.store = store
        self.execution, self.device = execution, execution.device
        self.batch = inference_batch(self.device, size)
        self.held_out = functools.cache(self._held_out)
        self.real = functools.cache(self._real)

    @functools.cached_property
    def inception(self) -> Inception:
        return Inception(self.device)

    @functools.cached_property
    def dino(self) -> Dino:
        return Dino(self.device, self.settings.patch_grid)

    def _held_out(self, role: Role, domain: int, view: View) -> Images:
        limit = self.settings.test_images if role == "test" else self.settings.validation_images
        return self.splits.select(role, self.splits.domains[domain], view, limit).images()

    def measure(self, translator: Translator, role: Role) -> Measurement:
        """A validation has one mode of style. A test has all, and the untranslated inputs too."""
        testing, pairs, names = role == "test", translator.pairs, self.splits.domains
        modes: Sequence[str] = translator.style_modes or ["translated"]
        count = self.settings.test_outputs if testing else self.settings.validation_outputs
        count = count if translator.style_modes else 1
        sources = {source: self.held_out(role, source, self.view) for source, _ in pairs}
        plain = functools.cache(lambda source: self._features(sources[source])[:, None])
        by_mode: dict[str, list[PairScores]] = {}
        for pair in pairs:
            outputs = self._translate(
                translator, role, pair, modes if testing else modes[:1], count
            )
            if testing:
                outputs[UNTRANSLATED] = Outputs([plain(pair[0])])
            for mode, of_mode in outputs.items():
                by_mode.setdefault(mode, []).append(self._score(pair, of_mode))
        protocol = Protocol(
            resize=resize_rule(self.view.size),
            real_split="train",
            real_images={names[target]: len(self.real(target).features) for _, target in pairs},
            source_split=role,
            source_images={names[source]: len(images) for source, images in sources.items()},
            patch_grid=self.settings.patch_grid,
            precision=self.execution.precision_name,
        )
        return Measurement(protocol=protocol, modes={m: _mean(s) for m, s in by_mode.items()})

    def _real(self, domain: int) -> RealFeatures:
        name, limit = self.splits.domains[domain], self.settings.real_images
        selection = self.splits.select("train", name, self.view, limit)
        file = self.store / f"{selection.key}-{INCEPTION.sha256[:8]}.safetensors"
        if not file.exists():
            # Straight from the shards: these pixels are needed only once.
            batches = map(np.stack, in_batches(selection.decoded(), self.batch))
            features = torch.cat([self.inception(self._upload(pixels)) for pixels in batches])
            file.write(save({"features": features.cpu()}))
        return RealFeatures(load(file.read())["features"].to(self.device))

    def _features(self, images: Images) -> Tensor:
        return torch.cat([self.inception(pixels) for _, pixels in self._batches(images)])

    def _batches(self, images: Images) -> Iterator[tuple[slice, Tensor]]:
        for first in range(0, len(images), self.batch):
            rows = slice(first, first + self.batch)
            yield rows, self._upload(images[rows])

    def _upload(self, pixels: np.ndarray) -> Tensor:
        return upload(pixels, self.device)

    def _styles(
        self, translator: Translator, role: Role, pair: tuple[int, int], mode: str, count: int
    ) -> Tensor:
        """As (output, source, ...)."""
        source, target = pair
        sources, draws = len(self.held_out(role, source, self.view)), np.random.RandomState(pair)
        latents = draws.standard_normal((count * sources, translator.latent_size))
        if mode != "reference":
            styles = translator.style(Guide(target, latents=upload(latents, self.device).float()))
            return styles.expand(count * sources, *styles.shape[1:]).unflatten(0, (count, sources))
        references = self._batches(self.held_out(role, target, translator.view))
        styles = torch.cat(
            [translator.style(Guide(target, references=from_pixels(r))) for _, r in references]
        )
        # A source's references all differ, as far as there are enough.
        picks = draws.randint(len(styles), size=sources) + np.arange(count)[:, None]
        return styles[upload(picks % len(styles), self.device)]

    @torch.no_grad()
    def _translate(
        self,
        translator: Translator,
        role: Role,
        pair: tuple[int, int],
        modes: Sequence[str],
        count: int,
    ) -> dict[str, Outputs]:
        styles = {mode: self._styles(translator, role, pair, mode, count) for mode in modes}
        outputs = {mode: Outputs() for mode in modes}
        finite = []
        for rows, inputs in self._batches(self.held_out(role, pair[0], translator.view)):
            content, before = translator.encode(from_pixels(inputs)), self.dino(inputs)
            for mode, own in outputs.items():
                features, patches = [], []
                for style in styles[mode][:, rows]:
                    images = translator.decode(content, style.contiguous())
                    finite.append(images.isfinite().all())
                    pixels = to_pixels(images)
                    features.append(self.inception(pixels))
                    patches.append(self.dino(pixels))
                own.features.append(torch.stack(features, dim=1))
                after = torch.stack(patches, dim=1)
                own.structure.append(structure_distance(before[:, None], after).flatten())
                if count > 1:
                    own.diversity.append(diversity(after))
        if not torch.stack(finite).all():  # Only now, since reading it makes the host wait.
            raise Diverged("the averaged networks give pixels that are not finite")
        return outputs

    def _score(self, pair: tuple[int, int], outputs: Outputs) -> PairScores:
        real, features = self.real(pair[1]), torch.cat(outputs.features)
        kid, resamples = real.kid(features, seed=pair[0])
        extras = {"structure": outputs.structure, "diversity": outputs.diversity}
        values = {"fid": real.fid(features.flatten(0, 1)), "kid": kid}
        values |= {name: torch.cat(each).mean().item() for name, each in extras.items() if each}
        return PairScores(values, resamples, features.shape[1])


def _mean(pairs: list[PairScores]) -> Scores:
    return Scores(
        **{name: np.mean([pair.values[name] for pair in pairs]) for name in pairs[0].values},
        kid_error=np.mean([pair.kid_resamples for pair in pairs], axis=0).std(ddof=1),
        outputs_per_source=pairs[0].outputs_per_source,
    )
