"""CUT's generator, and the heads that project its encoder's features for the PatchNCE loss."""

import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.methods.cut.settings import CutSettings
from i2i.methods.resnet_gan import ResnetBlock, initialise_small
from i2i.methods.translator import TileStage, Translator
from i2i.nn.conv import Conv
from i2i.nn.norm import instance_norm, upcast
from i2i.nn.resample import bilinear_up, blur_down

BLOCKS = 9
ENCODER_BLOCKS = 5
PADDING = 3
NORM_GUARD = 1e-7


class CutGenerator(nn.Module):
    """A ResNet generator. Its encoder ends after the fifth of its nine residual blocks."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.from_image = Conv(channels, width, 7, PADDING, reflect=True, bias=False)
        # A norm cancels these biases in the output, but the loss reads the maps before the norm.
        self.down = nn.ModuleList(Conv(n * width, 2 * n * width, 3, 1) for n in (1, 2))
        self.blocks = nn.ModuleList(ResnetBlock(4 * width) for _ in range(BLOCKS))
        self.up = nn.ModuleList(Conv(2 * n * width, n * width, 3, 1, bias=False) for n in (2, 1))
        self.to_image = Conv(width, channels, 7, PADDING, reflect=True)
        initialise_small(self)

    def shrink(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns the map at a quarter of the size, and the two convolutions' maps before it."""
        x, maps = F.relu(instance_norm(self.from_image(images))), []
        for conv in self.down:
            maps.append(conv(x))
            x = blur_down(F.relu(instance_norm(maps[-1])))
        return x, maps

    def features(self, images: Tensor) -> list[Tensor]:
        """Returns the five maps that the loss compares, from the pixels to the encoder's end."""
        x, maps = self.shrink(images)
        for number, block in enumerate(self.blocks[:ENCODER_BLOCKS], start=1):
            x = block(x)
            if number in (1, ENCODER_BLOCKS):
                maps.append(x)
        return [F.pad(images, [PADDING] * 4, mode="reflect"), *maps]

    def decode(self, x: Tensor) -> Tensor:
        """Turns the encoder's last map into images."""
        for block in self.blocks[ENCODER_BLOCKS:]:
            x = block(x)
        return self.grow(x)

    def grow(self, x: Tensor) -> Tensor:
        """Turns the last block's map into images of four times its side."""
        for conv in self.up:
            x = F.relu(instance_norm(conv(bilinear_up(x))))
        return upcast(self.to_image(x)).tanh()


def map_sides(size: int) -> list[int]:
    """Returns the side of each of the generator's five feature maps."""
    return [size + 2 * PADDING, size, size // 2, size // 4, size // 4]


class PatchHeads(nn.Module):
    """The paper's H: for each feature map, two layers that embed the features at one place."""

    def __init__(self, width: int, channels: int, outputs: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Linear(outputs, outputs))
            for inputs in (channels, 2 * width, 4 * width, 4 * width, 4 * width)
        )
        initialise_small(self)

    def forward(self, maps: list[Tensor], places: list[Tensor]) -> list[Tensor]:
        """Returns, for each map, embeddings of unit length laid out as (image, place, number)."""
        embeddings = []
        for head, x, own in zip(self.heads, maps, places, strict=True):
            rows = x.permute(0, 2, 3, 1).flatten(1, 2)
            projected = head(upcast(rows.gather(1, own[:, :, None].expand(-1, -1, x.shape[1]))))
            embeddings.append(projected / (projected.norm(dim=2, keepdim=True) + NORM_GUARD))
        return embeddings


class CutTranslator(Translator):
    """CUT's published network. It has no conditioning, so each input has one output."""

    side_multiple = 4

    def __init__(
        self,
        settings: CutSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        super().__init__(settings, size, domains, image_format)
        self.generator = CutGenerator(settings.width, image_format.channels)

    def encode(self, images: Tensor) -> Tensor:
        return self.generator.features(images)[-1]

    def decode(self, content: Tensor, style: Tensor) -> Tensor:
        return self.generator.decode(content)

    def tile_stages(self, style: Tensor) -> list[TileStage]:
        generator = self.generator
        return [
            TileStage(lambda images: generator.shrink(images)[0], 12),
            *(TileStage(block, 2) for block in generator.blocks),
            TileStage(generator.grow, 4),
        ]
