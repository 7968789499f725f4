"""The formats that translations are written in."""

import io
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Literal

import numpy as np
from isal import isal_zlib
from PIL import Image

from i2i.data.images.codec import as_image, opened
from i2i.data.images.formats import DomainFormat, Window
from i2i.data.images.limits import UnreadableImage
from i2i.data.images.opacity import with_opacity
from i2i.data.images.tiff import encode_tiff, wide_type
from i2i.data.images.transforms import levels, needs_window
from i2i.data.ingest.layout import HIDDEN
from i2i.data.loading.folders import READ_ERRORS, read_file
from i2i.storage.location import Location

FormatChoice = Literal["same", "png", "jpg", "webp", "tiff"]
STILL_FORMATS = {".png": "PNG", ".webp": "WEBP", ".bmp": "BMP", ".gif": "GIF"}
STILL_FORMATS |= dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG")
STILL_FORMATS |= dict.fromkeys((".tif", ".tiff"), "TIFF")
"""Pillow's name for the format of each extension that can be written."""
VIDEO_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".avi": "avi"}
VIDEO_FORMATS |= {".mkv": "matroska", ".webm": "webm"}
"""FFmpeg's name for the container of each extension."""
LONGEST_SIDES = {"JPEG": 65_500, "WEBP": 16_383, "GIF": 65_535}
WITH_OPACITY = ("PNG", "TIFF", "WEBP")
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # By the number of channels.
PNG_FILTER_UP = 2
CLEAR = 0.5  # A GIF's pixel is either opaque or clear.


def extension(name: str) -> str:
    """Returns a file name's extension in small letters, with its dot."""
    return PurePosixPath(name).suffix.lower()


def is_video(path: str) -> bool:
    """Returns whether a path has a video's extension and is not hidden."""
    return extension(path) in VIDEO_FORMATS and not HIDDEN.search(path)


def is_animated_gif(data: bytes) -> bool:
    """Returns whether a file is a GIF with several frames."""
    if not data.startswith(b"GIF"):
        return False
    with opened(data) as image:
        return getattr(image, "is_animated", False)


def ending_for(file: Location, choice: FormatChoice | None, target: DomainFormat) -> str:
    """Returns the extension of a file's output.

    Videos and animations keep their format. Only TIFF holds signed and fractional values, and only
    it and PNG hold 16 bits.
    """
    own, kind = PurePosixPath(file.name).suffix, STILL_FORMATS.get(extension(file.name))
    is_wide = bool(target.window) and target.sample_type != "uint16"
    with suppress(*READ_ERRORS):  # The translation reports it.
        if is_video(file.name) or (kind == "GIF" and is_animated_gif(read_file(file))):
            return own
        is_wide |= kind == "TIFF" and not target.window and bool(wide_type(read_file(file)))
    if choice in ("jpg", "webp", "tiff"):
        return f".{choice}"
    if choice == "same" and (kind == "TIFF" or (kind and not target.window)):
        return own
    if is_wide:
        return ".tif"
    return own if choice == "same" and kind == "PNG" else ".png"


def check_fits(name: str, height: int, width: int) -> None:
    """Refuses a shape that the format of this output file cannot hold."""
    kind = STILL_FORMATS[extension(name)]
    if max(height, width) > LONGEST_SIDES.get(kind, height + width):
        raise UnreadableImage(
            f"a {kind} file's sides are at most {LONGEST_SIDES[kind]:,} pixels. Use --format png"
        )


def encode_still(
    name: str,
    picture: np.ndarray,
    window: Window | None,
    opacity: np.ndarray | None,
    exif: bytes | None,
    quality: int,
) -> bytes:
    """Returns the picture in the format of this file name, with as much as that format holds."""
    kind = STILL_FORMATS[extension(name)]
    if kind != "TIFF" and (kind != "PNG" or picture.dtype.kind != "u"):
        picture = in_8_bits(picture, window)
    picture = with_opacity(picture, opacity if kind in WITH_OPACITY else None)
    if kind == "PNG":
        return _quick_png(picture, exif)
    if picture.dtype != np.uint8 or (kind == "TIFF" and not exif):
        return encode_tiff(picture)
    lossy = {"quality": quality} if kind in ("JPEG", "WEBP") else {}
    as_image(picture).save(file := io.BytesIO(), kind, exif=exif or b"", **lossy)
    return file.getvalue()


def encode_gif(
    frames: Sequence[np.ndarray],
    milliseconds: Sequence[int],
    loop: int | None,
    opacities: Sequence[np.ndarray | None] = (),
) -> bytes:
    """Returns 8-bit frames as a GIF that is played again `loop` times, or with 0 for ever."""
    images = [as_image(frame) for frame in frames]
    has_holes = any(each is not None and each.min() < CLEAR for each in opacities)
    for image, opacity in zip(images, opacities if has_holes else (), strict=False):
        if opacity is not None:
            image.putalpha(Image.fromarray(np.uint8(255) * (opacity[:, :, 0] >= CLEAR)))
    # Where a frame has holes, the one before must be cleared away.
    options = {"duration": list(milliseconds), "disposal": 2 if has_holes else 0}
    options |= {} if loop is None else {"loop": loop}
    images[0].save(file := io.BytesIO(), "GIF", save_all=True, append_images=images[1:], **options)
    return file.getvalue()


def in_8_bits(picture: np.ndarray, window: Window | None) -> np.ndarray:
    """Returns the picture with 8 bits. One with more is shown in its window."""
    if not needs_window(picture.dtype):
        return picture
    return np.rint(levels(picture, picture.shape[2], window)).astype(np.uint8)


def png_chunk(kind: bytes, content: bytes) -> bytes:
    """Returns a chunk of a PNG file."""
    checksum = zlib.crc32(content, zlib.crc32(kind))
    return b"".join([len(content).to_bytes(4), kind, content, checksum.to_bytes(4)])


def _quick_png(picture: np.ndarray, exif: bytes | None) -> bytes:
    """A PNG file through ISA-L. With libpng, writing takes most of a large photo's time."""
    height, width, channels = picture.shape
    big_endian = np.ascontiguousarray(picture, picture.dtype.newbyteorder(">"))
    rows = big_endian.reshape(height, -1).view(np.uint8)
    lines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = PNG_FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    header = struct.pack(
        ">IIBBxxx", width, height, 8 * picture.itemsize, PNG_COLOUR_TYPES[channels]
    )
    chunks = {b"IHDR": header} | ({b"eXIf": exif.removeprefix(b"Exif\0\0")} if exif else {})
    chunks |= {b"IDAT": isal_zlib.compress(lines.data, 1), b"IEND": b""}
    return b"".join([PNG_SIGNATURE, *map(png_chunk, chunks, chunks.values())])
