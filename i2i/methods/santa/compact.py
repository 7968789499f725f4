"""SANTA on the compact networks. x is the source and y the target.

The image at θ is x + θ·change(x, θ). So θ = 0 gives x back exactly, and the paper's reconstruction
and prior have nothing left to do.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.loading.loader import BatchIndices
from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Adam, Tensors, Updater, frozen, shared
from i2i.methods.compact.critic import critic_terms, generator_term, joined
from i2i.methods.compact.generator import CompactTranslator, Encoded
from i2i.methods.compact.method import LENGTH_PATCH, CompactMethod, Translated, length, shifted
from i2i.methods.feature_critic import logistic
from i2i.methods.resnet_gan import pick_unpaired
from i2i.methods.santa import change_map, path
from i2i.methods.santa.settings import SMOOTHED_ENTROPY, SMOOTHING, SantaSettings
from i2i.methods.translator import PathTranslator
from i2i.nn.norm import unit_rms

LENGTH_FACTOR = 11  # It makes the paper's λ_path of 0.1 a good weight for the length too.
STRAY_FACTOR = 15


class CompactSantaTranslator(CompactTranslator, PathTranslator):
    """The compact networks with θ as the generator's whole code."""

    code_size = 1

    def change(
        self, seen: Encoded, style: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        change, hidden = self.generator(seen, style[:, None], noise)
        return style[:, None, None, None] * change, hidden


class CompactSanta(CompactMethod):
    """Trains SANTA on the compact networks.

    Each step shortens the path's length in pixels, and a regularised step adds Eq. 2 and 6.
    """

    translator_class = CompactSantaTranslator
    compiled = ("features", "translate", "critic_terms", "moments", "output_terms", "regularisers")

    def __init__(
        self,
        settings: SantaSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        translator = CompactSantaTranslator(settings, size, domains, image_format)
        super().__init__(settings, translator, 1, Adam(settings.betas))
        self.settings, self.change_map = settings, change_map.ChangeMap()

    def networks(self) -> dict[str, nn.Module]:
        return super().networks() | {"change_map": self.change_map}

    def take_step(self, loop: Updater, *, regularised: bool) -> None:
        x = shared(lambda batch: self.features(batch["source"]))
        y = shared(lambda batch: self.features(batch["target"]))
        where = shared(lambda batch: self.change_map(x(batch)))
        openness = shared(lambda batch: change_map.openness(where(batch), loop.scalars["force"]))
        fake = shared(lambda b: self.translate(x(b), torch.ones_like(b["above"]), b, openness(b)))

        def generator_terms(batch: Tensors) -> Tensors:
            terms = self.output_terms(fake(batch), where(batch), openness(batch), batch)
            return terms | (self.regularisers(x(batch), y(batch), batch) if regularised else {})

        loop.update("critic", ["critic"], lambda b: self.critic_terms(joined(y(b), fake(b).seen)))
        self.remember(loop, lambda batch: (y(batch), fake(batch).seen))
        with frozen(self.critic):
            name = "generator_regularised" if regularised else "generator"
            loop.update(name, ["generator", "change_map"], generator_terms)

    def critic_terms(self, real_then_fake: Encoded) -> Tensors:
        """Returns the critic's loss on a batch of real images followed by outputs."""

        def loss(logits: Tensor) -> Tensors:
            real, fake = logits.chunk(2)
            return {
                "real": logistic(real, 1 - SMOOTHING) - SMOOTHED_ENTROPY,
                "fake": logistic(fake, SMOOTHING) - SMOOTHED_ENTROPY,
            }

        return critic_terms(self.critic(real_then_fake), loss)

    def output_terms(
        self, fake: Translated, where: Tensor, openness: Tensor, batch: Tensors
    ) -> Tensors:
        """Returns the generator's terms of every step. `where` is the change map's logits."""
        seen, change, excess = fake
        changed = change_map.changed(change)
        # The Fréchet loss refines what is changed. Elsewhere it would paint ghosts.
        refined = shifted(F.interpolate(changed, scale_factor=LENGTH_PATCH), batch["fake_shift"])
        return {
            "gan": generator_term(self.critic(seen), lambda logits: logistic(logits, 1)),
            "frechet": self.frechet(seen, batch["target_domain"], refined),
            "length": length(change),
            "stray": ((1 - openness) * change.abs()).mean(),
            "map": F.binary_cross_entropy_with_logits(where, changed),
            "range": excess,
        }

    def regularisers(self, x: Encoded, y: Encoded, batch: Tensors) -> Tensors:
        """Returns the target's reconstruction, and the path's energy in the image and two hidden
        maps.
        """
        thetas = torch.cat([torch.ones_like(batch["above"]), batch["above"], batch["below"]])
        noise = torch.cat([batch["noise"]] * 3)
        change, hidden = self.translator.change(joined(y, x, x), thetas, noise)
        count = len(batch["noise"])
        ends = [change[count:], *(unit_rms(each[count:]) for each in hidden)]
        return {"idt": change[:count].abs().mean(), "path": path.energy(ends, path.span(batch))}

    def schedule(self, step: int) -> dict[str, float]:
        settings = self.settings
        rates = self.rates(step, settings.rate, settings.rate_share(step))
        return (
            rates
            | change_map.schedule(step, settings.lambda_path)
            | {
                "gan": settings.lambda_gan,
                "length": settings.lambda_path * LENGTH_FACTOR,
                "stray": settings.lambda_path * STRAY_FACTOR,
                "idt": settings.lambda_idt * settings.regularise_every,
                "path": settings.lambda_path * settings.regularise_every,
            }
        )

    def pick(self, sampler: StepSampler) -> BatchIndices:
        return pick_unpaired(sampler, self.translator.view, self.settings.batch_size)

    def batch(self, sampler: StepSampler, indices: BatchIndices, pixels: Tensor) -> Tensors:
        only_target = torch.zeros(len(sampler.places), dtype=torch.long, device=sampler.device)
        return (
            self.crops(sampler, pixels) | path.draw_step(sampler) | {"target_domain": only_target}
        )
