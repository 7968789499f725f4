"""Frozen ImageNet networks, whose feature maps a loss can use."""

import itertools
from collections.abc import Sequence

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from i2i.storage.weights import RESNET, VGG, Weights

IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_DEVIATION = [0.229, 0.224, 0.225]
VGG_STAGE_ENDS = (0, 4, 9, 16, 23, 30)  # The last ReLU at each scale.


class FeatureMaps(nn.Module):
    """Turns images in [-1, 1] into the output of each stage. It computes in its weights' type."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, stages: Sequence[nn.Module]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.register_buffer("mean", 2 * torch.tensor(IMAGENET_MEAN)[:, None, None] - 1)
        self.register_buffer("deviation", 2 * torch.tensor(IMAGENET_DEVIATION)[:, None, None])
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = ((images - self.mean) / self.deviation).to(self.mean.dtype), []
        for stage in self.stages:
            maps.append(x := stage(x))
        return maps


def resnet18() -> FeatureMaps:
    """Loads ResNet-18, with each batch norm folded into its convolution."""
    from torchvision import models  # Slow to import, and the papers' recipes have no use for it.

    with torch.device("meta"):
        network = models.resnet18()
    _fill(network, RESNET)
    for parent in list(network.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise([*parent.named_children()]):
            if isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    first = nn.Sequential(network.conv1, network.relu, network.maxpool, network.layer1)
    return FeatureMaps([first, network.layer2, network.layer3, network.layer4])


def vgg16() -> FeatureMaps:
    """Loads the convolutions of VGG-16."""
    from torchvision import models

    with torch.device("meta"):
        layers = models.vgg16().features
    _fill(layers, VGG, "features.")
    return FeatureMaps([layers[first:end] for first, end in itertools.pairwise(VGG_STAGE_ENDS)])


def _fill(network: nn.Module, weights: Weights, prefix: str = "") -> None:
    with safe_open(weights.fetch(), "pt") as file:
        state = {name: file.get_tensor(prefix + name) for name in network.state_dict()}
    network.load_state_dict(state, assign=True)
