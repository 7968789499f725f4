"""Instance normalisation. It cancels a bias just before it, so those convolutions have none."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.nn.form import fusing

EPSILON = 1e-5


def widen(x: Tensor) -> Tensor:
    """The same numbers in at least float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def instance_norm(x: Tensor) -> Tensor:
    return _standardise(x).to(x.dtype)


class AffineNorm(nn.Module):
    """Instance normalisation with a learned scale and shift."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return _modulate(x, self.weight, self.bias)


class AdaIN(nn.Module):
    """(1 + γ)·IN(x) + β, where γ and β are a linear function of a code."""

    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.fc = nn.Linear(code_size, 2 * channels)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        gamma, beta = self.fc(code).chunk(2, dim=1)
        return _modulate(x, 1 + gamma, beta)


def _modulate(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    y = torch.addcmul(shift[..., None, None], _standardise(x), scale[..., None, None])
    return y.to(x.dtype)


def _standardise(x: Tensor) -> Tensor:
    x = widen(x)
    if not fusing():
        return F.group_norm(x, x.shape[1], eps=EPSILON)
    # Plain means fuse with their neighbours and keep the channels-last layout.
    variance, mean = torch.var_mean(x, dim=(2, 3), correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + EPSILON)
