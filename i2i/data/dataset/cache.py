"""Each node decodes a set of images once for a view, into a file that its trials share."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from i2i.data.dataset.pixel_file import ENDING, PixelFile
from i2i.data.dataset.shards import RANGE_FILES, Dataset, ShardRange
from i2i.data.images.codec import decode
from i2i.data.images.formats import Window
from i2i.data.images.transforms import CENTRE, Place, View, corner, cut
from i2i.storage.local import cache_folder
from i2i.storage.prefetch import REMOTE_THREADS, prefetch, threads_for

CACHE_FORMAT = 3  # Raise it when decoding changes.


@dataclass(frozen=True)
class Images:
    """Images of one size, each read only when it is asked for."""

    count: int
    read: Callable[[int], np.ndarray]
    crop: Callable[[int, Place], np.ndarray] | None = None
    """Where the pictures are larger than that size, `read` gives the middle, and this any part."""

    @classmethod
    def joined(cls, parts: Sequence["Images"]) -> "Images":
        """Returns the images of all parts, one part after another."""
        if len(parts) == 1:
            return parts[0]
        owners = [(part, number) for part in parts for number in range(len(part))]

        def crop(number: int, place: Place = CENTRE) -> np.ndarray:
            part, own = owners[number]
            return part.crop(own, place) if part.crop else part.read(own)

        return cls(len(owners), crop, crop if any(part.crop for part in parts) else None)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        numbers = range(self.count)[index] if isinstance(index, slice) else index
        return np.stack([self.read(number) for number in numbers])


@dataclass(frozen=True)
class Selection:
    """A choice of a data set's images, as one view shows them."""

    dataset: Dataset
    split: str
    domain: str
    rows: Sequence[int]
    view: View
    window: Window | None = None

    @property
    def key(self) -> str:
        """A hash of everything that decides the pixels, which names their cached files."""
        fingerprint = self.dataset.manifest.fingerprint
        parts = fingerprint, self.split, self.domain, sorted(self.rows), self.view, self.window
        return hashlib.sha256(repr((parts, CACHE_FORMAT)).encode()).hexdigest()[:24]

    def column(self, name: str) -> list[Any]:
        """Returns a column of the index, in the order of `rows`."""
        values = self.dataset.index(self.split, self.domain).column(name)
        return [values[row] for row in self.rows]

    def decoded(self) -> Iterator[np.ndarray]:
        """Yields each image's middle square once, shard by shard."""
        return (cut(pixels, self._square) for pixels in self._stored())

    def images(self) -> Images:
        """Returns the images in the order of `rows`.

        They come from the cache, or from the shards if the disk has no room.
        """
        sizes = zip(self.column("height"), self.column("width"), strict=True)
        shapes = np.array([self.view.stored_shape(*size) for size in sizes]).reshape(-1, 2)
        path, order = cache_folder() / f"{self.key}{ENDING}", np.argsort(self.rows)
        pixel_bytes = self.view.image_format.channels * self.view.dtype.itemsize
        lengths = shapes.prod(axis=1) * pixel_bytes
        places = np.argsort(order)  # The file is in the order of the shards.
        file = PixelFile(path, lengths[order], self._stored)

        if file.open():

            def crop(number: int, place: Place = CENTRE) -> np.ndarray:
                size, width = self.view.size, shapes[number, 1]
                top, left = corner(shapes[number], self._square, place)
                row_bytes = width * pixel_bytes
                band = file.read(int(places[number]), top * row_bytes, size * row_bytes)
                rows = np.frombuffer(band, self.view.dtype).reshape(size, width, -1)
                return rows[:, left : left + size]
        else:
            index = self.dataset.index(self.split, self.domain)

            def crop(number: int, place: Place = CENTRE) -> np.ndarray:
                return cut(self._decode(*index.ranges([self.rows[number]]))[0], self._square, place)

        return Images(len(self.rows), crop, crop if (shapes > self.view.size).any() else None)

    @property
    def _square(self) -> tuple[int, int]:
        return self.view.size, self.view.size

    def _stored(self) -> Iterator[np.ndarray]:
        # Pictures at their own scale can be huge, so few are held at once.
        files, threads = (
            (1, 2) if self.view.image_format.fit == "native" else (RANGE_FILES, REMOTE_THREADS)
        )
        ranges = self.dataset.index(self.split, self.domain).ranges(sorted(self.rows), files)
        for images in prefetch(
            self._decode, ranges, min(threads, threads_for(self.dataset.location))
        ):
            yield from images

    def _decode(self, shard_range: ShardRange) -> list[np.ndarray]:
        return [self.view.stored(decode(data), self.window) for data in shard_range.read()]
