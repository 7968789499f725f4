"""What kind of pictures a domain has, and what follows for a model."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from i2i.config import Fit

Window = tuple[float, float]
SampleType = Literal["uint16", "int16", "float64"]


def nonempty(low: float, high: float) -> Window:
    """Returns a range as a window, widened if it has no width."""
    return low, high if high > low else low + 1


class DomainFormat(BaseModel):
    """The channels and the range of values of one domain's pictures."""

    model_config = ConfigDict(frozen=True)
    channels: Literal[1, 3] = 3
    window: Window | None = None
    """The values that are black and white to the network. None for 8-bit pictures."""
    sample_type: SampleType = "uint16"
    """The type of those values."""


class ImageFormat(NamedTuple):
    """The form in which a model's networks see all of its domains."""

    fit: Fit = "square"
    channels: int = 3
    is_16_bit: bool = False

    @classmethod
    def of(cls, fit: Fit, formats: Sequence[DomainFormat]) -> Self:
        """Returns the format that can hold all of these domains."""
        return cls(
            fit, max(each.channels for each in formats), any(each.window for each in formats)
        )


COLOUR_8_BIT = ImageFormat()
