"""The second critic of `lambda_features`: small heads on a frozen ResNet-18.

It knows textures and parts from the first step, which a critic on pixels has yet to learn.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Tensors
from i2i.nn.augment import DRAWS, augment
from i2i.nn.conv import Conv, ConvThenPool
from i2i.nn.norm import upcast
from i2i.nn.pretrained import resnet18

STAGE_CHANNELS = (64, 128, 256, 512)
HEAD_CHANNELS = 64
SMALL_SIDE = 128  # Below it images are doubled, since the last stage is 32 times smaller.
SMOOTHING = 0.1
RMS_GUARD = 1e-6
Maps = list[Tensor]


class FeatureCritic:
    """A critic on the feature maps of a frozen ResNet-18, with a logit for each domain."""

    compiled = ("see", "critic_term", "generator_term")

    def __init__(self, domains: int, augmented: bool) -> None:
        self.backbone, self.augmented = resnet18(), augmented
        self.heads = nn.ModuleList(
            _head(channels, domains, halves=stage < 2)
            for stage, channels in enumerate(STAGE_CHANNELS)
        )

    @staticmethod
    def draws(sampler: StepSampler) -> Tensors:
        """Draws the random numbers of the augmentation for a batch."""
        return {
            name: sampler.numbers([stream.random(DRAWS) for stream in sampler.streams])
            for name in ("real_draws", "fake_draws")
        }

    def see(self, images: Tensor, draws: Tensor) -> Maps:
        """Returns the images' feature maps.

        No update changes the backbone, so one pass serves the critic and the generator.
        """
        if self.augmented:
            images = augment(images, draws)
        if images.shape[2] < SMALL_SIDE:
            images = F.interpolate(images, scale_factor=2, mode="bilinear")
        maps = map(upcast, self.backbone(images))
        return [x * (x.square().mean(dim=1, keepdim=True) + RMS_GUARD).rsqrt() for x in maps]

    def critic_term(self, real: Maps, fake: Maps, domains: Tensor | None = None) -> Tensor:
        """Returns the critic's own loss."""
        both = [torch.cat([r, f.detach()]) for r, f in zip(real, fake, strict=True)]
        logits = self._logits(both, None if domains is None else torch.cat([domains, domains]))
        halves = (each.chunk(2) for each in logits)
        losses = [logistic(r, 1 - SMOOTHING) + logistic(f, SMOOTHING) for r, f in halves]
        return torch.stack(losses).mean()

    def generator_term(self, fake: Maps, domains: Tensor | None = None) -> Tensor:
        """Returns the generator's loss against this critic."""
        return torch.stack([logistic(each, 1) for each in self._logits(fake, domains)]).mean()

    def _logits(self, maps: Maps, domains: Tensor | None) -> Maps:
        logits = [upcast(head(x)) for head, x in zip(self.heads, maps, strict=True)]
        if domains is None:
            return logits
        return [each.take_along_dim(domains[:, None, None, None], dim=1) for each in logits]


def logistic(logits: Tensor, target: float) -> Tensor:
    """Returns the mean logistic loss of the logits against one target probability."""
    return (F.softplus(logits) - target * logits).mean()


def _head(channels: int, domains: int, halves: bool) -> nn.Module:
    convs = [
        (ConvThenPool if halves else Conv)(channels, HEAD_CHANNELS, 3, 1),
        Conv(HEAD_CHANNELS, HEAD_CHANNELS, 3, 1),
        Conv(HEAD_CHANNELS, domains, 1),
    ]
    for conv in convs:
        nn.init.kaiming_uniform_(conv.weight, nonlinearity="linear")
    return nn.Sequential(convs[0], nn.LeakyReLU(0.2), convs[1], nn.LeakyReLU(0.2), convs[2])
