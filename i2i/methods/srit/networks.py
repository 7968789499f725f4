"""A styled generator, two sources of styles, and a critic with one logit for each domain."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.methods.srit.settings import SritSettings
from i2i.methods.translator import StyledTranslator, TileStage
from i2i.nn.conv import Conv, ConvThenPool, RepeatThenConv
from i2i.nn.norm import AdaIN, AffineNorm, upcast
from i2i.nn.resample import nearest_up

SLOPE = 0.2
UNIT_VARIANCE = 1 / math.sqrt(2)


class Activation:
    """The leaky ReLUs of one pass through a network."""

    biased = True

    def __call__(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, SLOPE)


class Recording(Activation):
    """Notes which side of each kink the pass was on."""

    def __init__(self) -> None:
        self.positive: list[Tensor] = []

    def __call__(self, x: Tensor) -> Tensor:
        self.positive.append(x > 0)
        return F.leaky_relu(x, SLOPE)


class Linearised(Activation):
    """Keeps a recorded pass's slopes and drops the biases: the network becomes its derivative."""

    biased = False

    def __init__(self, positive: list[Tensor]) -> None:
        self.positive = list(positive)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.where(self.positive.pop(0), x, SLOPE * x)


lrelu = Activation()


class EncoderBlock(nn.Module):
    """A residual block that may halve its input."""

    def __init__(self, inputs: int, outputs: int, *, pool: bool, norm: bool) -> None:
        super().__init__()
        self.pool = pool
        self.norm1 = AffineNorm(inputs) if norm else nn.Identity()
        self.conv1 = (ConvThenPool if pool else Conv)(inputs, inputs, 3, 1, bias=not norm)
        self.norm2 = AffineNorm(inputs) if norm else nn.Identity()
        self.conv2 = Conv(inputs, outputs, 3, 1)
        self.shortcut = _shortcut(inputs, outputs)

    def forward(self, x: Tensor, activation: Activation = lrelu) -> Tensor:
        branch = self.conv1(activation(self.norm1(x)), activation.biased)
        branch = self.conv2(activation(self.norm2(branch)), activation.biased)
        # A 1×1 convolution commutes with resampling, so it runs on the smaller map.
        shortcut = self.shortcut(F.avg_pool2d(x, 2) if self.pool else x)
        return (shortcut + branch) * UNIT_VARIANCE


class DecoderBlock(nn.Module):
    """A residual block that a style steers, and that may double its input."""

    def __init__(self, inputs: int, outputs: int, style_size: int, *, up: bool) -> None:
        super().__init__()
        self.up = up
        self.norm1 = AdaIN(inputs, style_size)
        self.conv1 = (RepeatThenConv if up else Conv)(inputs, outputs, 3, 1, bias=False)
        self.norm2 = AdaIN(outputs, style_size)
        self.conv2 = Conv(outputs, outputs, 3, 1)
        self.shortcut = _shortcut(inputs, outputs)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        branch = self.conv1(lrelu(self.norm1(x, style)))
        branch = self.conv2(lrelu(self.norm2(branch, style)))
        shortcut = self.shortcut(x)
        if self.up:
            shortcut = nearest_up(shortcut)
        return (shortcut + branch) * UNIT_VARIANCE


class SritGenerator(nn.Module):
    """An encoder, and a decoder for every style."""

    def __init__(self, widths: list[int], channels: int, style_size: int) -> None:
        super().__init__()
        steps, widest = list(itertools.pairwise(widths)), widths[-1]
        self.from_image = Conv(channels, widths[0], 3, 1)
        self.blocks = nn.Sequential(
            *(EncoderBlock(narrow, wide, pool=True, norm=True) for narrow, wide in steps),
            *(EncoderBlock(widest, widest, pool=False, norm=True) for _ in range(2)),
        )
        self.styled_blocks = nn.ModuleList(
            [DecoderBlock(widest, widest, style_size, up=False) for _ in range(2)]
            + [DecoderBlock(wide, narrow, style_size, up=True) for narrow, wide in reversed(steps)]
        )
        self.norm = AffineNorm(widths[0])
        self.to_image = Conv(widths[0], channels, 1)
        _initialise(self)

    def encode(self, images: Tensor) -> Tensor:
        """Returns the images' content."""
        return self.blocks(self.from_image(images))

    def decode(self, x: Tensor, style: Tensor) -> Tensor:
        """Returns the images for this content and these styles."""
        for block in self.styled_blocks:
            x = block(x, style)
        return self.finish(x)

    def finish(self, x: Tensor) -> Tensor:
        """Turns the last block's map into images."""
        return upcast(self.to_image(lrelu(self.norm(x))))


class Trunk(nn.Module):
    """A network that gives `outputs` numbers for an image in a domain.

    It is the style encoder, and the critic.
    """

    def __init__(
        self, settings: SritSettings, size: int, domains: int, outputs: int, channels: int
    ) -> None:
        super().__init__()
        widths = settings.widths(size, int(math.log2(size)) - 2)
        self.from_image = Conv(channels, widths[0], 3, 1)
        self.blocks = nn.ModuleList(
            EncoderBlock(narrow, wide, pool=True, norm=False)
            for narrow, wide in itertools.pairwise(widths)
        )
        self.to_vector = Conv(widths[-1], widths[-1], 4)
        self.heads = nn.Linear(widths[-1], domains * outputs)
        self.outputs = outputs
        _initialise(self)

    def forward(self, images: Tensor, domains: Tensor, activation: Activation = lrelu) -> Tensor:
        x = self.from_image(images, activation.biased)
        for block in self.blocks:
            x = block(x, activation)
        x = upcast(activation(self.to_vector(activation(x), activation.biased))).flatten(1)
        x = F.linear(x, self.heads.weight, self.heads.bias if activation.biased else None)
        return of_domain(x.view(len(x), -1, self.outputs), domains)


class MappingNetwork(nn.Module):
    """A network that turns a random latent into a style of a given domain."""

    def __init__(self, settings: SritSettings, domains: int, outputs: int) -> None:
        super().__init__()
        width = settings.mapping_width
        self.shared = _perceptron([settings.latent_size] + [width] * 4).append(nn.ReLU())
        self.heads = nn.ModuleList(_perceptron([width] * 4 + [outputs]) for _ in range(domains))
        _initialise(self)

    def forward(self, latents: Tensor, domains: Tensor) -> Tensor:
        x = self.shared(latents)
        return of_domain(torch.stack([head(x) for head in self.heads], dim=1), domains)


class SritTranslator(StyledTranslator):
    """The published networks of SRIT's paper."""

    resize_filter = "bilinear"

    def __init__(
        self,
        settings: SritSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        super().__init__(settings, size, domains, image_format)
        self.side_multiple = size // 16
        self.latent_size = settings.latent_size
        widths = settings.widths(size, int(math.log2(size)) - 4)
        self.generator = SritGenerator(widths, image_format.channels, settings.style_size)
        self.mapping = MappingNetwork(settings, domains, settings.style_size)
        self.style_encoder = Trunk(
            settings, size, domains, settings.style_size, image_format.channels
        )

    def encode(self, images: Tensor) -> Tensor:
        return self.generator.encode(images)

    def latent_styles(self, latents: Tensor, domains: Tensor) -> Tensor:
        return self.mapping(latents, domains)

    def reference_styles(self, references: Tensor, domains: Tensor) -> Tensor:
        return self.style_encoder(references, domains)

    def decode(self, content: Tensor, style: Tensor) -> Tensor:
        return self.generator.decode(content, style)

    def tile_stages(self, style: Tensor) -> list[TileStage]:
        generator = self.generator
        styled = (partial(block, style=style) for block in generator.styled_blocks)
        blocks: list[Callable[[Tensor], Tensor]] = [*generator.blocks, *styled]
        first, *middle, last = blocks
        return [
            TileStage(lambda images: first(generator.from_image(images)), 6),
            *(TileStage(block, 4) for block in middle),
            TileStage(lambda x: generator.finish(last(x)), 2),
        ]


def _shortcut(inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else Conv(inputs, outputs, 1, bias=False)


def _perceptron(sizes: list[int]) -> nn.Sequential:
    pairs = [(nn.Linear(i, o), nn.ReLU()) for i, o in itertools.pairwise(sizes)]
    return nn.Sequential(*itertools.chain(*pairs))[:-1]


def of_domain(by_domain: Tensor, domains: Tensor) -> Tensor:
    """Picks each image's own domain from outputs laid out as (image, domain, number)."""
    return by_domain.gather(1, domains[:, None, None].expand(-1, 1, by_domain.shape[2]))[:, 0]


def _initialise(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, Conv | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
