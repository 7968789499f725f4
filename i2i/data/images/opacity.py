"""Carries an image's transparency past a network, which sees the image laid over white."""

import imagecodecs
import numpy as np
from PIL import Image

from i2i.data.images.codec import is_deep, opened, orientation_of, upright
from i2i.data.images.tiff import wide_type


def opacity_of_file(data: bytes) -> np.ndarray | None:
    """Returns a file's opacity from 0 to 1, as (height, width, 1), or None if it is opaque
    everywhere.
    """
    if wide_type(data):
        return None
    with opened(data) as image:
        if not image.has_transparency_data:
            return None
        if image.format == "PNG" and is_deep(image, data):
            last = imagecodecs.png_decode(data)[:, :, -1:]
            opacity: np.ndarray | None = upright(as_shares(last), orientation_of(image))
        else:
            image.load()
            opacity = opacity_of_image(image)
    return opacity if opacity is not None and opacity.min() < 1 else None


def opacity_of_image(image: Image.Image) -> np.ndarray | None:
    """Returns a Pillow image's opacity, or None if its mode has no transparency."""
    if not image.has_transparency_data or image.mode.startswith("I;16"):
        return None
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))[:, :, None]
    return upright(as_shares(alpha), orientation_of(image))


def as_shares(alpha: np.ndarray) -> np.ndarray:
    """Converts an alpha channel of whole numbers into opacity from 0 to 1."""
    return alpha.astype(np.float32) / np.iinfo(alpha.dtype).max


def with_opacity(picture: np.ndarray, opacity: np.ndarray | None) -> np.ndarray:
    """Returns the picture with an alpha channel, and without the white that it was laid over."""
    if opacity is None or picture.dtype.kind != "u":
        return picture
    white = np.iinfo(picture.dtype).max
    colour = white - (white - picture) / np.maximum(opacity, 1 / white)
    both = np.concatenate([colour.clip(0, white), white * opacity], axis=-1)
    return np.rint(both).astype(picture.dtype)
