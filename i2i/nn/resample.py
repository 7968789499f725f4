"""Halving and doubling of feature maps, in forms that the compiler can fuse."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from i2i.nn.form import fusing


def blur_down(x: Tensor) -> Tensor:
    """Halves a map with the filter (1, 2, 1)/4 each way, which is two 2×2 averages in a row."""
    x = F.pad(x, [1, 1, 1, 1], mode="reflect")
    return F.avg_pool2d(F.avg_pool2d(x, 2, stride=1), 2)


def nearest_up(x: Tensor) -> Tensor:
    """Repeats each pixel 2 × 2 times."""
    if not fusing():
        return F.interpolate(x, scale_factor=2)
    # The compiler would give the plain form a gradient with atomic additions.
    count, channels, height, width = x.shape
    repeated = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
    return repeated.reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def bilinear_up(x: Tensor) -> Tensor:
    """Doubles a map by bilinear interpolation."""
    if fusing():
        return _GatheringBilinearUp.apply(x)
    return _interpolate(x)


def _interpolate(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)


class _GatheringBilinearUp(torch.autograd.Function):
    """The compiler's own gradient scatters with atomic additions. This one is a filter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return _interpolate(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        g = F.pad(gradient, [1, 1, 1, 1], mode="replicate")
        g = (g[:, :, :-3:2] + g[:, :, 3::2]) / 4 + (g[:, :, 1:-2:2] + g[:, :, 2:-1:2]) * 0.75
        return (g[..., :-3:2] + g[..., 3::2]) / 4 + (g[..., 1:-2:2] + g[..., 2:-1:2]) * 0.75
