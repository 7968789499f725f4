"""Scientific TIFFs: channels on separate pages, extra bands, and signed or fractional values."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import tifffile

from i2i.data.images.limits import (
    MOST_PIXELS,
    TooManyChannels,
    UnreadableImage,
    check_pixels,
    decoding,
)

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
GDAL_NODATA = 42113
ORIENTATION = 274
LEAST_OPAQUE_SHARE = 0.1
COLOUR_MODELS = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # Its complaints become our errors.


def is_tiff(data: bytes) -> bool:
    """Returns whether the bytes begin as a TIFF file does."""
    return data.startswith(SIGNATURES)


def wide_type(data: bytes) -> np.dtype | None:
    """Returns the type to read a TIFF of signed, fractional or 32-bit values as, or else None."""
    if not is_tiff(data):
        return None
    with _opened(data) as file:
        stored = file.pages.first.dtype
    if stored is None or (stored.kind in "ub" and stored.itemsize <= 2):
        return None
    return np.dtype(np.int16 if stored.kind == "i" and stored.itemsize <= 2 else np.float64)


def read_wide(data: bytes, dtype: np.dtype) -> np.ndarray:
    """Decodes a TIFF of signed, fractional or 32-bit values.

    Pixels that hold no value take the lowest value of the others.
    """
    with _opened(data) as file:
        pixels = _bands(file)[:, :, :3]
        no_value = file.pages.first.tags.valueof(GDAL_NODATA)
        missing = ~np.isfinite(pixels)
        if no_value is not None:
            missing |= pixels == pixels.dtype.type(float(no_value))
    pixels = pixels.astype(dtype)
    pixels[missing] = 0 if missing.all() else pixels[~missing].min()
    return pixels


def with_plain_channels(data: bytes, channels: Sequence[int] | None) -> bytes:
    """Rewrites a TIFF as plain grey or colour, unless it is that already.

    `channels` counts from 1, and picks the one or three to keep.
    """
    with _opened(data) as file:
        page, series = file.pages.first, file.series[0]
        lengths = dict(zip(series.axes, series.shape, strict=True))
        count = lengths.get("C", 1) * page.samplesperpixel
        is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB and count == page.samplesperpixel
        colours = 3 if is_rgb else 1
        if (
            page.photometric not in COLOUR_MODELS
            or count == 1
            or (is_rgb and count == 3 and not channels)
        ):
            return data
        pixels = _bands(file)
        has_alpha = count == colours + 1 and page.extrasamples and page.extrasamples[0]
        if not channels and has_alpha and _is_opacity(pixels[:, :, -1], page.extrasamples[0]):
            return data
        if not channels and not (count == 3 or (is_rgb and count == 4)):
            raise TooManyChannels(
                f"it has {count} channels. Name the one or three to use, as in --channels 1,2,3, "
                "or for training --layout.channels '[1, 2, 3]'"
            )
        if channels and max(channels) > count:
            raise UnreadableImage(f"it has no channel {max(channels)}, only {count}")
        kept = pixels[:, :, [number - 1 for number in channels or (1, 2, 3)]]
        tags = [page.tags[code] for code in (ORIENTATION, GDAL_NODATA) if code in page.tags]
        return _encoded(kept, [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags])


def encode_tiff(picture: np.ndarray) -> bytes:
    """Returns the picture as a TIFF. Fractional values are stored with 32 bits."""
    return _encoded(picture.astype(np.float32) if picture.dtype.kind == "f" else picture, [])


def _encoded(picture: np.ndarray, tags: list[tuple]) -> bytes:
    grey, file = picture.shape[2] == 1, io.BytesIO()
    tifffile.imwrite(
        file,
        picture[:, :, 0] if grey else picture,
        photometric="rgb" if picture.shape[2] >= 3 else "minisblack",
        planarconfig=None if grey else "contig",
        metadata=None,
        extratags=tags,
    )
    return file.getvalue()


def _is_opacity(band: np.ndarray, kind: int) -> bool:
    """Whether a band that is tagged as alpha is one. GDAL and tifffile tag infrared so too.

    Real opacity is the same everywhere, or else whole in a good part of what can be seen.
    """
    if band.dtype.kind != "u":
        return False
    if kind == tifffile.EXTRASAMPLE.ASSOCALPHA or band.min() == band.max():
        return True
    opaque = np.count_nonzero(band == np.iinfo(band.dtype).max)
    return bool(opaque >= LEAST_OPAQUE_SHARE * np.count_nonzero(band))


def _bands(file: tifffile.TiffFile) -> np.ndarray:
    """The first plane of a stack, as (height, width, band)."""
    page, series = file.pages.first, file.series[0]
    check_pixels(page.imagelength, page.imagewidth)
    part = series if "C" in series.axes else page
    if part.size > 4 * MOST_PIXELS:
        raise UnreadableImage(f"it is over the limit of {4 * MOST_PIXELS:,} values")
    whole, axes = part.asarray(), part.axes
    plane = whole[tuple(slice(None) if axis in "YXCS" else 0 for axis in axes)]
    kept = [axis for axis in axes if axis in "YXCS"]
    plane = np.moveaxis(plane, [kept.index("Y"), kept.index("X")], [0, 1])
    return plane.reshape(*plane.shape[:2], -1)


@contextmanager
def _opened(data: bytes) -> Iterator[tifffile.TiffFile]:
    with decoding(), tifffile.TiffFile(io.BytesIO(data)) as file:
        yield file
