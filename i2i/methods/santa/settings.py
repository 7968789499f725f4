import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from i2i.config import Fraction, Range
from i2i.errors import UserError
from i2i.methods.settings import Decay, MethodSettings
from i2i.weights import VGG, Weights

if TYPE_CHECKING:
    from i2i.methods.base import Method

SMOOTHING = 0.1
"""The compact critic's targets are this far from 0 and 1."""
SMOOTHED_ENTROPY = -sum(p * math.log(p) for p in (SMOOTHING, 1 - SMOOTHING))
"""The least logistic loss that such targets allow. It is subtracted, so that the least is 0."""


class SantaSettings(MethodSettings):
    tie_break = "structure"
    critic_terms = ("critic/real", "critic/fake")
    architecture = ("networks", "width", "code_size")
    paper_only = (
        *MethodSettings.paper_only,
        "crop_zoom",
        "lambda_rec",
        "lambda_kl",
        "distance",
        "code_size",
    )
    # Trials must share a direction to be compared, and epochs become steps before they start.
    unsearchable = (*MethodSettings.unsearchable, "source", "target", "epochs")

    source: str | None = None
    """The domain to translate from. `A` where the domains are A and B."""
    target: str | None = None
    """The domain to translate to. `B` where the domains are A and B."""
    epochs: PositiveInt | None = None
    """Sets `steps` to this many passes over the larger domain. The paper has 400."""
    width: PositiveInt = 64
    """Channels of the first layer, or of the compact networks at a quarter of the size."""
    code_size: PositiveInt = 8
    """The length of each domain's code."""
    rate: PositiveFloat = 2e-4
    """Adam's learning rate."""
    betas: tuple[Decay, Decay] = (0.5, 0.999)
    """Adam's betas."""
    constant_fraction: Fraction = 0.5
    """The share of steps with a constant rate and random crops. Then the rate falls to zero."""
    crop_zoom: Annotated[float, Field(ge=1, le=4)] = 286 / 256
    """Images are enlarged by this factor before the random crop."""
    lambda_gan: NonNegativeFloat = 1
    """Weight of the adversarial loss. 0 switches any loss off."""
    lambda_rec: NonNegativeFloat = 5
    """Weight of the source's reconstruction."""
    lambda_idt: NonNegativeFloat = 5
    """Weight of the target's reconstruction."""
    lambda_kl: NonNegativeFloat = 0.01
    """Weight of the latent prior."""
    lambda_path: NonNegativeFloat = 0.1
    """Weight of the path length."""
    distance: Literal["path", "direct", "vgg"] = "path"
    """What `lambda_path` weighs. The last two are the paper's ablations E and F."""

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.epochs and "steps" in self.model_fields_set:
            raise ValueError("give `steps` or `epochs`: `null` takes the epochs away")
        return self

    def implementation(self) -> type["Method"]:
        from i2i.methods.santa.compact import CompactSanta
        from i2i.methods.santa.method import Santa

        return CompactSanta if self.is_compact else Santa

    @property
    def even_critic_loss(self) -> float:
        return 2 * (math.log(2) - SMOOTHED_ENTROPY) if self.is_compact else 0.25

    @property
    def takes_any_size(self) -> bool:
        return True

    @property
    def constant_steps(self) -> int:
        return round(self.steps * self.constant_fraction)

    def rate_share(self, step: int) -> float:
        """The share of the full learning rate at this step."""
        falling_steps = self.steps - self.constant_steps
        if step < self.constant_steps or not falling_steps:
            return 1.0
        return max(self.steps - step, 0) / falling_steps

    def default_space(self) -> dict[str, Range]:
        return {"lambda_path": Range(low=0.01, high=0.3, log=True)}

    def check_paper_size(self, size: int) -> None:
        if size < 32 or size % 4:
            raise ValueError(f"SANTA needs a size of at least 32 that 4 divides, not {size}")

    def pretrained(self) -> list[Weights]:
        return super().pretrained() + [VGG] * (self.distance == "vgg")

    def for_data(self, counts: Mapping[str, int]) -> Self:
        source, target = self.source or "", self.target or ""
        if not source and not target and set(counts) == {"A", "B"}:
            source, target = "A", "B"
        if source not in counts or target not in counts or source == target:
            given = f" (not {source!r} and {target!r})" if source or target else ""
            first, second, *_ = counts
            raise UserError(
                f"SANTA translates one domain to another. Name two of {', '.join(counts)}{given}, "
                f"as in: --santa.source {first} --santa.target {second}. "
                "Or leave SANTA out with --method srit."
            )
        values: dict[str, object] = {"source": source, "target": target}
        if self.epochs:
            images = self.epochs * max(counts[source], counts[target])
            values |= {"steps": -(-images // self.batch_size), "epochs": None}
        return self.with_values(values)

    def domains(self, available: list[str]) -> list[str]:
        return [self.source or "A", self.target or "B"]
