"""SRIT on the compact networks. Sources x of domains d go to the domains t of references r.

The paper takes four updates a step, two with latent styles and two with references. Here each
sample has one kind of style or the other, so a step is one update of each side.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.loading.loader import BatchIndices
from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Adam, Tensors, Updater, frozen, shared
from i2i.methods.compact.critic import critic_terms, generator_term, joined
from i2i.methods.compact.generator import Encoded
from i2i.methods.compact.method import CompactMethod, Translated, shifted
from i2i.methods.srit import losses
from i2i.methods.srit.compact_networks import LEARNED, MEASURED, NAMING, CompactSritTranslator
from i2i.methods.srit.domains import with_domains
from i2i.methods.srit.settings import LATENT_SIZE, SritSettings
from i2i.nn.norm import upcast

LAST_RATE_SHARE = 0.1  # The rates fall to it over the second half of training, and boost at it.
PALETTE_RATE = 0.04


class CompactSrit(CompactMethod):
    """Trains SRIT on the compact networks.

    A regularised step adds the cycle, diversity and mode-seeking losses.
    """

    translator: CompactSritTranslator
    translator_class = CompactSritTranslator
    compiled = (
        "features",
        "styles",
        "translate",
        "critic_terms",
        "moments",
        "generator_terms",
        "regularisers",
    )

    def __init__(
        self,
        settings: SritSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        translator = CompactSritTranslator(settings, size, domains, image_format)
        super().__init__(settings, translator, domains, Adam(settings.betas, settings.weight_decay))
        self.settings = settings

    def take_step(self, loop: Updater, *, regularised: bool) -> None:
        scalars = loop.scalars
        x = shared(lambda batch: self.features(batch["source"]))
        r = shared(lambda batch: self.features(batch["target"]))
        styles = shared(lambda batch: self.styles(r(batch), batch))
        fake = shared(lambda batch: self.translate(x(batch), styles(batch)["used"], batch))
        lazy = shared(lambda batch: self.regularisers(x(batch), styles(batch), fake(batch), batch))

        def for_critic(batch: Tensors) -> Tensors:
            seen = joined(x(batch), r(batch), fake(batch).seen)
            return self.critic_terms(seen, batch, scalars["coupling"])

        loop.update("critic_latent", ["critic"], for_critic)
        self.remember(loop, lambda batch: (r(batch), fake(batch).seen))
        seeks_modes = regularised and self.settings.lambda_ms > 0
        gaps = loop.batch_mean(lambda batch: lazy(batch)[1]) if seeks_modes else None

        def for_generator(batch: Tensors) -> Tensors:
            boost = scalars["boosting"], scalars["epsilon"]
            terms = self.generator_terms(styles(batch), fake(batch), batch, *boost)
            if regularised:
                terms["cyc"], own_gaps = lazy(batch)
                terms["ds"] = own_gaps[1]
                if gaps is not None:
                    terms["ms"] = losses.mode_seeking(gaps, own_gaps)
            return terms

        with frozen(self.critic):
            name = "generator_regularised" if regularised else "generator"
            loop.update(name, list(self.translator.trained()), for_generator)

    def styles(self, references: Encoded, batch: Tensors) -> Tensors:
        """Returns two latent styles, the reference's style, and the one each sample is given."""
        t, latents = batch["target_domain"], torch.cat([batch["z_a"], batch["z_b"]])
        a, b = self.translator.latent_styles(latents, torch.cat([t, t])).chunk(2)
        reference = self.translator.styles_of(references, t).detach()
        used = torch.where(batch["from_reference"][:, None], reference, a)
        return {"a": a, "b": b, "reference": reference, "used": used}

    def critic_terms(self, x_r_and_fake: Encoded, batch: Tensors, coupling: Tensor) -> Tensors:
        """Returns the critic's loss on a batch of sources, references and outputs."""
        d, t, form = batch["source_domain"], batch["target_domain"], self.settings.stgd

        def loss(logits: Tensor) -> Tensors:
            on_x, on_r, on_fake = logits.chunk(3)
            real, ref, fake = _in(on_x, d), _in(on_r, t), _in(on_fake, t)
            # Outputs start as copies, so the critic must also learn what tells domains apart.
            misplaced = {"misplaced": softplus(torch.cat([_in(on_x, t), _in(on_r, d)])).mean()}
            if form == "authors":
                return losses.authors_stgd(real, ref, fake, coupling) | misplaced
            if form == "paper":
                return losses.paper_stgd(ref, fake) | misplaced
            return losses.logistic(real, fake) | misplaced

        return critic_terms(self.critic(x_r_and_fake), loss)

    def generator_terms(
        self, styles: Tensors, fake: Translated, batch: Tensors, boosting: Tensor, epsilon: Tensor
    ) -> Tensors:
        """Returns the generator's terms of every step."""
        translator, t = self.translator, batch["target_domain"]
        logits = [_in(each, t) for each in self.critic(fake.seen)]
        error = (translator.style_encoder(fake.seen, t) - styles["used"][:, :-NAMING]).abs()
        return {
            "adv": generator_term(logits, lambda each: losses.adversarial(each, boosting, epsilon)),
            "frechet": self.frechet(fake.seen, t),
            "sty": error[:, :MEASURED].mean() + error[:, MEASURED:].mean(),
            "npmi": losses.npmi(styles["a"], styles["b"], self.settings.npmi == "softmax"),
            "palette": translator.palette.misfit(styles["reference"][:, :MEASURED], t),
            "range": fake.excess,
        }

    def regularisers(
        self, x: Encoded, styles: Tensors, fake: Translated, batch: Tensors
    ) -> tuple[Tensor, Tensor]:
        """Returns the cycle's error, and how far apart two styles are and their two pictures."""
        translator, noise = self.translator, batch["noise"]
        own_style = translator.styles_of(x, batch["source_domain"]).detach()
        back = fake.seen.images + translator.change(fake.seen, own_style, noise)[0]
        cycle = (back - shifted(x.images, batch["fake_shift"])).abs().mean()
        with torch.no_grad():
            other = self.translate(x, styles["b"], batch).seen
        # In pixels alone, the cheapest way for two pictures to differ is a tint.
        picture_gap = (fake.seen.images - other.images).abs().mean()
        picture_gap = picture_gap + upcast(fake.seen.stride16 - other.stride16).abs().mean()
        return cycle, torch.stack([(styles["used"] - styles["b"]).abs().mean(), picture_gap])

    def adapted(self, weights: Tensors, domains: Sequence[int]) -> Tensors:
        rows = {"style_encoder.heads.": LEARNED, "palette.": 1}
        rows |= {f"critic.{layer}.": 1 for layer in self.critic.last_layers()}
        return with_domains(weights, domains, rows)

    def schedule(self, step: int) -> dict[str, float]:
        settings, every = self.settings, self.settings.regularise_every
        share = min(max(2 * (1 - step / settings.steps), LAST_RATE_SHARE), 1)
        return self.rates(step, settings.rate, share) | {
            "rate/mapping": settings.mapping_rate * share,
            "rate/palette": PALETTE_RATE * share,
            "rate/style_encoder": settings.rate * share,
            "coupling": settings.stgd_coupling,
            "boosting": float(step >= settings.steps),
            "epsilon": settings.epsilon,
            "adv": settings.lambda_adv,
            "sty": settings.lambda_sty,
            "npmi": settings.lambda_npmi,
            "cyc": settings.lambda_cyc * every,
            "ds": -settings.lambda_ds * settings.ds_share(step) * every,
            "ms": settings.lambda_ms * every,
        }

    def pick(self, sampler: StepSampler) -> BatchIndices:
        pool = sampler.pool(self.translator.view)
        pairs = [
            stream.choice(len(pool.counts), size=2, replace=False) for stream in sampler.streams
        ]
        domains = [int(pair[side]) for side in (0, 1) for pair in pairs]
        drawn = zip(domains, sampler.streams * 2, strict=True)
        return sampler.batch_indices(
            pool, domains, [int(s.integers(pool.counts[n])) for n, s in drawn]
        )

    def batch(self, sampler: StepSampler, indices: BatchIndices, pixels: Tensor) -> Tensors:
        d, t = sampler.numbers(indices.domains).long().chunk(2)
        return self.crops(sampler, pixels) | {
            "source_domain": d,
            "target_domain": t,
            "from_reference": sampler.numbers([stream.random() for stream in sampler.streams])
            < 0.5,
            "z_a": sampler.numbers(
                [stream.standard_normal(LATENT_SIZE) for stream in sampler.streams]
            ),
            "z_b": sampler.numbers(
                [stream.standard_normal(LATENT_SIZE) for stream in sampler.streams]
            ),
        }


def _in(logits: Tensor, domains: Tensor) -> Tensor:
    """Each image's map of logits in the domain given for it."""
    return logits.take_along_dim(domains[:, None, None, None], dim=1)
