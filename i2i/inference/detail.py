"""Applies a change that was computed on a small copy of a picture to the picture itself.

Around each place, the small output is written as gain × input + offset. The gain is 1 where the
network changed nothing, follows the contrast where it only recoloured, and is 0 where it painted
something new. Gain and offset are then enlarged and applied to the original, whose fine detail
therefore stays exactly as far as its coarse detail did.
"""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

FLAT_VARIANCE = 4.0  # In squared grey levels. A flatter place says nothing about its contrast.
DARK_LEVEL = 16.0
MOST_GAIN = 2.0
STRIP_ROWS = 512  # These are enlarged across together.
# A band of rows is finished at once. With at most so many products it stays in the processor's
# cache, and numpy starts no threads for it, which would stall beside the other images' work.
BAND_PRODUCTS = 2**18
MOST_BAND_ROWS = 128
TAPS = 4


def with_detail(
    before: np.ndarray,
    after: np.ndarray,
    shape: tuple[int, int],
    read: Callable[[slice], np.ndarray],
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields the levels of the full-size output, in bands of rows.

    `before` and `after` are the levels of the small input and output. `read` gives the levels of
    some rows of the original, which has this shape.
    """
    before, after = (np.moveaxis(each, 2, 0).astype(np.float32) for each in (before, after))
    gain = _gain(before, after)
    offset = after - gain * before
    if shape[0] >= 2 * before.shape[1] and shape[1] >= 2 * before.shape[2]:
        # A network leaves a faint pattern in alternate pixels, which would be enlarged to a grid.
        soft = blurred(offset)
        offset = 2 * soft - blurred(soft)
    planes = np.concatenate([gain, offset])
    for rows, enlarged in _enlarged(planes, shape):
        gains, offsets = np.split(enlarged, 2)
        band = np.moveaxis(read(rows), 2, 0).astype(np.float32, order="C")
        band *= gains
        band += offsets
        yield rows, np.moveaxis(band, 0, 2)


def blurred(planes: np.ndarray, times: int = 1) -> np.ndarray:
    """Returns planes whose last two axes are smoothed by the weights (1, 2, 1), so many times."""
    for _ in range(times):
        planes = np.pad(planes, [(0, 0), (1, 1), (1, 1)], mode="edge")
        planes = planes[:, :-2] + 2 * planes[:, 1:-1] + planes[:, 2:]
        planes = (planes[:, :, :-2] + 2 * planes[:, :, 1:-1] + planes[:, :, 2:]) / 16
    return planes


def _gain(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The slope of a local regression of the output's texture on the input's, times the share of
    that texture which the regression explains.
    """
    mean_before, mean_after = blurred(before), blurred(after)
    x, y = before - mean_before, after - mean_after
    # A flat place is taken to have a faint texture, which is dimmed as much as its brightness is.
    dimming = ((mean_after + DARK_LEVEL) / (mean_before + DARK_LEVEL)).clip(max=1)
    xx = blurred(x * x, 2) + FLAT_VARIANCE
    xy = (blurred(x * y, 2) + FLAT_VARIANCE * dimming).clip(min=0)
    yy = blurred(y * y, 2) + FLAT_VARIANCE * dimming**2
    return blurred((xy / xx * xy**2 / (xx * yy)).clip(max=MOST_GAIN))


def _enlarged(planes: np.ndarray, shape: tuple[int, int]) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields the planes at this shape, in bands. Pillow is quick across, but slow down."""
    height, width = shape
    if planes.shape[1] > height:  # A square view of a wide picture can have more rows than it.
        planes = _resized(planes, height, planes.shape[2])
    step, counts = planes.shape[1] / height, range(2, MOST_BAND_ROWS)
    band_rows = 1 + sum(n * (n * step + TAPS + 1) * width <= BAND_PRODUCTS for n in counts)
    for top in range(0, height, STRIP_ROWS):
        rows = np.arange(top, min(top + STRIP_ROWS, height))
        sources, weights = _cubic_weights(rows, step)
        strip = planes.take(sources, axis=1, mode="clip")
        strip = _resized(strip, len(sources), width)
        for first in range(0, len(rows), band_rows):
            own = weights[first : first + band_rows]
            used = np.flatnonzero(own.any(axis=0))
            part = slice(used[0], used[-1] + 1)
            yield slice(top + first, top + first + len(own)), own[:, part] @ strip[:, part]


def _cubic_weights(rows: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The small rows that these large rows are made of, and a Catmull–Rom weight for each pair."""
    places = (rows + 0.5) * step - 0.5
    sources = np.arange(int(np.floor(places[0])) - 1, int(np.floor(places[-1])) + 3)
    d = np.abs(places[:, None] - sources).clip(max=2).astype(np.float32)
    return sources, np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, -0.5 * (d - 1) * (d - 2) ** 2)


def _resized(planes: np.ndarray, height: int, width: int) -> np.ndarray:
    images = (Image.fromarray(np.ascontiguousarray(plane)) for plane in planes)
    size = width, height
    return np.stack([np.asarray(image.resize(size, Image.Resampling.BICUBIC)) for image in images])
