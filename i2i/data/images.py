"""The one reader of image files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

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


class Description(NamedTuple):
    """Of the upright image, in the file's own mode."""

    width: int
    height: int
    mode: str


def describe(data: bytes) -> Description:
    """Refuses what `decode` would."""
    with _opened(data) as image:
        (width, height), mode = image.size, image.mode
        # A JPEG is then decoded in grey, at an eighth of its size. That still reads all its data.
        image.draft("L", (1, 1))
        image.load()
        # From 5 up, the orientations are quarter turns.
        if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
    return Description(width, height, mode)


def decode(data: bytes) -> Image.Image:
    """The upright image in 8-bit RGB, with transparency laid over white."""
    with _opened(data) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def cut_half(data: bytes, half: int) -> bytes:
    """The left (0) or right (1) half of a picture, as a file that loses nothing."""
    image = decode(data)
    if image.width < 2:
        raise UnreadableImage("too narrow to hold two pictures")
    left = half * (image.width - image.width // 2)
    return encode_png(image.crop((left, 0, left + image.width // 2, image.height)))


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        image = Image.open(io.BytesIO(data))
        yield image
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a format that can be read") from None
    except Exception as error:  # Each of Pillow's decoders has its own ways to fail.
        raise UnreadableImage(str(error) or type(error).__name__) from error
    if image.mode in ("I", "F"):
        raise UnreadableImage("32-bit pixels have no set range: save them with 8 or 16 bits")
