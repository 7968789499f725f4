"""The one reader of image files.

A picture is an upright array (height, width, 1 or 3 channels) in sRGB, with its transparency laid
over white. Its type is uint8, uint16, int16, or float64 for a file of fractional or 32-bit values.
"""

import functools
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from PIL import TiffImagePlugin as Tiff

from i2i.data.images.limits import MOST_PIXELS, UnreadableImage, check_pixels, decoding
from i2i.data.images.tiff import encode_tiff, read_wide, wide_type

EXTENSIONS = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .avif .heic .heif .hif .gif "  # noqa: SIM905
    ".ppm .pgm .pbm .pnm".split()
)
# Whatever a file is called, none of Pillow's other readers sees it. Some start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF", "GIF", "PPM")
WHITE_16 = 2**16 - 1
STRAY_SHARE = 1e-4  # Of the pixels at each end, such as a sensor's dead and hot ones.
PNG_DEPTH_BYTE = 24
BAND_ROWS = 256
GREY_MODES = ("1", "L", "LA", "La")
ICC_SPACES = {"RGB": "RGB ", "L": "GRAY", "CMYK": "CMYK"}


class Description(NamedTuple):
    """The size and kind of an image file."""

    width: int
    height: int
    mode: str
    """The file's own, as Pillow names it."""
    channels: int
    low: float | None = None
    high: float | None = None
    """The `value_range` of a picture of more than 8 bits."""
    sample_type: str | None = None
    """The type of such a picture's values."""


def value_range(picture: np.ndarray) -> tuple[float, float]:
    """Returns a picture's darkest and brightest values, ignoring a few stray pixels."""
    sample = picture.ravel()[:: 1 + 6 * (picture.size // 2**24)]
    low, high = np.quantile(sample, [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest").tolist()
    return low, high


def _described(picture: np.ndarray, mode: str) -> Description:
    height, width, channels = picture.shape
    return Description(width, height, mode, channels, *value_range(picture), picture.dtype.name)


def describe(data: bytes) -> Description:
    """Returns a file's size and kind. It refuses the files that `decode` would refuse."""
    if dtype := wide_type(data):
        return _described(read_wide(data, dtype), "F" if dtype.kind == "f" else "I")
    with opened(data) as image:
        mode = image.mode
        if is_deep(image, data):
            return _described(_deep_picture(image, data), mode)
        width, height = image.size
        # A JPEG is then decoded in grey, at an eighth of its size. That still reads all its data.
        image.draft("L", (1, 1))
        image.load()
        if orientation_of(image) > 4:
            width, height = height, width
        return Description(width, height, mode, 1 if mode in GREY_MODES else 3)


def decode(data: bytes) -> np.ndarray:
    """Decodes a file into a picture. Of several pages or frames, it takes the first."""
    if dtype := wide_type(data):
        return read_wide(data, dtype)
    with opened(data) as image:
        if is_deep(image, data):
            return _deep_picture(image, data)
        image.load()
        if image.format == "PNG" and image.mode == "L" and image.has_transparency_data:
            # Pillow widens 2- and 4-bit pixels to 8 bits, but not the one that is transparent.
            white = 2 ** data[PNG_DEPTH_BYTE] - 1
            image.info["transparency"] *= 255 // white if image.info["transparency"] <= white else 1
        return picture_of(image)


def picture_of(image: Image.Image) -> np.ndarray:
    """Converts a Pillow image into a picture."""
    if image.mode.startswith("I;16"):
        return upright(np.asarray(image).astype(np.uint16)[:, :, None], orientation_of(image))
    _check_mode(image)
    mode, alpha, orientation = (
        "L" if image.mode in GREY_MODES else "RGB",
        None,
        orientation_of(image),
    )
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        alpha = (image := image.convert(mode + "A")).getchannel("A")
    if image.mode not in (mode, "CMYK"):
        image = image.convert(mode)
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != mode:
        image = image.convert(mode)
    if alpha:
        image = Image.composite(image, Image.new(mode, image.size, "white"), alpha)
    return upright(np.atleast_3d(np.asarray(image)), orientation)


def over_white(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Takes away the last of 2 or 4 channels, which is the opacity."""
    if pixels.shape[2] % 2:
        return pixels
    white = np.iinfo(pixels.dtype).max
    picture = np.empty((*pixels.shape[:2], pixels.shape[2] - 1), pixels.dtype)
    for rows in bands(pixels):
        colour, alpha = pixels[rows, :, :-1], pixels[rows, :, -1:] / white
        mixed = colour * (1 if premultiplied else alpha) + white * (1 - alpha)
        picture[rows] = np.rint(mixed.clip(max=white))
    return picture


def bands(picture: np.ndarray) -> Iterator[slice]:
    """Yields a picture's rows in bands, for arithmetic whose wider numbers would not fit in memory
    at once.
    """
    return (slice(top, top + BAND_ROWS) for top in range(0, len(picture), BAND_ROWS))


def cut_half(data: bytes, half: int) -> bytes:
    """Returns the left (0) or right (1) half of a picture, as a file that loses nothing."""
    picture = decode(data)
    if not (width := picture.shape[1] // 2):
        raise UnreadableImage("too narrow to hold two pictures")
    encode = encode_png if picture.dtype.kind == "u" else encode_tiff
    return encode(picture[:, -width:] if half else picture[:, :width])


def encode_png(picture: np.ndarray) -> bytes:
    """Returns the picture as a PNG file of the same depth."""
    shape = picture.shape[:2] if picture.shape[2] == 1 else picture.shape
    return bytes(imagecodecs.png_encode(picture.ravel().reshape(shape), level=3))


def as_image(picture: np.ndarray) -> Image.Image:
    """Converts a picture into a Pillow image. It must not be 16-bit colour, which Pillow lacks."""
    return Image.fromarray(picture[:, :, 0] if picture.shape[2] == 1 else picture)


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Opens a file in Pillow and checks its size.

    Any failure while it is open is blamed on the file.
    """
    _set_up_readers()
    with decoding():
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            check_pixels(image.height, image.width)
            _check_mode(image)
            yield image
        except UnidentifiedImageError:
            raise UnreadableImage("not an image in a format that can be read") from None
        except Image.DecompressionBombError:
            raise UnreadableImage(f"it is over the limit of {MOST_PIXELS:,} pixels") from None


@functools.cache
def _set_up_readers() -> None:
    """Changes global settings, so it waits for the first file. `i2i.load` reads none."""
    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # libpng warns of interlaced files.
    Image.MAX_IMAGE_PIXELS = MOST_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # We refuse those.


def _check_mode(image: Image.Image) -> None:
    if image.mode in ("I", "F"):
        raise UnreadableImage("signed and 32-bit pixels are read only from TIFF files")


def is_deep(image: Image.Image, data: bytes) -> bool:
    """Returns whether a PNG or TIFF file has more than 8 bits for each value."""
    if isinstance(image, Tiff.TiffImageFile):
        return image.mode != "CMYK" and image.tag_v2.get(Tiff.BITSPERSAMPLE, (1,))[0] > 8
    return image.format == "PNG" and data[PNG_DEPTH_BYTE] == 16


def _deep_picture(image: Image.Image, data: bytes) -> np.ndarray:
    """Pillow would cut 16-bit colour to 8 bits."""
    tags: Any = getattr(image, "tag_v2", {})
    if image.format == "PNG":
        pixels = over_white(np.atleast_3d(imagecodecs.png_decode(data)))
    elif image.mode.startswith("I;16"):
        image.load()
        picture = picture_of(image)
        inverted = tags.get(Tiff.PHOTOMETRIC_INTERPRETATION) == 0  # As X-rays often are.
        return 2 ** tags[Tiff.BITSPERSAMPLE][0] - 1 - picture if inverted else picture
    else:
        pixels = imagecodecs.tiff_decode(data, index=0)
        if tags.get(Tiff.PLANAR_CONFIGURATION) == 2:
            pixels = np.moveaxis(pixels, 0, 2)
        pixels = over_white(pixels[:, :, : len(image.mode)], tags.get(Tiff.EXTRASAMPLES) == (1,))
    # Grey values of this depth are measurements, which a profile must not bend.
    if pixels.shape[2] == 3 and _to_srgb(profile := image.info.get("icc_profile", b""), "RGB"):
        both = np.ascontiguousarray(pixels), profile, imagecodecs.cms_profile("srgb")
        pixels = imagecodecs.cms_transform(*both, colorspace="rgb", outcolorspace="rgb")
    return upright(pixels, orientation_of(image))


@functools.lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to do. Viewers too pass over a damaged or misplaced profile."""
    with suppress(OSError, ImageCms.PyCMSError):
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        is_srgb = (own.profile.profile_description or "").startswith("sRGB")
        if own.profile.xcolor_space == ICC_SPACES[mode] and not is_srgb:
            # Without its cache of one pixel, threads can share a transform.
            srgb, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
            return ImageCms.buildTransform(own, srgb, mode, "RGB", flags=flags)
    return None


def orientation_of(image: Image.Image) -> int:
    """Returns an image's EXIF orientation, from 1 to 8."""
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation and orientation in range(1, 9) else 1


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns pixels the right way up.

    EXIF counts four mirrorings, and then the same four after a transposition.
    """
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down, across = [(1, 1), (1, -1), (-1, -1), (-1, 1)][(orientation - 1) % 4]
    return pixels[::down, ::across]
