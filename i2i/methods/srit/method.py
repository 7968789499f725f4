"""SRIT's step. Sources x of domains d go to domains t, in styles from noise z or references r."""

import torch
from torch import Tensor

from i2i.data.sampling import Draw
from i2i.methods.base import Adam, Method, Tensors, Updater, frozen
from i2i.methods.srit import losses
from i2i.methods.srit.authors import from_authors
from i2i.methods.srit.networks import LATENT_SIZE, SritTranslator, Trunk
from i2i.methods.srit.settings import SritSettings

MS_GUARD = 1e-5


class Srit(Method):
    translator: SritTranslator
    critic: Trunk
    translator_class = SritTranslator
    compiled = ("encode", "decode", "map", "style_of", "judge", "logits_and_r1", "npmi")
    from_authors = staticmethod(from_authors)

    def __init__(self, settings: SritSettings, size: int, domains: int) -> None:
        self.settings = settings
        self.translator = SritTranslator(settings, size, domains)
        self.critic = Trunk(settings, size, domains, 1)
        self.adam = Adam(settings.betas, settings.weight_decay)
        self.encode = self.translator.generator.encode
        self.decode = self.translator.generator.decode
        self.map = self.translator.mapping.forward
        self.style_of = self.translator.style_encoder.forward
        self.judge = self.critic.forward
        self.logits_and_r1 = losses.logits_and_r1
        self.npmi = losses.npmi

    def step(self, batch: Tensors, loop: Updater) -> None:
        x, d, t = batch["source"], batch["source_domain"], batch["target_domain"]
        r_a, r_b = batch["reference_a"], batch["reference_b"]

        # G, M and E do not change before update 3, so these serve updates 1 to 3.
        content = self.encode(x)
        styles = self.map(torch.cat([batch["z_a"], batch["z_b"]]), torch.cat([t, t])).chunk(2)
        fake = self.decode(content, styles[0])

        terms = self.critic_terms(batch, fake.detach(), loop, from_reference=False)
        loop.update("critic_latent", terms, ["critic"])

        with torch.no_grad():
            guided = self.decode(content.detach(), self.style_of(r_a, t))
        terms = self.critic_terms(batch, guided, loop, from_reference=True)
        loop.update("critic_reference", terms, ["critic"])

        with frozen(self.critic):
            terms = self.generator_terms(batch, content, styles, fake, self.style_of(x, d), loop)
            loop.update("generator_latent", terms, ["generator", "mapping", "style_encoder"])

        with frozen(self.critic, self.translator.style_encoder):
            with torch.no_grad():
                s_a, s_b, own = self.style_of(torch.cat([r_a, r_b, x]), torch.cat([t, t, d])).chunk(
                    3
                )
            content = self.encode(x)
            fake = self.decode(content, s_a)
            terms = self.generator_terms(batch, content, (s_a, s_b), fake, own, loop)
            loop.update("generator_reference", terms, ["generator"])

    def critic_terms(
        self, batch: Tensors, fake_images: Tensor, loop: Updater, *, from_reference: bool
    ) -> Tensors:
        x, d, t = batch["source"], batch["source_domain"], batch["target_domain"]
        form = self.settings.stgd
        penalty = {}
        if self.settings.lambda_r1:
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
        self,
        batch: Tensors,
        content: Tensor,
        styles: tuple[Tensor, ...],
        fake: Tensor,
        own_style: Tensor,
        loop: Updater,
    ) -> Tensors:
        settings, x, t = self.settings, batch["source"], batch["target_domain"]
        s_a, s_b = styles
        boosting, epsilon = loop.scalars["boosting"], loop.scalars["epsilon"]
        terms = {"adv": losses.adversarial(self.judge(fake, t), boosting, epsilon)}
        if settings.lambda_sty:
            terms["sty"] = (self.style_of(fake, t) - s_a).abs().mean()
        if settings.lambda_ds or settings.lambda_ms:
            with torch.no_grad():
                other = self.decode(content.detach(), s_b.detach())
            terms["ds"] = (fake - other).abs().mean()
        if settings.lambda_cyc:
            terms["cyc"] = (self.decode(self.encode(fake), own_style) - x).abs().mean()
        if settings.lambda_ms:
            style_gap, ds = loop.batch_mean(torch.stack([(s_a - s_b).abs().mean(), terms["ds"]]))
            terms["ms"] = style_gap / (ds + MS_GUARD)
        if settings.lambda_npmi:
            terms["npmi"] = self.npmi(s_a, s_b, settings.npmi == "softmax")
        return terms

    def schedule(self, step: int) -> dict[str, float]:
        settings = self.settings
        ds_left = max(1 - step / (settings.ds_steps or settings.steps), 0)
        return {
            "rate/generator": settings.rate,
            "rate/mapping": settings.mapping_rate,
            "rate/style_encoder": settings.rate,
            "rate/critic": settings.rate,
            "coupling": settings.stgd_coupling,
            "boosting": float(step >= settings.steps),
            "epsilon": settings.epsilon,
            "r1": settings.lambda_r1,
            "adv": settings.lambda_adv,
            "sty": settings.lambda_sty,
            "ds": -settings.lambda_ds * ds_left,
            "cyc": settings.lambda_cyc,
            "ms": settings.lambda_ms,
            "npmi": settings.lambda_npmi,
        }

    def batch(self, draw: Draw) -> Tensors:
        settings, pool = self.settings, draw.pool(self.translator.view)
        d, t, sources, r_a, r_b = [], [], [], [], []
        for stream in draw.streams:
            source, target = stream.integers(len(pool.counts), size=2)
            first, second = stream.choice(pool.counts[target], size=2, replace=False)
            d.append(int(source))
            t.append(int(target))
            sources.append(int(stream.integers(pool.counts[source])))
            r_a.append(first)
            r_b.append(second)

        def images(domains: list[int], indices: list[int]) -> Tensor:
            return draw.zoom(pool.take(domains, indices), settings.crop_probability, settings.flip)

        return {
            "source": images(d, sources),
            "reference_a": images(t, r_a),
            "reference_b": images(t, r_b),
            "source_domain": draw.numbers(d).long(),
            "target_domain": draw.numbers(t).long(),
            "z_a": draw.numbers([stream.standard_normal(LATENT_SIZE) for stream in draw.streams]),
            "z_b": draw.numbers([stream.standard_normal(LATENT_SIZE) for stream in draw.streams]),
        }
