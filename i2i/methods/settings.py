"""The settings that every method has, and what a sweep asks of them."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from i2i.config import Range, Section
from i2i.weights import RESNET, Weights

if TYPE_CHECKING:
    from i2i.methods.base import Method

Decay = Annotated[float, Field(ge=0, lt=1)]
BACKBONE_STRIDE = 32
COMPACT_WIDTH = 64
WIDE_EFFORT = 16
WIDE_COST = 2.2  # The arithmetic of a step at twice the width, as a multiple of the usual.


@dataclass(frozen=True)
class Stage:
    """A group of trials. A later stage forks the best trial of the one before."""

    name: str
    space: Mapping[str, Range]
    prunes: bool


class MethodSettings(Section):
    tie_break: ClassVar[Literal["structure", "diversity"]]
    critic_terms: ClassVar[tuple[str, ...]]
    architecture: ClassVar[tuple[str, ...]]
    """The settings that the weights' shapes depend on."""
    unsearchable: ClassVar[tuple[str, ...]] = ("search", "networks")
    paper_only: ClassVar[tuple[str, ...]] = ("lambda_features", "feature_rate", "augment")
    """The settings that compact networks have no use for."""
    compact_only: ClassVar[tuple[str, ...]] = ("crop", "muon_rate", "lambda_frechet")
    """The settings that the papers' networks have no use for."""

    networks: Literal["paper", "compact"] = "paper"
    """The paper's own networks, or small ones on a frozen ResNet-18. Other defaults follow it."""
    width: PositiveInt | None = None
    steps: PositiveInt = 100_000
    """Training steps."""
    batch_size: PositiveInt = 1
    """Sources in a step, over all workers together."""
    seed: NonNegativeInt = 0
    """Of the initial weights and of every batch."""
    flip: bool = True
    """Mirror training images at random."""
    average_decay: Decay = 0.999
    """Of the weight average, which is what is scored and published. 0 keeps the live weights."""
    average_warmup: bool = True
    """Cap the decay at (1 + step)/(10 + step), so that short runs forget the initial weights."""
    crop: Annotated[int, Field(gt=0, multiple_of=BACKBONE_STRIDE)] = 192
    """The side of the random squares that compact networks train on, if `size` is larger."""
    muon_rate: PositiveFloat = 0.008
    """Muon's learning rate, for the compact networks' wide convolutions."""
    lambda_frechet: NonNegativeFloat = 5
    """Weight of the compact networks' Fréchet distance between running feature statistics."""
    lambda_features: NonNegativeFloat = 0
    """Weight of a second critic, on a frozen ResNet-18's features. The papers have none."""
    feature_rate: PositiveFloat = 2e-4
    """The learning rate of that critic."""
    augment: bool = True
    """Give that critic's inputs a random brightness, saturation and cutout."""
    regularise_every: PositiveInt = 1
    """Take the costly regularisers once in this many steps, with all those steps' weight."""
    evaluations: PositiveInt = 10
    """Validations in `steps`, evenly spaced."""
    search: dict[str, Range | None] = Field(default_factory=dict)
    """Ranges to search, by setting. They add to the method's own; `null` takes one away."""

    @model_validator(mode="after")
    def _suits_the_networks(self) -> Self:
        fields = type(self).model_fields
        for name in self.paper_only if self.is_compact else self.compact_only:
            if getattr(self, name) != fields[name].default:
                recipe = "paper" if self.is_compact else "fast"
                raise ValueError(
                    f"the {self.networks} networks have no use for {name}. "
                    f"Leave it out, or use --recipe {recipe}"
                )
        return self

    @property
    def is_compact(self) -> bool:
        return self.networks == "compact"

    @property
    def compact_width(self) -> int:
        return self.width or COMPACT_WIDTH

    @property
    def takes_any_size(self) -> bool:
        """Whether the same weights can be trained at every size."""
        return self.is_compact

    @property
    @abstractmethod
    def even_critic_loss(self) -> float:
        """The sum of `critic_terms` for a critic that cannot tell real from generated."""

    @abstractmethod
    def implementation(self) -> type["Method"]:
        """Imports the method's torch code."""

    @abstractmethod
    def default_space(self) -> dict[str, Range]: ...

    @abstractmethod
    def check_paper_size(self, size: int) -> None:
        """Raises ValueError if the paper's networks cannot take images of this size."""

    def check_size(self, size: int) -> None:
        """Raises ValueError if the networks cannot take images of this size."""
        if not self.is_compact:
            self.check_paper_size(size)
        elif size % BACKBONE_STRIDE:
            raise ValueError(
                f"the compact networks need a size that {BACKBONE_STRIDE} divides, not {size}"
            )

    def at_effort(self, effort: float) -> dict[str, Any]:
        """The changes to these settings that multiply the cost of training by `effort`.

        The papers' networks only train for longer. Compact ones double their batch with each
        factor of 4, and are wider from `WIDE_EFFORT` on. Steps make up the rest.
        """
        if effort == 1:
            return {}
        values: dict[str, Any] = {}
        if self.is_compact:
            if effort >= WIDE_EFFORT:
                values["width"], effort = 2 * self.compact_width, effort / WIDE_COST
            factor = 2 ** max(int(math.log2(effort)) // 2, 0)
            values["batch_size"], effort = factor * self.batch_size, effort / factor
        return values | {"steps": max(round(effort * self.steps), 1)}

    def pretrained(self) -> list[Weights]:
        """What training will load."""
        return [RESNET] if self.is_compact or self.lambda_features else []

    def for_data(self, counts: Mapping[str, int]) -> Self:
        """Fills in what depends on the domains and their numbers of training images."""
        return self

    def domains(self, available: list[str]) -> list[str]:
        return available

    def stages(self) -> list[Stage]:
        return [Stage("train", self.space(), prunes=True)]

    def first_step(self, stage: int) -> int:
        return self.last_step(stage - 1) if stage else 0

    def last_step(self, stage: int) -> int:
        return self.steps

    def space(self) -> dict[str, Range]:
        """What is searched. A value that the user set stays fixed unless `search` names it."""
        own = {k: v for k, v in self.default_space().items() if k not in self.model_fields_set}
        return {name: values for name, values in (own | self.search).items() if values is not None}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return self.model_validate(self.model_dump(exclude_unset=True) | dict(values))

    def evaluation_steps(self, stage: int) -> list[int]:
        first, last = self.first_step(stage), self.last_step(stage)
        every = -(-self.steps // self.evaluations)
        return [*range(first + every, last, every), last]
