"""One encoder, one decoder for every point θ of the path between two domains, and a PatchGAN."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.tones import USUAL, Look
from i2i.data.views import View
from i2i.methods.base import Guide, Section, Translator
from i2i.methods.santa.settings import SantaSettings
from i2i.nn.conv import Conv
from i2i.nn.norm import AdaIN, instance_norm, widen
from i2i.nn.resample import bilinear_up, blur_down


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = Conv(channels, channels, 3, 1, reflect=True, bias=False)
        self.conv2 = Conv(channels, channels, 3, 1, reflect=True, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + instance_norm(self.conv2(F.relu(instance_norm(self.conv1(x)))))


class StyledBlock(nn.Module):
    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.conv1 = Conv(channels, channels, 3, 1, reflect=True, bias=False)
        self.norm1 = AdaIN(channels, code_size)
        self.conv2 = Conv(channels, channels, 3, 1, reflect=True, bias=False)
        self.norm2 = AdaIN(channels, code_size)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        return x + self.norm2(self.conv2(F.relu(self.norm1(self.conv1(x), code))), code)


class Generator(nn.Module):
    def __init__(self, width: int, channels: int, code_size: int) -> None:
        super().__init__()
        self.from_image = Conv(channels, width, 7, 3, reflect=True, bias=False)
        self.down = nn.ModuleList(Conv(n * width, 2 * n * width, 3, 1, bias=False) for n in (1, 2))
        self.blocks = nn.Sequential(*(Block(4 * width) for _ in range(4)))
        self.codes = nn.Parameter(torch.zeros(2, code_size))
        self.styled_blocks = nn.ModuleList(StyledBlock(4 * width, code_size) for _ in range(5))
        self.up = nn.ModuleList(Conv(2 * n * width, n * width, 3, 1, bias=False) for n in (2, 1))
        self.up_norms = nn.ModuleList(AdaIN(n * width, code_size) for n in (2, 1))
        self.to_image = Conv(width, channels, 7, 3, reflect=True)
        _initialise(self)

    def encode(self, images: Tensor) -> Tensor:
        return self.blocks(self.shrink(images))

    def shrink(self, images: Tensor) -> Tensor:
        x = F.relu(instance_norm(self.from_image(images)))
        for conv in self.down:
            x = blur_down(F.relu(instance_norm(conv(x))))
        return x

    def code(self, theta: Tensor) -> Tensor:
        return self.codes[0] + theta[:, None] * (self.codes[1] - self.codes[0])

    def decode(self, x: Tensor, theta: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The images at θ, and the five feature maps in which the path's length is taken."""
        code, features = self.code(theta), []
        for number, block in enumerate(self.styled_blocks, start=1):
            x = block(x, code)
            if number in (1, 4):
                features.append(x)
        images, larger = self.grow(x, code)
        return images, features + larger

    def grow(self, x: Tensor, code: Tensor) -> tuple[Tensor, list[Tensor]]:
        features = []
        for conv, norm in zip(self.up, self.up_norms, strict=True):
            features.append(conv(bilinear_up(x)))
            x = F.relu(norm(features[-1], code))
        features.append(self.to_image(x))
        return widen(features[-1]).tanh(), features


class Critic(nn.Module):
    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.from_image = Conv(channels, width, 4, 1)
        self.convs = nn.ModuleList(
            Conv(n * width, 2 * n * width, 4, 1, bias=False) for n in (1, 2, 4)
        )
        self.to_score = Conv(8 * width, 1, 4, 1)
        _initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        x = F.leaky_relu(self.from_image(images), 0.2)
        for conv in self.convs:
            x = F.leaky_relu(instance_norm(conv(blur_down(x))), 0.2)
        return widen(self.to_score(x))


class SantaTranslator(Translator):
    def __init__(
        self, settings: SantaSettings, size: int, domains: int, look: Look = USUAL
    ) -> None:
        super().__init__(settings, size, domains, look)
        self.view = View(size, "bicubic", look)
        self.side_multiple = 4
        self.pairs = [(0, 1)]
        self.generator = Generator(settings.width, look.channels, settings.code_size)

    def encode(self, images: Tensor) -> Tensor:
        return self.generator.encode(images)

    def style(self, guide: Guide) -> Tensor:
        return self.generator.codes.new_full((1,), guide.theta)

    def decode(self, content: Tensor, style: Tensor) -> Tensor:
        return self.generator.decode(content, style)[0]

    def sections(self, style: Tensor) -> list[Section]:
        generator, code = self.generator, self.generator.code(style)
        return [
            Section(generator.shrink, 12),
            *(Section(block, 2) for block in generator.blocks),
            *(Section(partial(block, code=code), 2) for block in generator.styled_blocks),
            Section(lambda x: generator.grow(x, code)[0], 4),
        ]


def _initialise(network: nn.Module) -> None:
    for parameter in network.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_normal_(parameter, gain=0.02)
        else:
            nn.init.zeros_(parameter)
