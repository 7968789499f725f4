"""The one reader of image files."""

import io
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".avif", ".heic", ".gif", ".ppm"}
)
Filter = Literal["bilinear", "bicubic"]


class UnreadableImage(Exception):
    pass


class View(NamedTuple):
    """How a network is shown an image: resized to a square by one of Pillow's filters."""

    size: int
    filter: Filter

    def pixels(self, image: Image.Image) -> np.ndarray:
        resample = Image.Resampling[self.filter.upper()]
        return np.asarray(image.resize((self.size, self.size), resample))


def open_image(data: bytes) -> Image.Image:
    """The upright image, fully decoded, in the file's own mode."""
    try:
        image = Image.open(io.BytesIO(data))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a format that can be read") from None
    except Exception as error:  # Each of Pillow's decoders has its own ways to fail.
        raise UnreadableImage(str(error) or type(error).__name__) from error
    if image.mode in ("I", "F"):
        raise UnreadableImage("32-bit pixels have no set range: save them with 8 or 16 bits")
    return image


def decode(data: bytes) -> Image.Image:
    """The image in 8-bit RGB, with transparency laid over white."""
    image = open_image(data)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
