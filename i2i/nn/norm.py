"""Instance normalisation. It cancels a bias just before it, so those convolutions have none."""

from collections.abc import Callable
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_exporting

from i2i.nn.form import fusing

EPSILON = 1e-5
RMS_EPSILON = 1e-6
SHARED_STATISTICS: ContextVar[Callable[[Tensor], tuple[Tensor, Tensor]] | None] = ContextVar(
    "statistics", default=None
)
"""While a tile passes, it gives each norm in turn the whole image's mean and variance."""


def upcast(x: Tensor) -> Tensor:
    """Returns the same numbers in at least float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit_rms(x: Tensor) -> Tensor:
    """Scales each place of a feature map to a root mean square of 1 over its channels."""
    return x * (upcast(x).square().mean(dim=1, keepdim=True) + RMS_EPSILON).rsqrt().to(x.dtype)


def instance_norm(x: Tensor) -> Tensor:
    """Normalises each channel of each image, with no learned scale or shift."""
    ones = x.new_ones(x.shape[1], dtype=torch.promote_types(x.dtype, torch.float32))
    return _normalise(x, ones, torch.zeros_like(ones))


class AffineNorm(nn.Module):
    """An instance normalisation with a learned scale and shift."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return _normalise(x, self.weight, self.bias)


class AdaIN(nn.Module):
    """An adaptive instance normalisation, (1 + γ)·IN(x) + β, with γ and β linear in a code."""

    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.fc = nn.Linear(code_size, 2 * channels)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        gamma, beta = self.fc(code).chunk(2, dim=1)
        return _normalise(x, 1 + gamma, beta)


def _normalise(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`scale` and `shift` have a row for each image, or are one row for all."""
    if fusing():
        # Plain means fuse with their neighbours and keep the channels-last layout.
        wide = upcast(x)
        variance, mean = torch.var_mean(wide, dim=(2, 3), correction=0, keepdim=True)
        standard = (wide - mean) * torch.rsqrt(variance + EPSILON)
        return torch.addcmul(shift[..., None, None], standard, scale[..., None, None]).to(x.dtype)
    if is_exporting():  # ONNX has this as one operator, for any batch.
        return F.instance_norm(x, eps=EPSILON) * scale[..., None, None] + shift[..., None, None]
    if statistics := SHARED_STATISTICS.get():
        return F.batch_norm(x, *statistics(x), scale.flatten(), shift.flatten(), eps=EPSILON)
    # Batch norm of a single image is instance norm. Of torch's norms it alone is quick both ways
    # on channels-last bfloat16, and stays accurate over millions of pixels.
    if len(x) == 1:
        return F.batch_norm(x, None, None, scale.flatten(), shift.flatten(), True, eps=EPSILON)
    rows = (v.expand(len(x), -1) for v in (scale, shift))
    return torch.cat(list(map(_normalise, x.split(1), *rows)))
