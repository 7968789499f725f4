"""The frozen ImageNet ResNet-18 whose features the compact networks read.

Its weights are buffers. So no optimiser sees them, and a published model carries them.
"""

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from i2i.nn.frozen import FrozenConv
from i2i.nn.norm import unit_rms
from i2i.nn.pretrained import IMAGENET_DEVIATION, IMAGENET_MEAN
from i2i.storage.weights import RESNET

STAGE_CHANNELS = (64, 128, 256, 512)
"""Of the maps at strides 4, 8, 16 and 32."""
BATCH_NORM_EPSILON = 1e-5


class ResidualBlock(nn.Module):
    """A block of two convolutions and a shortcut. One that widens its input also halves it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = FrozenConv(inputs, outputs, 3, stride, relu=True)
        self.conv2 = FrozenConv(outputs, outputs, 3, 1, relu=False)
        self.downsample = FrozenConv(inputs, outputs, 1, stride, relu=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        shortcut = self.downsample(x) if self.downsample else x
        return (self.conv2(self.conv1(x)) + shortcut).relu_()


class Backbone(nn.Module):
    """Turns grey or colour images in [-1, 1] into four feature maps of unit size at each place.

    A new one has no weights: `load_pretrained` or a model's file gives them.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", 2 * torch.tensor(IMAGENET_MEAN)[:, None, None] - 1)
        self.register_buffer("deviation", 2 * torch.tensor(IMAGENET_DEVIATION)[:, None, None])
        self.conv1 = FrozenConv(3, STAGE_CHANNELS[0], 7, 2, relu=True)
        self.stages = nn.ModuleList(
            nn.Sequential(ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs))
            for inputs, outputs in zip((64, *STAGE_CHANNELS), STAGE_CHANNELS, strict=False)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = F.max_pool2d(self.conv1((images - self.mean) / self.deviation), 3, 2, 1), []
        for stage in self.stages:
            x = stage(x)
            maps.append(unit_rms(x))
        return maps

    def load_pretrained(self) -> None:
        """Reads the published weights, and folds each batch norm into the convolution before it."""
        published = load_file(RESNET.fetch())
        for name, layer in self.named_modules():
            if isinstance(layer, FrozenConv):
                conv, norm = _published_names(name)
                variance = published[f"{norm}.running_var"]
                scale = published[f"{norm}.weight"] * (variance + BATCH_NORM_EPSILON).rsqrt()
                weight = published[f"{conv}.weight"] * scale[:, None, None, None]
                bias = published[f"{norm}.bias"] - published[f"{norm}.running_mean"] * scale
                layer.load_state_dict({"weight": weight, "bias": bias})


def _published_names(name: str) -> tuple[str, str]:
    """What torchvision calls this convolution and its batch norm."""
    if name.startswith("stages."):
        _, stage, rest = name.split(".", 2)
        name = f"layer{int(stage) + 1}.{rest}"
    if name.endswith("downsample"):
        return f"{name}.0", f"{name}.1"
    return name, name.replace("conv", "bn")
