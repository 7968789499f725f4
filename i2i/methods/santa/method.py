"""SANTA's losses and step. x is the source, y the target, and z a latent code."""

import torch
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.loading.loader import BatchIndices
from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Adam, Method, Tensors, Updater, frozen, shared
from i2i.methods.feature_critic import FeatureCritic, Maps
from i2i.methods.resnet_gan import PatchCritic, pick_zoomed
from i2i.methods.santa import path
from i2i.methods.santa.authors import from_authors
from i2i.methods.santa.networks import SantaTranslator
from i2i.methods.santa.settings import SantaSettings
from i2i.nn.norm import upcast
from i2i.nn.pretrained import vgg16


class Santa(Method):
    """Trains SANTA on the paper's networks."""

    translator: SantaTranslator
    critic: PatchCritic
    translator_class = SantaTranslator
    compiled = ("encode", "from_latent", "path_alone", "critic_terms", "gan_term")
    from_authors = staticmethod(from_authors)

    def __init__(
        self,
        settings: SantaSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        self.settings = settings
        self.translator = SantaTranslator(settings, size, domains, image_format)
        self.critic = PatchCritic(settings.width, image_format.channels)
        if settings.lambda_features:
            self.feature_critic = FeatureCritic(1, settings.augment)
        self.vgg = vgg16() if settings.distance == "vgg" else None
        self.critic_terms, self.gan_term = self.critic.own_terms, self.critic.generator_term
        self.adam = Adam(settings.betas)
        self.encode = self.translator.generator.encode
        has_path = settings.lambda_path > 0 and not self.vgg
        self.lazy = has_path and settings.regularise_every > 1
        self.path_in_step = has_path and not self.lazy

    def pretrained(self) -> list[nn.Module]:
        return super().pretrained() + ([self.vgg] if self.vgg else [])

    def step(self, loop: Updater) -> None:
        generate, second = shared(self.generate), self.feature_critic

        @shared
        def seen(batch: Tensors) -> Maps:
            return second.see(generate(batch)[0], batch["fake_draws"]) if second else []

        def critic_terms(batch: Tensors) -> Tensors:
            terms = self.critic_terms(generate(batch)[0].detach(), batch["target"])
            if second:
                real = second.see(batch["target"], batch["real_draws"])
                terms["feature_critic"] = second.critic_term(real, seen(batch))
            return terms

        def generator_terms(batch: Tensors) -> Tensors:
            fake, terms = generate(batch)
            features = {"features": second.generator_term(seen(batch))} if second else {}
            return {"gan": self.gan_term(fake), **features, **terms}

        critics = self.critics()
        loop.update("critic", list(critics), critic_terms)
        with frozen(*critics.values()):
            loop.update("generator", ["generator"], generator_terms)

    def lazy_step(self, loop: Updater) -> None:
        loop.update(
            "path",
            ["generator"],
            lambda batch: self.path_alone(self.encode(batch["source"]), batch),
        )

    def generate(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        """Returns the translation of x, and the generator's terms that need no critic."""
        # Compiled apart, so that the decoder's gradients can leave before the encoder's are ready.
        return self.from_latent(self.encode(torch.cat([batch["source"], batch["target"]])), batch)

    def from_latent(self, mu: Tensor, batch: Tensors) -> tuple[Tensor, Tensors]:
        """Decodes the latents of x and y, and returns what `generate` does."""
        x, y = batch["source"], batch["target"]
        noise = torch.cat([batch["source_noise"], batch["target_noise"]])
        z_x, z_y = (mu + noise).to(mu.dtype).chunk(2)

        zero, one = torch.zeros_like(batch["above"]), torch.ones_like(batch["above"])
        decodes = [(z_x, zero), (z_x, one), (z_y, one)]
        if self.path_in_step:
            decodes += [(z_x, batch["above"]), (z_x, batch["below"])]
        images, features = self.translator.generator.decode(
            torch.cat([z for z, _ in decodes]), torch.cat([theta for _, theta in decodes])
        )
        rec, fake, idt, *_ = images.chunk(len(decodes))

        terms = {
            "rec": (rec - x).abs().mean(),  # Eq. 2
            "idt": (idt - y).abs().mean(),
            "kl": upcast(mu).square().mean(),  # Eq. 1, at unit variance
        }
        if self.path_in_step:
            terms["path"] = path.energy(
                [feature[3 * len(x) :] for feature in features], path.span(batch)
            )
        elif self.vgg:
            terms["path"] = path.energy(self.vgg(torch.cat([fake, x])), 1)
        return fake, terms

    def path_alone(self, mu: Tensor, batch: Tensors) -> Tensors:
        """Returns the path's term by itself, for a lazy step."""
        z_x = (mu + batch["source_noise"]).to(mu.dtype)
        thetas = torch.cat([batch["above"], batch["below"]])
        _, features = self.translator.generator.decode(torch.cat([z_x, z_x]), thetas)
        return {"path": path.energy(features, path.span(batch))}

    def schedule(self, step: int) -> dict[str, float]:
        settings = self.settings
        share = settings.rate_share(step)
        return {
            "rate/generator": settings.rate * share,
            "rate/critic": settings.rate * share,
            "rate/feature_critic": settings.feature_rate * share,
            "features": settings.lambda_features,
            "gan": settings.lambda_gan,
            "rec": settings.lambda_rec,
            "idt": settings.lambda_idt,
            "kl": settings.lambda_kl,
            "path": settings.lambda_path * (settings.regularise_every if self.lazy else 1),
        }

    def pick(self, sampler: StepSampler) -> BatchIndices:
        return pick_zoomed(sampler, self.translator.view, self.settings)

    def batch(self, sampler: StepSampler, indices: BatchIndices, pixels: Tensor) -> Tensors:
        settings, size = self.settings, self.translator.view.size
        step = path.draw_step(sampler, direct=settings.distance == "direct")
        source, target = (sampler.crop(half, size, settings.flip) for half in pixels.chunk(2))
        latent = (size // 4, size // 4, 4 * settings.width)
        return {
            "source": source,
            "target": target,
            "source_noise": sampler.normal(latent).permute(0, 3, 1, 2),
            "target_noise": sampler.normal(latent).permute(0, 3, 1, 2),
            **step,
        } | (FeatureCritic.draws(sampler) if self.feature_critic else {})
