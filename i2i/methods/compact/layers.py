"""The layers that the compact generator and critic are built from."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.nn.conv import Conv

SLOPE = 0.2
ACTIVATION_GAIN = 1.4
"""A layer with this gain keeps a signal's size across a leaky ReLU."""


def conv(inputs: int, outputs: int, kernel: int, *, stride: int = 1, gain: float = 1) -> Conv:
    """Builds a padded convolution whose first weights multiply the size of a signal by `gain`."""
    layer = Conv(inputs, outputs, kernel, (kernel - 1) // 2, stride=stride)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(inputs * kernel**2))
    return layer


class Modulation(nn.Module):
    """Scales and shifts each channel by a linear function of a code, then applies a leaky ReLU.

    It normalises nothing, so a pixel's output does not depend on the far side of the image.
    """

    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.fc = nn.Linear(code_size, 2 * channels)
        nn.init.normal_(self.fc.weight, std=0.3 / math.sqrt(code_size))
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        scale, shift = self.fc(code).to(x.dtype)[:, :, None, None].chunk(2, dim=1)
        return F.leaky_relu(torch.addcmul(shift, x, 1 + scale), SLOPE)


class ModulatedBlock(nn.Module):
    """A residual block whose hidden channels a code steers."""

    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.conv1 = conv(channels, channels, 3, gain=ACTIVATION_GAIN)
        self.modulation = Modulation(channels, code_size)
        self.conv2 = conv(channels, channels, 3, gain=0.3)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        return x + self.conv2(self.modulation(self.conv1(x), code))
