"""SRIT's step. Sources x of domains d go to domains t, in styles from noise z or references r."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.loading.loader import BatchIndices
from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Adam, Method, Tensors, Updater, frozen, shared
from i2i.methods.feature_critic import FeatureCritic, Maps
from i2i.methods.srit import losses
from i2i.methods.srit.authors import from_authors
from i2i.methods.srit.domains import with_domains
from i2i.methods.srit.networks import SritTranslator, Trunk
from i2i.methods.srit.settings import SritSettings


class Srit(Method):
    """Trains SRIT on the paper's networks."""

    translator: SritTranslator
    critic: Trunk
    translator_class = SritTranslator
    compiled = ("encode", "decode", "map", "style_of", "judge", "logits_and_r1", "npmi")
    from_authors = staticmethod(from_authors)

    def __init__(
        self,
        settings: SritSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        self.settings = settings
        self.translator = SritTranslator(settings, size, domains, image_format)
        self.critic = self.judging_critic(settings, size, domains, image_format)
        if settings.lambda_features:
            self.feature_critic = FeatureCritic(domains, settings.augment)
        self.lazy = settings.lambda_r1 > 0 and settings.regularise_every > 1
        self.adam = Adam(settings.betas, settings.weight_decay)
        self.encode = self.translator.generator.encode
        self.decode = self.translator.generator.decode
        self.map = self.translator.mapping.forward
        self.style_of = self.translator.style_encoder.forward
        self.judge = self.critic.forward
        self.logits_and_r1 = losses.logits_and_r1
        self.npmi = losses.npmi

    @staticmethod
    def judging_critic(
        settings: SritSettings, size: int, domains: int, image_format: ImageFormat = COLOUR_8_BIT
    ) -> Trunk:
        return Trunk(settings, size, domains, 1, image_format.channels)

    def step(self, loop: Updater) -> None:
        # G, M and E do not change before update 3, so one translation serves updates 1 to 3.
        latent = shared(lambda batch: Translation(self, batch, from_reference=False))
        critics = self.critics()
        loop.update(
            "critic_latent",
            list(critics),
            lambda batch: (
                self.critic_terms(batch, latent(batch).fake.detach(), loop, from_reference=False)
                | latent(batch).feature_critic_terms()
            ),
            meanwhile=lambda batch: latent(batch).guided,
        )
        loop.update(
            "critic_reference",
            ["critic"],
            lambda batch: self.critic_terms(batch, latent(batch).guided, loop, from_reference=True),
            meanwhile=lambda batch: latent(batch).terms,
        )
        with frozen(*critics.values()):
            networks = ["generator", "mapping", "style_encoder"]
            loop.update("generator_latent", networks, self.generator_terms(latent, loop))
        with frozen(*critics.values(), self.translator.style_encoder):
            reference = shared(lambda batch: Translation(self, batch, from_reference=True))
            loop.update("generator_reference", ["generator"], self.generator_terms(reference, loop))

    def lazy_step(self, loop: Updater) -> None:
        def terms(batch: Tensors) -> Tensors:
            _, r1 = self.logits_and_r1(self.critic, batch["source"], batch["source_domain"])
            return {"r1": r1}

        loop.update("critic_r1", ["critic"], terms)

    def critic_terms(
        self, batch: Tensors, fake_images: Tensor, loop: Updater, *, from_reference: bool
    ) -> Tensors:
        """Returns the terms of one of the critic's two updates."""
        x, d, t = batch["source"], batch["source_domain"], batch["target_domain"]
        form = self.settings.stgd
        penalty = {}
        if self.settings.lambda_r1 and not self.lazy:
            real, penalty["r1"] = self.logits_and_r1(self.critic, x, d)
        else:
            real = self.judge(x, d)
        if form == "none" or (form == "authors" and not from_reference):
            return losses.logistic(real, self.judge(fake_images, t)) | penalty
        pairs = torch.cat([batch["reference_a"], fake_images])
        ref, fake = self.judge(pairs, torch.cat([t, t])).chunk(2)
        if form == "paper":
            return losses.paper_stgd(ref, fake) | penalty
        return losses.authors_stgd(real, ref, fake, loop.scalars["coupling"]) | penalty

    def generator_terms(
        self, translate: Callable[[Tensors], "Translation"], loop: Updater
    ) -> Callable[[Tensors], Tensors]:
        """Returns the function that gives the terms of one of the generator's two updates."""
        boosting, epsilon = loop.scalars["boosting"], loop.scalars["epsilon"]
        # `ms` is a ratio of two means over the whole batch, so those come first.
        seeks_modes = self.settings.lambda_ms > 0
        gaps = loop.batch_mean(lambda batch: translate(batch).gaps) if seeks_modes else None

        def terms(batch: Tensors) -> Tensors:
            translation = translate(batch)
            logits = self.judge(translation.fake, batch["target_domain"])
            terms = {"adv": losses.adversarial(logits, boosting, epsilon)} | translation.terms
            if second := self.feature_critic:
                terms["features"] = second.generator_term(translation.seen, translation.t)
            if gaps is not None:
                terms["ms"] = losses.mode_seeking(gaps, translation.gaps)
            return terms

        return terms

    def adapted(self, weights: Tensors, domains: Sequence[int]) -> Tensors:
        rows = {"style_encoder.heads.": self.settings.style_size, "critic.heads.": 1}
        return with_domains(weights, domains, rows)

    def schedule(self, step: int) -> dict[str, float]:
        settings = self.settings
        return {
            "rate/generator": settings.rate,
            "rate/mapping": settings.mapping_rate,
            "rate/style_encoder": settings.rate,
            "rate/critic": settings.rate,
            "rate/feature_critic": settings.feature_rate,
            "coupling": settings.stgd_coupling,
            "boosting": float(step >= settings.steps),
            "epsilon": settings.epsilon,
            # A lazy penalty stands for those of both critic updates in each step that it covers.
            "r1": settings.lambda_r1 * (2 * settings.regularise_every if self.lazy else 1),
            "features": settings.lambda_features,
            "adv": settings.lambda_adv,
            "sty": settings.lambda_sty,
            "ds": -settings.lambda_ds * settings.ds_share(step),
            "cyc": settings.lambda_cyc,
            "ms": settings.lambda_ms,
            "npmi": settings.lambda_npmi,
        }

    def pick(self, sampler: StepSampler) -> BatchIndices:
        pool = sampler.pool(self.translator.view)
        d, t, sources, r_a, r_b = [], [], [], [], []
        for stream in sampler.streams:
            source, target = stream.integers(len(pool.counts), size=2)
            first, second = stream.choice(pool.counts[target], size=2, replace=False)
            d.append(int(source))
            t.append(int(target))
            sources.append(int(stream.integers(pool.counts[source])))
            r_a.append(int(first))
            r_b.append(int(second))
        return sampler.batch_indices(pool, d + t + t, sources + r_a + r_b)

    def _latents(self, sampler: StepSampler) -> Tensor:
        size = self.settings.latent_size
        return sampler.numbers([stream.standard_normal(size) for stream in sampler.streams])

    def batch(self, sampler: StepSampler, indices: BatchIndices, pixels: Tensor) -> Tensors:
        settings = self.settings
        zooms = (
            0 if self.translator.view.image_format.fit == "native" else settings.crop_probability
        )
        x, r_a, r_b = (sampler.zoom(third, zooms, settings.flip) for third in pixels.chunk(3))
        d, t, _ = sampler.numbers(indices.domains).long().chunk(3)
        return {
            "source": x,
            "reference_a": r_a,
            "reference_b": r_b,
            "source_domain": d,
            "target_domain": t,
            "z_a": self._latents(sampler),
            "z_b": self._latents(sampler),
        } | (FeatureCritic.draws(sampler) if self.feature_critic else {})


class Translation:
    """Sources in two styles, with all that follows without the critic. Each is computed once."""

    def __init__(self, srit: Srit, batch: Tensors, *, from_reference: bool) -> None:
        self.srit, self.batch, self.from_reference = srit, batch, from_reference
        self.x, self.d, self.t = batch["source"], batch["source_domain"], batch["target_domain"]
        self.content = srit.encode(self.x)

    @cached_property
    def styles(self) -> tuple[Tensor, ...]:
        """The styles s_a and s_b.

        From references, the source's own style comes third, in the same pass.
        """
        batch, t = self.batch, self.t
        if not self.from_reference:
            latents = torch.cat([batch["z_a"], batch["z_b"]])
            return self.srit.map(latents, torch.cat([t, t])).chunk(2)
        images = torch.cat([batch["reference_a"], batch["reference_b"], self.x])
        with torch.no_grad():
            return self.srit.style_of(images, torch.cat([t, t, self.d])).chunk(3)

    @cached_property
    def fake(self) -> Tensor:
        """The outputs in the style s_a."""
        return self.srit.decode(self.content, self.styles[0])

    @cached_property
    def seen(self) -> Maps:
        """The outputs' feature maps, for the second critic."""
        assert self.srit.feature_critic
        return self.srit.feature_critic.see(self.fake, self.batch["fake_draws"])

    def feature_critic_terms(self) -> Tensors:
        """Returns the second critic's own loss, if there is one."""
        if not (second := self.srit.feature_critic):
            return {}
        real = second.see(self.batch["reference_a"], self.batch["real_draws"])
        return {"feature_critic": second.critic_term(real, self.seen, self.t)}

    @cached_property
    def guided(self) -> Tensor:
        """The outputs in the first reference's style, G(x, E(r_a)), for the critic."""
        with torch.no_grad():
            style = self.srit.style_of(self.batch["reference_a"], self.t)
            return self.srit.decode(self.content.detach(), style)

    @cached_property
    def gaps(self) -> Tensor:
        """How far apart the two styles are, and their two pictures."""
        s_a, s_b, *_ = self.styles
        with torch.no_grad():
            other = self.srit.decode(self.content.detach(), s_b.detach())
        return torch.stack([(s_a - s_b).abs().mean(), (self.fake - other).abs().mean()])

    @cached_property
    def terms(self) -> Tensors:
        """The generator's terms that need no critic."""
        srit, settings, terms = self.srit, self.srit.settings, {}
        s_a, s_b, *_ = self.styles
        if settings.lambda_sty:
            terms["sty"] = (srit.style_of(self.fake, self.t) - s_a).abs().mean()
        if settings.lambda_ds or settings.lambda_ms:
            terms["ds"] = self.gaps[1]
        if settings.lambda_cyc:
            own = self.styles[2] if self.from_reference else srit.style_of(self.x, self.d)
            terms["cyc"] = (srit.decode(srit.encode(self.fake), own) - self.x).abs().mean()
        if settings.lambda_npmi:
            terms["npmi"] = srit.npmi(s_a, s_b, settings.npmi == "softmax")
        return terms
