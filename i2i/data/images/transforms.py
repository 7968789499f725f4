"""How a picture is shown to a network, and how the network's answer becomes a picture again.

Networks are shown *levels* from 0 to 255: uint8, or float32 where 8 bits would lose something.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from i2i.data.images.codec import WHITE_16, as_image, bands, value_range
from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat, Window, nonempty

Filter = Literal["bilinear", "bicubic"]
Place = tuple[float, float]
"""Where a square lies in a picture: from 0 to 1, down and across."""
CENTRE = (0.5, 0.5)
FULL_WINDOW = (0, WHITE_16)
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
LONGEST_RATIO = 16  # Beyond it, training keeps the middle. A sliver would be enlarged without end.


class View(NamedTuple):
    """How a network sees pictures: at which size, through which filter, and in which format."""

    size: int
    filter: Filter
    image_format: ImageFormat = COLOUR_8_BIT

    @property
    def dtype(self) -> np.dtype:
        """The type of the levels."""
        return np.dtype(np.float32 if self.image_format.is_16_bit else np.uint8)

    def scaled(self, height: int, width: int) -> tuple[int, int]:
        """Returns the shape at which the network sees a whole picture."""
        if self.image_format.fit == "square":
            return self.size, self.size
        factor = self.size / min(height, width) if self.image_format.fit == "short_side" else 1
        return round(height * factor), round(width * factor)

    def stored_shape(self, height: int, width: int) -> tuple[int, int]:
        """Returns the shape of what `stored` gives for a picture of this shape."""
        height, width = self.scaled(*self._kept(height, width))
        return max(height, self.size), max(width, self.size)

    def stored(self, picture: np.ndarray, window: Window | None = None) -> np.ndarray:
        """Returns the picture's scaled levels, from which training cuts its squares."""
        picture = cut(picture, self._kept(*picture.shape[:2]))
        scaled = resized(picture, self.scaled(*picture.shape[:2]), self.filter)
        shown = levels(scaled, self.image_format.channels, window)
        if not self.image_format.is_16_bit and shown.dtype != np.uint8:
            shown = np.rint(shown)
        below, right = (max(self.size - side, 0) for side in shown.shape[:2])
        if below or right:
            shown = np.pad(shown, ((0, below), (0, right), (0, 0)), mode="symmetric")
        return np.ascontiguousarray(shown, self.dtype)

    def pixels(self, picture: np.ndarray, window: Window | None = None) -> np.ndarray:
        """Returns the middle square of what `stored` gives."""
        return cut(self.stored(picture, window), (self.size, self.size))

    def _kept(self, height: int, width: int) -> tuple[int, int]:
        if self.image_format.fit != "short_side":
            return height, width
        return min(height, LONGEST_RATIO * width), min(width, LONGEST_RATIO * height)


def corner(whole: Sequence[int], part: Sequence[int], place: Place) -> tuple[int, int]:
    """Returns the top row and the left column of a part at this place in the whole."""
    top, left = (int(share * (w - p + 1)) for share, w, p in zip(place, whole, part, strict=False))
    return top, left


def cut(pixels: np.ndarray, shape: tuple[int, int], place: Place = CENTRE) -> np.ndarray:
    """Returns the part of this shape at this place."""
    top, left = corner(pixels.shape, shape, place)
    return pixels[top : top + shape[0], left : left + shape[1]]


def resized(pixels: np.ndarray, shape: tuple[int, int], by: Filter) -> np.ndarray:
    """Resizes a picture with Pillow, and keeps its type."""
    if pixels.shape[:2] == shape:
        return pixels
    size, resample = shape[::-1], Image.Resampling[by.upper()]
    if pixels.dtype == np.uint8:
        return np.atleast_3d(np.asarray(as_image(pixels).resize(size, resample)))
    result = np.empty((*shape, pixels.shape[2]), pixels.dtype)
    for channel in range(pixels.shape[2]):
        plane = Image.fromarray(pixels[:, :, channel].astype(np.float32)).resize(size, resample)
        values = np.asarray(plane)
        for rows in bands(values):
            result[rows, :, channel] = _fitting(values[rows], pixels.dtype)
    return result


def needs_window(dtype: np.dtype) -> bool:
    """Returns whether pictures of this type hold measured values, and not levels."""
    return dtype not in (np.uint8, np.float32)


def own_window(picture: np.ndarray) -> Window | None:
    """Returns the range of a signed or fractional picture's values, since its type has no usual
    range.
    """
    if needs_window(picture.dtype) and picture.dtype != np.uint16:
        return nonempty(*value_range(picture))
    return None


def _fitting(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values, rounded and limited as a picture of this type needs."""
    if dtype.kind == "f":
        return values if needs_window(dtype) else values.clip(0, 255)
    return np.rint(values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max))


def levels(picture: np.ndarray, channels: int, window: Window | None) -> np.ndarray:
    """Returns the picture's levels.

    One of uint8 or float32 is levels already, and takes no window.
    """
    if needs_window(picture.dtype):
        low, high = window or own_window(picture) or FULL_WINDOW
        picture = ((picture.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255)
    return with_channels(picture, channels)


def with_channels(shown: np.ndarray, channels: int) -> np.ndarray:
    """Converts levels from grey to colour or back."""
    if shown.shape[-1] == channels:
        return shown
    return shown.repeat(3, axis=-1) if channels == 3 else shown @ LUMA


def from_levels(shown: np.ndarray, dtype: np.dtype, window: Window | None) -> np.ndarray:
    """Converts levels into a picture of this type, within a window if the type needs one."""
    shown = shown.clip(0, 255)
    if dtype == np.uint8:
        return np.rint(shown, out=shown).astype(dtype)
    if needs_window(dtype):
        low, high = window or FULL_WINDOW
        shown = low + shown * ((high - low) / 255)
    return _fitting(shown, dtype).astype(dtype)
