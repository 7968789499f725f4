"""One encoder, one decoder for every point θ of the path between two domains, and a PatchGAN."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.methods.resnet_gan import ResnetBlock, initialise_small
from i2i.methods.santa.settings import SantaSettings
from i2i.methods.translator import PathTranslator, TileStage
from i2i.nn.conv import Conv
from i2i.nn.norm import AdaIN, instance_norm, upcast
from i2i.nn.resample import bilinear_up, blur_down


class AdaInResnetBlock(nn.Module):
    """A residual block whose norms a domain's code steers."""

    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.conv1 = Conv(channels, channels, 3, 1, reflect=True, bias=False)
        self.norm1 = AdaIN(channels, code_size)
        self.conv2 = Conv(channels, channels, 3, 1, reflect=True, bias=False)
        self.norm2 = AdaIN(channels, code_size)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        return x + self.norm2(self.conv2(F.relu(self.norm1(self.conv1(x), code))), code)


class SantaGenerator(nn.Module):
    """An encoder, and a decoder for every θ."""

    def __init__(self, width: int, channels: int, code_size: int) -> None:
        super().__init__()
        self.from_image = Conv(channels, width, 7, 3, reflect=True, bias=False)
        self.down = nn.ModuleList(Conv(n * width, 2 * n * width, 3, 1, bias=False) for n in (1, 2))
        self.blocks = nn.Sequential(*(ResnetBlock(4 * width) for _ in range(4)))
        self.codes = nn.Parameter(torch.zeros(2, code_size))
        self.styled_blocks = nn.ModuleList(AdaInResnetBlock(4 * width, code_size) for _ in range(5))
        self.up = nn.ModuleList(Conv(2 * n * width, n * width, 3, 1, bias=False) for n in (2, 1))
        self.up_norms = nn.ModuleList(AdaIN(n * width, code_size) for n in (2, 1))
        self.to_image = Conv(width, channels, 7, 3, reflect=True)
        initialise_small(self)

    def encode(self, images: Tensor) -> Tensor:
        """Returns the mean of the images' latent code."""
        return self.blocks(self.shrink(images))

    def shrink(self, images: Tensor) -> Tensor:
        """Runs the layers before the residual blocks, which leave a quarter of the size."""
        x = F.relu(instance_norm(self.from_image(images)))
        for conv in self.down:
            x = blur_down(F.relu(instance_norm(conv(x))))
        return x

    def code(self, theta: Tensor) -> Tensor:
        """Returns the code at θ on the line between the two domains' codes."""
        return self.codes[0] + theta[:, None] * (self.codes[1] - self.codes[0])

    def decode(self, x: Tensor, theta: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns the images at θ, and the five maps in which the path's length is taken."""
        code, features = self.code(theta), []
        for number, block in enumerate(self.styled_blocks, start=1):
            x = block(x, code)
            if number in (1, 4):
                features.append(x)
        images, larger = self.grow(x, code)
        return images, features + larger

    def grow(self, x: Tensor, code: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Runs the layers after the residual blocks, and returns the images and three maps."""
        features = []
        for conv, norm in zip(self.up, self.up_norms, strict=True):
            features.append(conv(bilinear_up(x)))
            x = F.relu(norm(features[-1], code))
        features.append(self.to_image(x))
        return upcast(features[-1]).tanh(), features


class SantaTranslator(PathTranslator):
    """The published network of SANTA's paper."""

    def __init__(
        self,
        settings: SantaSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        super().__init__(settings, size, domains, image_format)
        self.side_multiple = 4
        self.generator = SantaGenerator(settings.width, image_format.channels, settings.code_size)

    def encode(self, images: Tensor) -> Tensor:
        return self.generator.encode(images)

    def decode(self, content: Tensor, style: Tensor) -> Tensor:
        return self.generator.decode(content, style)[0]

    def tile_stages(self, style: Tensor) -> list[TileStage]:
        generator, code = self.generator, self.generator.code(style)
        return [
            TileStage(generator.shrink, 12),
            *(TileStage(block, 2) for block in generator.blocks),
            *(TileStage(partial(block, code=code), 2) for block in generator.styled_blocks),
            TileStage(lambda x: generator.grow(x, code)[0], 4),
        ]
