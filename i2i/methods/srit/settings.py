"""SRIT's settings. Importing them does not import torch."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from i2i.config import Fraction, Range
from i2i.methods.compact.settings import TwoRecipeSettings
from i2i.methods.settings import Decay, MethodSettings, Stage

if TYPE_CHECKING:
    from i2i.methods.base import Method

STYLE_SIZE = 64
LATENT_SIZE = 16
BOOST_SETTINGS = ("epsilon", "boost_steps")


class SritSettings(TwoRecipeSettings):
    """The settings of SRIT, which translates between any number of domains in many styles."""

    runs_by_default = True
    presets_file = Path(__file__).with_name("presets.yaml")
    symbols: ClassVar = {"lambda_npmi": "λ_NPMI", "epsilon": "ε"}
    importable = "SRIT's or StarGAN v2's networks (such as 100000_nets_ema.ckpt)"
    scaled_by_effort = (*MethodSettings.scaled_by_effort, "boost_steps")
    tie_break = "diversity"
    critic_terms = ("critic_latent/real", "critic_latent/fake")
    architecture = ("networks", "width", "max_width", "mapping_width", "style_size", "latent_size")
    paper_only = (
        *TwoRecipeSettings.paper_only,
        "max_width",
        "crop_probability",
        "lambda_r1",
        "style_size",
        "latent_size",
    )

    batch_size: PositiveInt = 8
    """Sources in a step, over all workers together."""
    boost_steps: NonNegativeInt = 5000
    """Steps of the boosting phase, after `steps`. 0 switches it off."""
    width: PositiveInt | None = None
    """Channels of the first layer. By default 16384 / size, up to `max_width`. For compact
    networks, their channels at a quarter of the size."""
    max_width: PositiveInt = 512
    """The most channels of any layer."""
    mapping_width: PositiveInt = 512
    """The width of the mapping network's hidden layers."""
    style_size: PositiveInt = STYLE_SIZE
    """The length of a style."""
    latent_size: PositiveInt = LATENT_SIZE
    """The length of the random vector that the mapping network turns into a style."""
    rate: PositiveFloat = 1e-4
    """Adam's learning rate."""
    mapping_rate: PositiveFloat = 1e-6
    """The mapping network's learning rate."""
    betas: tuple[Decay, Decay] = (0.01, 0.99)
    """Adam's betas."""
    weight_decay: NonNegativeFloat = 1e-4
    """Added to the gradient."""
    crop_probability: Fraction = 0.5
    """The share of images that get a random resized crop."""
    stgd: Literal["authors", "paper", "none"] = "authors"
    """The form of the style-guided critic loss."""
    stgd_coupling: NonNegativeFloat = 0.1
    """k in the authors' form."""
    npmi: Literal["softmax", "authors"] = "softmax"
    """The form of the NPMI loss."""
    lambda_adv: NonNegativeFloat = 1
    """Weight of the adversarial loss. 0 switches any loss off."""
    lambda_r1: NonNegativeFloat = 1
    """Weight of the critic's gradient penalty."""
    lambda_sty: NonNegativeFloat = 1
    """Weight of the style's reconstruction."""
    lambda_ds: NonNegativeFloat = 1
    """First weight of the diversity loss. The paper has 2 for AFHQ."""
    ds_steps: PositiveInt | None = None
    """`lambda_ds` falls to zero over this many steps. By default `steps`; the paper has 10,000."""
    lambda_cyc: NonNegativeFloat = 1
    """Weight of the cycle loss."""
    lambda_ms: NonNegativeFloat = 1
    """Weight of the mode-seeking loss."""
    lambda_npmi: NonNegativeFloat = 0.1
    """Weight of the NPMI loss."""
    epsilon: float = 0.8
    """The offset ε of the boosting weight."""

    def implementation(self) -> type["Method"]:
        from i2i.methods.srit.compact import CompactSrit
        from i2i.methods.srit.method import Srit

        return CompactSrit if self.is_compact else Srit

    @property
    def even_critic_loss(self) -> float:
        return 2 * math.log(2)

    def at_effort(self, effort: float) -> dict[str, Any]:
        values = super().at_effort(effort)
        if "steps" in values:
            values["boost_steps"] = math.ceil(self.boost_steps * values["steps"] / self.steps)
        return values

    def default_space(self) -> dict[str, Range]:
        # The softmax form's gradients are far smaller. docs/benchmarks.md has the figures.
        low, high = (0.1, 100) if self.npmi == "softmax" else (0.01, 1)
        return {
            "lambda_npmi": Range(low=low, high=high, log=True),
            "epsilon": Range(low=0, high=1.5),
        }

    def check_paper_size(self, size: int) -> None:
        if size < 16 or size.bit_count() != 1:
            raise ValueError(f"SRIT needs a size that is a power of two from 16 up, not {size}")

    def stages(self) -> list[Stage]:
        space = self.space()
        boost = {name: space.pop(name) for name in BOOST_SETTINGS if name in space}
        stages = [Stage("train", space, prunes=True), Stage("boost", boost, prunes=False)]
        return stages if self.boost_steps else stages[:1]

    def ending_with(self, stage: str) -> Self:
        return self.with_values({"boost_steps": 0}) if stage == "train" else self

    def for_comparing_forms(self) -> Self:
        # Untrained, two styles give nearly one picture, so rounding decides which way they differ.
        return self.with_values({"lambda_ds": 0, "lambda_ms": 0})

    def last_step(self, stage: int) -> int:
        return self.steps + stage * self.boost_steps

    def ds_share(self, step: int) -> float:
        """Returns the share of `lambda_ds` that is left at this step."""
        return max(1 - step / (self.ds_steps or self.steps), 0)

    def widths(self, size: int, halvings: int) -> list[int]:
        """Returns the channels of a network's first layer, and those after each halving."""
        first = self.width or min(16384 // size, self.max_width)
        return [first, *(min(first << n, self.max_width) for n in range(1, halvings + 1))]
