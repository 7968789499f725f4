"""SANTA's path length, for either kind of networks: a short step along θ, and its energy."""

import torch
from torch import Tensor

from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Tensors
from i2i.nn.norm import upcast

LEAST_SPAN = 0.1


def draw_step(sampler: StepSampler, *, direct: bool = False) -> Tensors:
    """Draws the θ at both ends of a step for each sample. A `direct` step spans the whole path."""
    centre, half_width = sampler.numbers(
        [(stream.uniform(0, 1), stream.uniform(0.05, 0.1)) for stream in sampler.streams]
    ).T
    if direct:
        half_width = torch.ones_like(half_width)
    return {"above": (centre + half_width).clamp(0, 1), "below": (centre - half_width).clamp(0, 1)}


def span(batch: Tensors) -> Tensor:
    """Returns the length in θ of each sample's step."""
    return (batch["above"] - batch["below"]).clamp(min=LEAST_SPAN)[:, None, None, None]


def energy(features: list[Tensor], span: Tensor | int) -> Tensor:
    """Returns the path's energy (Eq. 5 and 6).

    Each feature map holds one end of every step, and then the other.
    """
    ends = [upcast(feature).chunk(2) for feature in features]
    return torch.stack([((upper - lower) / span).square().mean() for upper, lower in ends]).mean()
