"""The settings that every method has, and what a sweep asks of them."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from i2i.config import Range, Section
from i2i.storage.weights import Weights

if TYPE_CHECKING:
    from i2i.methods.base import Method

Decay = Annotated[float, Field(ge=0, lt=1)]
TRAINING_NUMBERS = 12_000  # For each pixel of a sample, at the papers' widths.


@dataclass(frozen=True)
class Stage:
    """A group of trials. A later stage forks the best trial of the one before."""

    name: str
    space: Mapping[str, Range]
    prunes: bool


class MethodSettings(Section):
    """A method's section of the settings. A subclass must be importable without torch."""

    runs_by_default: ClassVar[bool] = False
    """Whether `method: all` includes it."""
    presets_file: ClassVar[Path | None] = None
    """A YAML file with its defaults under `fast`, `demo-fast` and `demo-paper`."""
    tie_break: ClassVar[Literal["structure", "diversity"]] = "structure"
    """The score that decides between equally realistic models."""
    critic_terms: ClassVar[tuple[str, ...]] = ()
    """The logged losses whose sum shows whether the critic has won."""
    symbols: ClassVar[dict[str, str]] = {}
    """The paper's symbols for settings, which label the report's charts."""
    importable: ClassVar[str | None] = None
    """A description of the authors' checkpoints that `Method.from_authors` reads."""
    scaled_by_effort: ClassVar[tuple[str, ...]] = ("steps", "batch_size")
    """The settings that a fine-tuning run with its own `effort` does not inherit."""
    architecture: ClassVar[tuple[str, ...]] = ("networks", "width")
    """The settings that the weights' shapes depend on."""
    unsearchable: ClassVar[tuple[str, ...]] = ("search", "networks", "steps_done")

    networks: Literal["paper", "compact"] = "paper"
    """This method has only its paper's networks, whatever the recipe."""
    width: PositiveInt | None = None
    """Channels of the first layer."""
    steps: PositiveInt = 100_000
    """Training steps."""
    steps_done: NonNegativeInt = 0
    """Go on from this step's training state of the `start_from` trial. `i2i extend` sets it."""
    batch_size: PositiveInt = 1
    """Sources in a step, over all workers together."""
    seed: NonNegativeInt = 0
    """The seed of the initial weights and of every batch."""
    flip: bool = True
    """Mirror training images at random."""
    average_decay: Decay = 0.999
    """The decay of the weight average, which is scored and published. 0 keeps the live weights."""
    average_warmup: bool = True
    """Cap the decay at (1 + step)/(10 + step), so that short runs forget the initial weights."""
    regularise_every: PositiveInt = 1
    """Take the costly regularisers once in this many steps, with all those steps' weight."""
    evaluations: PositiveInt = 10
    """Validations in `steps`, evenly spaced."""
    search: dict[str, Range | None] = Field(default_factory=dict)
    """Ranges to search, by setting. They add to the method's own; `null` takes one away."""

    @model_validator(mode="after")
    def _suits_the_networks(self) -> Self:
        if self.is_compact:
            raise ValueError("this method has no compact networks")
        return self

    @model_validator(mode="after")
    def _has_steps_left(self) -> Self:
        if self.steps_done >= self.steps:
            raise ValueError("steps must be more than steps_done")
        return self

    @property
    def is_compact(self) -> bool:
        """Whether the compact networks are trained."""
        return self.networks == "compact"

    @property
    def repays_compiling(self) -> bool:
        """Whether a trial on a GPU is long enough to gain from compiling its step."""
        return True

    @property
    def takes_any_size(self) -> bool:
        """Whether the same weights can be trained at every size."""
        return self.is_compact

    @property
    def even_critic_loss(self) -> float:
        """The sum of `critic_terms` for a critic that cannot tell real from generated."""
        return 0

    @abstractmethod
    def implementation(self) -> type["Method"]:
        """Imports the method's torch code, and returns its class."""

    def default_space(self) -> dict[str, Range]:
        """Returns the ranges that a sweep searches unless the user gives others."""
        return {}

    def check_size(self, size: int) -> None:
        """Raises ValueError if the networks cannot take images of this size."""

    def at_effort(self, effort: float) -> dict[str, Any]:
        """Returns the changes to these settings that multiply the cost of training by `effort`."""
        return {} if effort == 1 else {"steps": max(round(effort * self.steps), 1)}

    def training_numbers(self, size: int) -> int:
        """Returns at most how many numbers a step holds in memory for each sample."""
        return TRAINING_NUMBERS * size**2

    def pretrained(self) -> list[Weights]:
        """Returns the pretrained weights that training will load."""
        return []

    def for_data(self, name: str, counts: Mapping[str, int]) -> Self:
        """Fills in what depends on the domains and their numbers of training images."""
        return self

    def domains(self, available: list[str]) -> list[str]:
        """Returns the domains that are trained on, in the order of their numbers."""
        return available

    def stages(self) -> list[Stage]:
        """Returns the stages of a search."""
        return [Stage("train", self.space(), prunes=True)]

    def ending_with(self, stage: str) -> Self:
        """Returns these settings without the stages that come after the one of this name."""
        return self

    def for_comparing_forms(self) -> Self:
        """Returns these settings without any loss whose first gradients are mostly rounding."""
        return self

    def first_step(self, stage: int) -> int:
        """Returns the step at which a stage begins."""
        return self.last_step(stage - 1) if stage else self.steps_done

    def last_step(self, stage: int) -> int:
        """Returns the step at which a stage ends."""
        return self.steps

    def space(self) -> dict[str, Range]:
        """Returns the ranges to search.

        A value that the user set stays fixed unless `search` names it.
        """
        own = {k: v for k, v in self.default_space().items() if k not in self.model_fields_set}
        return {name: values for name, values in (own | self.search).items() if values is not None}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Returns these settings with some changed, and checks them again."""
        return self.model_validate(self.model_dump(exclude_unset=True) | dict(values))

    def evaluation_steps(self, stage: int) -> list[int]:
        """Returns the steps of a stage's validations."""
        first, last = self.first_step(stage), self.last_step(stage)
        every = -(-(self.steps - self.steps_done) // self.evaluations)
        return [*range(first + every, last, every), last]
