"""SANTA's settings. Importing them does not import torch."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveInt

from i2i.config import Range
from i2i.methods.compact.settings import TwoRecipeSettings
from i2i.methods.one_way import OneWaySettings
from i2i.storage.weights import VGG, Weights

if TYPE_CHECKING:
    from i2i.methods.base import Method

SMOOTHING = 0.1
"""The compact critic's targets are this far from 0 and 1."""
SMOOTHED_ENTROPY = -sum(p * math.log(p) for p in (SMOOTHING, 1 - SMOOTHING))
"""The least logistic loss that such targets allow. It is subtracted, so that the least is 0."""


class SantaSettings(OneWaySettings, TwoRecipeSettings):
    """The settings of SANTA, which learns the shortest path from one domain to another."""

    runs_by_default = True
    presets_file = Path(__file__).with_name("presets.yaml")
    symbols: ClassVar = {"lambda_path": "λ_path"}
    importable = "SANTA's generator (such as latest_net_G.pth)"
    alternative = "Or leave SANTA out with --method srit."
    critic_terms = ("critic/real", "critic/fake")
    architecture = ("networks", "width", "code_size")
    paper_only = (
        *TwoRecipeSettings.paper_only,
        "crop_zoom",
        "lambda_rec",
        "lambda_kl",
        "distance",
        "code_size",
    )

    networks: Literal["paper", "compact"] = "paper"
    """The paper's own networks, or small ones on a frozen ResNet-18. Other defaults follow it."""
    width: PositiveInt = 64
    """Channels of the first layer, or of the compact networks at a quarter of the size."""
    code_size: PositiveInt = 8
    """The length of each domain's code."""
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

    def implementation(self) -> type["Method"]:
        from i2i.methods.santa.compact import CompactSanta
        from i2i.methods.santa.method import Santa

        return CompactSanta if self.is_compact else Santa

    @property
    def even_critic_loss(self) -> float:
        return 2 * (math.log(2) - SMOOTHED_ENTROPY) if self.is_compact else 0.25

    def default_space(self) -> dict[str, Range]:
        return {"lambda_path": Range(low=0.01, high=0.3, log=True)}

    def check_paper_size(self, size: int) -> None:
        if size < 32 or size % 4:
            raise ValueError(f"SANTA needs a size of at least 32 that 4 divides, not {size}")

    def pretrained(self) -> list[Weights]:
        return super().pretrained() + ([VGG] if self.distance == "vgg" else [])
