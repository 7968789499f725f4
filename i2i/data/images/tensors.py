"""Between pixels (levels; batch, height, width, colour) and what networks take ([-1, 1]; NCHW)."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def upload(values: ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copies to the device without waiting for the work that is queued there."""
    tensor = torch.as_tensor(np.asarray(values), dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def from_pixels(pixels: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Converts pixels into a network's input."""
    return pixels.permute(0, 3, 1, 2).to(dtype) / 127.5 - 1


def to_levels(images: Tensor) -> Tensor:
    """Converts a network's output into unrounded levels from 0 to 255."""
    return ((images + 1) * 127.5).clamp(0, 255).permute(0, 2, 3, 1)


def to_pixels(images: Tensor) -> Tensor:
    """Converts a network's output into 8-bit pixels."""
    return to_levels(images).round().to(torch.uint8)
