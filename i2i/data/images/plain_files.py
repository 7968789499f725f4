"""Rewrites unusual image files as plain ones, before they are stored or decoded."""

import re
from collections.abc import Sequence

import numpy as np

from i2i.data.images.codec import decode, encode_png, opened
from i2i.data.images.limits import UnreadableImage, check_pixels, decoding
from i2i.data.images.tiff import is_tiff, with_plain_channels

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
GAP = rb"(?:\s|#[^\n]*\n)+"
NETPBM_HEADER = re.compile(rb"P([56])" + (GAP + rb"(\d{1,9})") * 3 + rb"\s")


def as_plain(data: bytes, channels: Sequence[int] | None = None) -> bytes:
    """Returns the file in a form that `decode` reads rightly. Most files are returned as they are.

    `channels` picks among the channels of a TIFF.
    """
    if is_tiff(data):
        return with_plain_channels(data, channels)
    if data.startswith(JPEG_START) and JPEG_END not in data[-64:]:
        return _with_end_marker(data)
    if (header := NETPBM_HEADER.match(data[:4096])) and int(header[4]) > 255:
        return _deep_netpbm(data, header)
    return data


def _with_end_marker(data: bytes) -> bytes:
    """Completes a JPEG that lacks its end marker and no pixel."""
    if data.rfind(JPEG_END) > data.rfind(b"\xff\xda"):  # It ends, and has other data after that.
        return data
    with opened(data) as image:
        if image.info.get("progressive"):  # Nothing tells whether a later pass is missing.
            return data
    try:
        # If all pixels are there, what follows them is never read.
        one, other = (decode(data + filler * 16 + JPEG_END) for filler in (b"\x00", b"\xa5"))
    except UnreadableImage:
        return data
    return data + JPEG_END if np.array_equal(one, other) else data


def _deep_netpbm(data: bytes, header: re.Match[bytes]) -> bytes:
    """A 16-bit PGM or PPM as a PNG. Pillow would rescale the one, and cut the other to 8 bits."""
    shape = int(header[3]), int(header[2]), 1 if header[1] == b"5" else 3
    check_pixels(*shape[:2])
    with decoding():
        values = np.frombuffer(data, ">u2", int(np.prod(shape)), header.end())
        return encode_png(values.reshape(shape).astype(np.uint16))
