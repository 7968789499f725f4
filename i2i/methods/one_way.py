"""The settings of a method that translates one domain to one other, on CycleGAN's schedule."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from i2i.config import Fraction
from i2i.errors import UserError
from i2i.methods.settings import Decay, MethodSettings


class OneWaySettings(MethodSettings):
    """A direction, and a learning rate that stays constant and then falls to zero."""

    alternative: ClassVar[str] = ""
    """What a user who has given no direction could do in its place."""
    # Trials must share a direction to be compared, and epochs become steps before they start.
    unsearchable = (*MethodSettings.unsearchable, "source", "target", "epochs")

    source: str | None = None
    """The domain to translate from. `A` where the domains are A and B."""
    target: str | None = None
    """The domain to translate to. `B` where the domains are A and B."""
    epochs: PositiveInt | None = None
    """Sets `steps` to this many passes over the larger domain. The paper has 400."""
    rate: PositiveFloat = 2e-4
    """Adam's learning rate."""
    betas: tuple[Decay, Decay] = (0.5, 0.999)
    """Adam's betas."""
    constant_fraction: Fraction = 0.5
    """The share of steps with a constant rate and random crops. Then the rate falls to zero."""
    crop_zoom: Annotated[float, Field(ge=1, le=4)] = 286 / 256
    """Images are enlarged by this factor before the random crop."""

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.epochs and "steps" in self.model_fields_set:
            raise ValueError("give `steps` or `epochs`: `null` takes the epochs away")
        return self

    @property
    def takes_any_size(self) -> bool:
        return True

    @property
    def constant_steps(self) -> int:
        """The number of steps before the learning rate starts to fall."""
        return round(self.steps * self.constant_fraction)

    def rate_share(self, step: int) -> float:
        """Returns the share of the full learning rate at this step."""
        falling_steps = self.steps - self.constant_steps
        if step < self.constant_steps or not falling_steps:
            return 1.0
        return max(self.steps - step, 0) / falling_steps

    def for_data(self, name: str, counts: Mapping[str, int]) -> Self:
        source, target = self.source or "", self.target or ""
        if not source and not target and set(counts) == {"A", "B"}:
            source, target = "A", "B"
        if source not in counts or target not in counts or source == target:
            given = f" (not {source!r} and {target!r})" if source or target else ""
            first, second, *_ = counts
            raise UserError(
                f"{name.upper()} translates one domain to another. Name two of {', '.join(counts)}"
                f"{given}, as in: --{name}.source {first} --{name}.target {second}."
                + (f" {self.alternative}" if self.alternative else "")
            )
        values: dict[str, object] = {"source": source, "target": target}
        if self.epochs:
            images = self.epochs * max(counts[source], counts[target])
            values |= {"steps": -(-images // self.batch_size), "epochs": None}
        return self.with_values(values)

    def domains(self, available: list[str]) -> list[str]:
        return [self.source or "A", self.target or "B"]
