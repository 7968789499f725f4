"""What kind of pictures a domain has, and what follows for a model."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from i2i.config import Fit

Window = tuple[float, float]
SampleType = Literal["uint16", "int16", "float64"]


def nonempty(low: float, high: float) -> Window:
    """The range as a window, which must have a width."""
    return low, high if high > low else low + 1


class Tones(BaseModel):
    """Of a domain's pictures."""

    model_config = ConfigDict(frozen=True)
    channels: Literal[1, 3] = 3
    window: Window | None = None
    """The values that are black and white to the network. None for 8-bit pictures."""
    sample_type: SampleType = "uint16"
    """The type of those values."""


class Look(NamedTuple):
    """What all of a model's domains share."""

    fit: Fit = "square"
    channels: int = 3
    deep: bool = False

    @classmethod
    def of(cls, fit: Fit, tones: Sequence[Tones]) -> Self:
        return cls(fit, max(each.channels for each in tones), any(each.window for each in tones))


USUAL = Look()
