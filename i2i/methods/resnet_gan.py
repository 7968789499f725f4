"""What the methods that descend from CycleGAN share: its blocks, critic, loss and sampling."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.images.transforms import View
from i2i.data.loading.loader import BatchIndices
from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Tensors
from i2i.methods.one_way import OneWaySettings
from i2i.nn.conv import Conv
from i2i.nn.norm import instance_norm, upcast
from i2i.nn.resample import blur_down


class ResnetBlock(nn.Module):
    """A residual block of two convolutions with instance norm."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = Conv(channels, channels, 3, 1, reflect=True, bias=False)
        self.conv2 = Conv(channels, channels, 3, 1, reflect=True, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + instance_norm(self.conv2(F.relu(instance_norm(self.conv1(x)))))


class PatchCritic(nn.Module):
    """A PatchGAN, which gives a score for each patch of 70 × 70 pixels."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.from_image = Conv(channels, width, 4, 1)
        self.convs = nn.ModuleList(
            Conv(n * width, 2 * n * width, 4, 1, bias=False) for n in (1, 2, 4)
        )
        self.to_score = Conv(8 * width, 1, 4, 1)
        initialise_small(self)

    def forward(self, images: Tensor) -> Tensor:
        x = F.leaky_relu(self.from_image(images), 0.2)
        for conv in self.convs:
            x = F.leaky_relu(instance_norm(conv(blur_down(x))), 0.2)
        return upcast(self.to_score(x))

    def own_terms(self, fake: Tensor, real: Tensor) -> Tensors:
        """Returns the critic's least-squares loss on outputs and on real images."""
        on_fake, on_real = self(torch.cat([fake, real])).chunk(2)
        return {"real": (on_real - 1).square().mean() / 2, "fake": on_fake.square().mean() / 2}

    def generator_term(self, fake: Tensor) -> Tensor:
        """Returns the generator's least-squares loss."""
        return (self(fake) - 1).square().mean()


def initialise_small(network: nn.Module) -> None:
    """Gives a network Xavier weights with a gain of 0.02, and zero biases."""
    for parameter in network.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_normal_(parameter, gain=0.02)
        else:
            nn.init.zeros_(parameter)


def pick_unpaired(sampler: StepSampler, view: View, batch_size: int) -> BatchIndices:
    """Picks sources in the order of a shuffled epoch, and then targets at random."""
    pool = sampler.pool(view)
    sources = sampler.in_epoch_order(pool.counts[0], batch_size)
    targets = [int(stream.integers(pool.counts[1])) for stream in sampler.streams]
    return sampler.batch_indices(pool, [0] * len(sources) + [1] * len(targets), sources + targets)


def pick_zoomed(sampler: StepSampler, view: View, settings: OneWaySettings) -> BatchIndices:
    """Picks unpaired images, which are enlarged for a random crop while the rate is constant."""
    step = min(sampler.step, settings.steps - 1)  # Reading ahead goes past the end.
    zoom = settings.crop_zoom if step < settings.constant_steps else 1
    return pick_unpaired(sampler, view._replace(size=round(view.size * zoom)), settings.batch_size)
