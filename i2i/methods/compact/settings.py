"""The settings that the compact networks add to a method."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from i2i.methods.settings import MethodSettings
from i2i.storage.weights import RESNET, Weights

BACKBONE_STRIDE = 32
COMPACT_WIDTH = 64
WIDE_EFFORT = 16
WIDE_COST = 2.2  # The arithmetic of a step at twice the width, as a multiple of the usual.
COMPACT_NUMBERS = 30  # In training, for each pixel of a crop and each channel of the width.
# Compiling takes about two minutes, and can save a GPU only a few milliseconds for each sample.
SAMPLES_TO_REPAY_COMPILING = 50_000


class TwoRecipeSettings(MethodSettings):
    """The settings of a method that has compact networks as well as its paper's."""

    paper_only: ClassVar[tuple[str, ...]] = ("lambda_features", "feature_rate", "augment")
    """The settings that compact networks have no use for."""
    compact_only: ClassVar[tuple[str, ...]] = ("crop", "muon_rate", "lambda_frechet")
    """The settings that the papers' networks have no use for."""

    networks: Literal["paper", "compact"] = "paper"
    """The paper's own networks, or small ones on a frozen ResNet-18. Other defaults follow it."""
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
    def compact_width(self) -> int:
        """The compact networks' channels at a quarter of the size."""
        return self.width or COMPACT_WIDTH

    @property
    def repays_compiling(self) -> bool:
        samples = (self.steps - self.steps_done) * self.batch_size
        return not self.is_compact or samples >= SAMPLES_TO_REPAY_COMPILING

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
        """Returns the changes to these settings that multiply the cost of training by `effort`.

        Compact networks double their batch with each factor of 4, and are wider from
        `WIDE_EFFORT` on. Steps make up the rest.
        """
        if effort == 1 or not self.is_compact:
            return super().at_effort(effort)
        values: dict[str, Any] = {}
        if effort >= WIDE_EFFORT:
            values["width"], effort = 2 * self.compact_width, effort / WIDE_COST
        factor = 2 ** max(int(math.log2(effort)) // 2, 0)
        steps = max(round(effort / factor * self.steps), 1)
        return values | {"batch_size": factor * self.batch_size, "steps": steps}

    def training_numbers(self, size: int) -> int:
        if not self.is_compact:
            return super().training_numbers(size)
        return COMPACT_NUMBERS * self.compact_width * min(self.crop, size) ** 2

    def pretrained(self) -> list[Weights]:
        return [RESNET] if self.is_compact or self.lambda_features else []
