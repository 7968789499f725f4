"""The compact generator: a small decoder that turns a frozen backbone's features into a change."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.methods.compact.layers import ACTIVATION_GAIN, SLOPE, ModulatedBlock, Modulation, conv
from i2i.methods.compact.settings import BACKBONE_STRIDE
from i2i.methods.translator import Content, TileStage, Translator
from i2i.nn.backbone import STAGE_CHANNELS, Backbone
from i2i.nn.norm import upcast
from i2i.nn.resample import nearest_up

NOISE_CHANNELS = 8
NOISE_STRIDE = 8
REACH = 384
"""No pixel further away than this changes an output pixel. The fixed noise repeats after it."""
TILE_SIDE = 3 * REACH  # A multiple of the noise's period, so every tile starts where it does.
MARGIN = BACKBONE_STRIDE
JOIN_GAIN = 0.7  # For each of two maps that are added.


class Encoded(NamedTuple):
    """Images with the backbone's four feature maps of them, named by their strides."""

    images: Tensor
    stride4: Tensor
    stride8: Tensor
    stride16: Tensor
    stride32: Tensor


class CompactGenerator(nn.Module):
    """Gives the change to add to an image. It starts near zero, so training starts from a copy.

    Layers are named by the strides of their maps. The weights are the same for grey and colour.
    """

    fixed_noise: Tensor

    def __init__(self, width: int, code_size: int) -> None:
        super().__init__()
        at16, at8, at4, at2 = 2 * width, 3 * width // 2, width, max(width // 2, 1)
        seen4, seen8, seen16, seen32 = STAGE_CHANNELS
        self.from32 = conv(seen32, at16, 1, gain=JOIN_GAIN)
        self.from16 = conv(seen16, at16, 1, gain=JOIN_GAIN)
        self.blocks16 = nn.ModuleList(ModulatedBlock(at16, code_size) for _ in range(2))
        self.up8 = conv(at16, at8, 1, gain=JOIN_GAIN)
        self.from8 = conv(seen8 + NOISE_CHANNELS, at8, 1, gain=JOIN_GAIN)
        self.blocks8 = nn.ModuleList(ModulatedBlock(at8, code_size) for _ in range(2))
        self.up4 = conv(at8, at4, 1, gain=JOIN_GAIN)
        self.from4 = conv(seen4, at4, 1, gain=0.5)
        self.pixels4 = conv(3 * 4**2, at4, 1, gain=1)
        self.block4 = ModulatedBlock(at4, code_size)
        self.up2 = conv(at4, 4 * at2, 1)
        self.pixels2 = conv(3, at2, 4, stride=2)
        self.conv2 = conv(at2, at2, 3, gain=ACTIVATION_GAIN)
        self.modulation2 = Modulation(at2, code_size)
        self.to_change = conv(at2, 4 * (1 + 3), 3, gain=0.02)  # A gain and a colour for each pixel.
        period = REACH // NOISE_STRIDE
        noise = np.random.RandomState(0).standard_normal((1, NOISE_CHANNELS, period, period))
        self.register_buffer("fixed_noise", torch.tensor(noise, dtype=torch.float32))

    def forward(
        self, seen: Encoded, code: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the change, and two hidden maps.

        Without `noise`, the result is always the same.
        """
        colour = seen.images.expand(-1, 3, -1, -1)
        noise = self._repeated_noise(seen.stride8) if noise is None else noise
        h16 = nearest_up(self.from32(seen.stride32)) + self.from16(seen.stride16)
        for block in self.blocks16:
            h16 = block(h16, code)
        h8 = self.from8(torch.cat([seen.stride8, noise.to(seen.stride8.dtype)], dim=1))
        h8 = h8 + nearest_up(self.up8(h16))
        for block in self.blocks8:
            h8 = block(h8, code)
        h4 = self.from4(seen.stride4) + self.pixels4(F.pixel_unshuffle(colour, 4))
        h4 = self.block4(h4 + nearest_up(self.up4(h8)), code)
        h2 = F.leaky_relu(F.pixel_shuffle(self.up2(h4), 2) + self.pixels2(colour), SLOPE)
        h2 = self.modulation2(self.conv2(h2), code)
        gain, offset = upcast(F.pixel_shuffle(self.to_change(h2), 2)).split([1, 3], dim=1)
        if seen.images.shape[1] == 1:
            offset = offset.mean(dim=1, keepdim=True)
        return torch.addcmul(offset, seen.images, gain), [h8, h4]

    def _repeated_noise(self, like: Tensor) -> Tensor:
        noise = self.fixed_noise
        for axis in (2, 3):
            places = torch.arange(like.shape[axis], device=like.device) % noise.shape[axis]
            noise = noise.index_select(axis, places)
        return noise.expand(like.shape[0], -1, -1, -1).contiguous(memory_format=torch.channels_last)


class CompactTranslator(Translator):
    """The backbone and the generator, which every compact model has."""

    code_size: ClassVar[int]
    """The length of the vector that steers the generator."""
    side_multiple = BACKBONE_STRIDE
    least_multiples = 1

    def __init__(
        self, settings: Any, size: int, domains: int, image_format: ImageFormat = COLOUR_8_BIT
    ) -> None:
        super().__init__(settings, size, domains, image_format)
        self.backbone = Backbone()
        self.generator = CompactGenerator(settings.compact_width, self.code_size)

    def features(self, images: Tensor) -> Encoded:
        """Returns the images as they are, with the backbone's maps of them."""
        return Encoded(images, *self.backbone(images))

    def encode(self, images: Tensor) -> Encoded:
        """Returns the features of the images with a mirrored margin, which `decode` cuts off.

        A generator can tell where its input ends, and tends to learn marks that it paints there.
        """
        for _ in range(2):  # In halves, since a mirrored margin must be narrower than the image.
            images = F.pad(images, [MARGIN // 2] * 4, mode="reflect")
        return self.features(images)

    @abstractmethod
    def change(
        self, seen: Encoded, style: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns what a translation in this style adds to the images, and the generator's hidden
        maps.
        """

    def decode(self, content: Content, style: Tensor) -> Tensor:
        seen = Encoded(*content)
        return (seen.images + self.change(seen, style)[0])[:, :, MARGIN:-MARGIN, MARGIN:-MARGIN]

    def tile_stages(self, style: Tensor) -> list[TileStage]:
        return [TileStage(lambda x: self.decode(self.encode(x), style), REACH, TILE_SIDE)]
