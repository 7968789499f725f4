"""Convolutions. They alone choose the precision: weights, norms and losses stay in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.nn.form import fusing
from i2i.nn.frozen import FrozenConv

THIN = 4  # This few channels leave the tensor cores idle.
CHANNEL_MULTIPLE = 8


class Conv(nn.Module):
    """A square convolution. The network that owns it sets the initial weights."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        padding: int = 0,
        *,
        stride: int = 1,
        reflect: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.padding = padding
        self.stride = stride
        self.reflect = reflect
        self.precision: torch.dtype | None = None

    def forward(self, x: Tensor, biased: bool = True) -> Tensor:
        dtype = self.precision or self.weight.dtype
        bias = self.bias.to(dtype) if biased and self.bias is not None else None
        return self.convolve(x.to(dtype), self.kernel().to(dtype), bias)

    def kernel(self) -> Tensor:
        """Returns the kernel to convolve with, which a subclass may derive from the weight."""
        return self.weight

    def convolve(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """Convolves, in the form that is quickest for eager torch or for the compiler."""
        padding = self.padding
        if self.reflect:
            x, padding = F.pad(x, [padding] * 4, mode="reflect"), 0
        outputs, inputs, size, _ = kernel.shape
        if fusing() and size > 1 and self.stride == 1:
            if inputs <= THIN:
                return _from_few_channels(F.pad(x, [padding] * 4), kernel, bias)
            if outputs <= THIN:
                return _to_few_channels(x, kernel, bias, padding)
        return F.conv2d(x, kernel, bias, self.stride, padding)


class ConvThenPool(Conv):
    """A 3×3 convolution and a 2×2 average, as one strided convolution: 2.25 times less work."""

    def kernel(self) -> Tensor:
        return _sum_of_shifts(self.weight) / 4

    def convolve(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv2d(x, kernel, bias, stride=2, padding=1)


class RepeatThenConv(Conv):
    """A nearest ×2 and a 3×3 convolution, as one transposed convolution: 2.25 times less work."""

    def kernel(self) -> Tensor:
        return _sum_of_shifts(self.weight).flip(2, 3).transpose(0, 1)

    def convolve(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv_transpose2d(x, kernel, bias, stride=2, padding=1)


def set_precision(network: nn.Module, dtype: torch.dtype) -> None:
    """Sets the type that all of a network's convolutions compute in."""
    for layer in network.modules():
        if isinstance(layer, Conv | FrozenConv):
            layer.precision = dtype


def with_channels_of(wanted: Tensor, weight: Tensor) -> Tensor:
    """Converts a first or last layer's weight from colour to grey or back, so that grey images give
    what they gave.
    """
    if weight.shape == wanted.shape:
        return weight
    if len(weight) != len(wanted):
        return weight.mean(dim=0, keepdim=True).expand_as(wanted)
    return weight.sum(dim=1, keepdim=True).expand_as(wanted) / wanted.shape[1]


def _sum_of_shifts(kernel: Tensor) -> Tensor:
    wide = F.pad(kernel, [0, 1]) + F.pad(kernel, [1, 0])
    return F.pad(wide, [0, 0, 0, 1]) + F.pad(wide, [0, 0, 1, 0])


def _from_few_channels(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Stacks the input's horizontal shifts as channels, under a kernel that is one column."""
    outputs, inputs, size, _ = kernel.shape
    width = x.shape[3] - size + 1
    spare = [0, 0, 0, 0, 0, -(inputs * size) % CHANNEL_MULTIPLE]
    shifts = torch.cat([x[..., shift : shift + width] for shift in range(size)], dim=1)
    column = kernel.permute(0, 3, 1, 2).reshape(outputs, size * inputs, size, 1)
    shifts = F.pad(shifts, spare).contiguous(memory_format=torch.channels_last)
    return F.conv2d(shifts, F.pad(column, spare), bias)


def _to_few_channels(x: Tensor, kernel: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """Gives each column of the kernel its own output channels, then adds up their shifts."""
    outputs, inputs, size, _ = kernel.shape
    columns = kernel.permute(3, 0, 1, 2).reshape(size * outputs, inputs, size, 1)
    columns = F.pad(columns, [0] * 7 + [-(outputs * size) % CHANNEL_MULTIPLE])
    parts = F.pad(F.conv2d(x, columns, padding=(padding, 0)), [padding, padding])
    width = parts.shape[3] - size + 1
    y = parts[:, :outputs, :, :width]
    for shift in range(1, size):
        y = y + parts[:, shift * outputs : (shift + 1) * outputs, :, shift : shift + width]
    return y if bias is None else y + bias[:, None, None]
