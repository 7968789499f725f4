"""CUT's losses and step. x is the source and y the target."""

import itertools

import torch
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.images.tensors import upload
from i2i.data.loading.loader import BatchIndices
from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Adam, Method, Tensors, Updater, frozen, shared
from i2i.methods.cut.authors import from_authors
from i2i.methods.cut.networks import CutTranslator, PatchHeads, map_sides
from i2i.methods.cut.settings import CutSettings
from i2i.methods.resnet_gan import PatchCritic, pick_zoomed


def patch_nce(queries: Tensor, keys: Tensor, temperature: Tensor) -> Tensor:
    """Returns Eq. 2 for each image: how badly each query picks out the key at its own place.

    Both are laid out as (image, place, number). The image's other places are the negatives.
    """
    logits = queries @ keys.mT / temperature
    return (logits.logsumexp(dim=2) - logits.diagonal(dim1=1, dim2=2)).mean(dim=1)


class Cut(Method):
    """Trains a generator against a critic and the PatchNCE loss (Eq. 5)."""

    translator: CutTranslator
    critic: PatchCritic
    translator_class = CutTranslator
    compiled = ("generate", "contrast", "critic_terms", "gan_term")
    from_authors = staticmethod(from_authors)

    def __init__(
        self,
        settings: CutSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        self.settings, self.adam = settings, Adam(settings.betas)
        self.translator = CutTranslator(settings, size, domains, image_format)
        self.critic = PatchCritic(settings.width, image_format.channels)
        self.heads = PatchHeads(settings.width, image_format.channels, settings.head_width)
        self.critic_terms, self.gan_term = self.critic.own_terms, self.critic.generator_term
        self.map_sides = map_sides(size)
        self.nce_terms = {"source": "nce"} | (
            {"target": "nce_identity"} if settings.identity else {}
        )
        """For each kind of image that goes through the generator, the name of its PatchNCE term."""

    def networks(self) -> dict[str, nn.Module]:
        return super().networks() | {"heads": self.heads}

    def step(self, loop: Updater) -> None:
        generated = shared(self.generate)

        def fake(batch: Tensors) -> Tensor:
            return generated(batch)[0][: len(batch["source"])]

        def generator_terms(batch: Tensors) -> Tensors:
            nce = self.contrast(*generated(batch), batch, loop.scalars["temperature"])
            return {"gan": self.gan_term(fake(batch))} | nce

        loop.update(
            "critic", ["critic"], lambda b: self.critic_terms(fake(b).detach(), b["target"])
        )
        with frozen(self.critic):
            loop.update("generator", ["generator", "heads"], generator_terms)

    def generate(self, batch: Tensors) -> tuple[Tensor, list[Tensor]]:
        """Returns G(x) followed by G(y), and the encoder's maps of x and y from the same pass."""
        generator = self.translator.generator
        maps = generator.features(torch.cat([batch[name] for name in self.nce_terms]))
        return generator.decode(maps[-1]), [each.detach() for each in maps]

    def contrast(
        self, outputs: Tensor, input_maps: list[Tensor], batch: Tensors, temperature: Tensor
    ) -> Tensors:
        """Returns the PatchNCE terms (Eq. 3), each as a mean over the maps."""
        places = [
            torch.cat([batch[f"{name}_places_{layer}"] for name in self.nce_terms])
            for layer in range(len(input_maps))
        ]
        queries = self.heads(self.translator.generator.features(outputs), places)
        with torch.no_grad():
            keys = self.heads(input_maps, places)
        by_map = [patch_nce(q, k, temperature) for q, k in zip(queries, keys, strict=True)]
        by_term = torch.stack(by_map).unflatten(1, (len(self.nce_terms), -1)).mean(dim=(0, 2))
        return dict(zip(self.nce_terms.values(), by_term.unbind(), strict=True))

    def schedule(self, step: int) -> dict[str, float]:
        settings = self.settings
        rate = settings.rate * settings.rate_share(step)
        return {
            **{f"rate/{network}": rate for network in ("generator", "heads", "critic")},
            **dict.fromkeys(self.nce_terms.values(), settings.lambda_nce / len(self.nce_terms)),
            "gan": settings.lambda_gan,
            "temperature": settings.temperature,
        }

    def pick(self, sampler: StepSampler) -> BatchIndices:
        return pick_zoomed(sampler, self.translator.view, self.settings)

    def batch(self, sampler: StepSampler, indices: BatchIndices, pixels: Tensor) -> Tensors:
        settings, size = self.settings, self.translator.view.size
        source, target = (sampler.crop(half, size, settings.flip) for half in pixels.chunk(2))
        batch = {"source": source, "target": target}
        for name, (layer, side) in itertools.product(self.nce_terms, enumerate(self.map_sides)):
            count = min(settings.patches, side**2)
            places = [stream.choice(side**2, count, replace=False) for stream in sampler.streams]
            batch[f"{name}_places_{layer}"] = upload(places, sampler.device)
        return batch
