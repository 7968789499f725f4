"""CUT's settings. Importing them does not import torch."""

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from i2i.config import Range
from i2i.methods.one_way import OneWaySettings

if TYPE_CHECKING:
    from i2i.methods.base import Method


class CutSettings(OneWaySettings):
    """The settings of CUT, which keeps each patch of an output like the same patch of its input."""

    critic_terms = ("critic/real", "critic/fake")
    symbols: ClassVar = {"lambda_nce": "λ_X"}
    importable = "CUT's generator (such as latest_net_G.pth)"

    width: PositiveInt = 64
    """Channels of the first layer."""
    lambda_gan: NonNegativeFloat = 1
    """Weight of the adversarial loss."""
    lambda_nce: NonNegativeFloat = 1
    """Weight of the PatchNCE loss. With `identity`, each of its two terms has half of it."""
    identity: bool = True
    """Also take the PatchNCE loss between target images and their own translations."""
    temperature: PositiveFloat = 0.07
    """The τ that divides the patches' similarities."""
    patches: Annotated[int, Field(ge=2)] = 256
    """The most places that are sampled from each feature map."""
    head_width: PositiveInt = 256
    """The width of the two-layer networks that project the sampled features."""

    def implementation(self) -> type["Method"]:
        from i2i.methods.cut.method import Cut

        return Cut

    @property
    def even_critic_loss(self) -> float:
        return 0.25

    def default_space(self) -> dict[str, Range]:
        return {"lambda_nce": Range(low=0.5, high=10, log=True)}

    def check_size(self, size: int) -> None:
        if size < 32 or size % 4:
            raise ValueError(f"CUT needs a size of at least 32 that 4 divides, not {size}")
