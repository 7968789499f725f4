"""SANTA's losses and step. x is the source, y the target, and z a latent code."""

import torch
from torch import Tensor

from i2i.data.feed import Picks
from i2i.data.images import View
from i2i.data.sampling import Draw
from i2i.methods.base import Adam, Method, Tensors, Updater, frozen, shared
from i2i.methods.santa.authors import from_authors
from i2i.methods.santa.networks import Critic, SantaTranslator
from i2i.methods.santa.settings import SantaSettings
from i2i.nn.norm import widen

LEAST_SPAN = 0.1


class Santa(Method):
    translator: SantaTranslator
    translator_class = SantaTranslator
    compiled = ("encode", "from_latent", "critic_terms", "gan_term")
    from_authors = staticmethod(from_authors)

    def __init__(self, settings: SantaSettings, size: int, domains: int) -> None:
        self.settings = settings
        self.translator = SantaTranslator(settings, size, domains)
        self.critic = Critic(settings.width)
        self.adam = Adam(settings.betas)
        self.encode = self.translator.generator.encode
        self.has_path = settings.lambda_path > 0
        self.constant_steps = round(settings.steps * settings.constant_fraction)

    def step(self, loop: Updater) -> None:
        generate = shared(self.generate)

        def critic_terms(batch: Tensors) -> Tensors:
            return self.critic_terms(generate(batch)[0].detach(), batch["target"])

        def generator_terms(batch: Tensors) -> Tensors:
            fake, terms = generate(batch)
            return {"gan": self.gan_term(fake), **terms}

        loop.update("critic", ["critic"], critic_terms)
        with frozen(self.critic):
            loop.update("generator", ["generator"], generator_terms)

    def generate(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        """The translation of x, and the generator's terms that need no critic."""
        # Compiled apart, so that the decoder's gradients can leave before the encoder's are ready.
        return self.from_latent(self.encode(torch.cat([batch["source"], batch["target"]])), batch)

    def from_latent(self, mu: Tensor, batch: Tensors) -> tuple[Tensor, Tensors]:
        generator = self.translator.generator
        x, y = batch["source"], batch["target"]
        noise = torch.cat([batch["source_noise"], batch["target_noise"]])
        z_x, z_y = (mu + noise).to(mu.dtype).chunk(2)

        above = (batch["centre"] + batch["half_width"]).clamp(0, 1)
        below = (batch["centre"] - batch["half_width"]).clamp(0, 1)
        zero, one = torch.zeros_like(above), torch.ones_like(above)
        decodes = [(z_x, zero), (z_x, one), (z_y, one)]
        if self.has_path:
            decodes += [(z_x, above), (z_x, below)]
        images, features = generator.decode(
            torch.cat([z for z, _ in decodes]), torch.cat([theta for _, theta in decodes])
        )
        rec, fake, idt, *_ = images.chunk(len(decodes))

        terms = {
            "rec": (rec - x).abs().mean(),  # Eq. 2
            "idt": (idt - y).abs().mean(),
            "kl": widen(mu).square().mean(),  # Eq. 1, at unit variance
        }
        if self.has_path:
            span = (above - below).clamp(min=LEAST_SPAN)[:, None, None, None]
            ends = [widen(feature[3 * len(x) :]).chunk(2) for feature in features]
            lengths = [((upper - lower) / span).square().mean() for upper, lower in ends]
            terms["path"] = torch.stack(lengths).mean()
        return fake, terms

    def critic_terms(self, fake: Tensor, real: Tensor) -> Tensors:
        on_fake, on_real = self.critic(torch.cat([fake, real])).chunk(2)
        return {"real": (on_real - 1).square().mean() / 2, "fake": on_fake.square().mean() / 2}

    def gan_term(self, fake: Tensor) -> Tensor:
        return (self.critic(fake) - 1).square().mean()

    def schedule(self, step: int) -> dict[str, float]:
        settings = self.settings
        falling_steps = settings.steps - self.constant_steps
        rate = settings.rate
        if step >= self.constant_steps and falling_steps:
            rate *= max(settings.steps - step, 0) / falling_steps
        return {
            "rate/generator": rate,
            "rate/critic": rate,
            "gan": settings.lambda_gan,
            "rec": settings.lambda_rec,
            "idt": settings.lambda_idt,
            "kl": settings.lambda_kl,
            "path": settings.lambda_path,
        }

    def pick(self, draw: Draw) -> Picks:
        settings, size = self.settings, self.translator.view.size
        step = min(draw.step, settings.steps - 1)  # Reading ahead goes past the end.
        zoom = settings.crop_zoom if step < self.constant_steps else 1
        pool = draw.pool(View(round(size * zoom), "bicubic"))
        sources = draw.in_epoch_order(pool.counts[0], settings.batch_size)
        targets = [int(stream.integers(pool.counts[1])) for stream in draw.streams]
        return Picks(pool, [0] * len(sources) + [1] * len(targets), sources + targets)

    def batch(self, draw: Draw, picks: Picks, pixels: Tensor) -> Tensors:
        settings, size = self.settings, self.translator.view.size
        centre, half_width = draw.numbers(
            [(stream.uniform(0, 1), stream.uniform(0.05, 0.1)) for stream in draw.streams]
        ).T.contiguous()
        source, target = (draw.crop(half, size, settings.flip) for half in pixels.chunk(2))
        latent = (size // 4, size // 4, 4 * settings.width)
        return {
            "source": source,
            "target": target,
            "source_noise": draw.normal(latent).permute(0, 3, 1, 2),
            "target_noise": draw.normal(latent).permute(0, 3, 1, 2),
            "centre": centre,
            "half_width": half_width,
        }
