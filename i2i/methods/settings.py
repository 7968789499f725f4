"""The settings that every method has, and what a sweep asks of them."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from i2i.config import Range, Section
from i2i.weights import RESNET, Weights

if TYPE_CHECKING:
    from i2i.methods.base import Method

Decay = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Stage:
    """A group of trials. A later stage forks the best trial of the one before."""

    name: str
    space: Mapping[str, Range]
    prunes: bool


class MethodSettings(Section):
    tie_break: ClassVar[Literal["structure", "diversity"]]
    critic_terms: ClassVar[tuple[str, ...]]
    even_critic_loss: ClassVar[float]
    """The sum of those terms for a critic that cannot tell real from generated."""
    architecture: ClassVar[tuple[str, ...]]
    """The settings that the weights' shapes depend on."""
    any_size: ClassVar[bool] = False
    """The same weights take every size."""
    unsearchable: ClassVar[tuple[str, ...]] = ("search",)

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
    lambda_features: NonNegativeFloat = 0
    """Weight of a second critic, on a frozen ResNet-18's features. The papers have none."""
    feature_rate: PositiveFloat = 2e-4
    """The learning rate of that critic."""
    augment: bool = True
    """Give that critic's inputs a random brightness, saturation and cutout."""
    regularise_every: PositiveInt = 1
    """Take SANTA's path length or SRIT's R1 once in this many steps, with all their weight."""
    evaluations: PositiveInt = 10
    """Validations in `steps`, evenly spaced."""
    search: dict[str, Range | None] = Field(default_factory=dict)
    """Ranges to search, by setting. They add to the method's own; `null` takes one away."""

    @staticmethod
    @abstractmethod
    def implementation() -> type["Method"]:
        """Imports the method's torch code."""

    @abstractmethod
    def default_space(self) -> dict[str, Range]: ...

    @abstractmethod
    def check_size(self, size: int) -> None:
        """Raises ValueError if the networks cannot take images of this size."""

    def pretrained(self) -> list[Weights]:
        """What training will load."""
        return [RESNET] if self.lambda_features else []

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
