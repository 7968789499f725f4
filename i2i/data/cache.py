"""Each node decodes a set of images once for a view, into a file that its trials share."""

import hashlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from i2i.data.ahead import ahead, threads_for
from i2i.data.images import View, decode
from i2i.data.shards import Dataset, Run
from i2i.storage import PARTIAL, whole_file

CACHE_FORMAT = 1  # Raise it when decoding changes.
DISK_SHARE = 0.8  # Of the free space, for one file. Ray needs some for its logs and objects.


@dataclass(frozen=True)
class Images:
    """Images of one size, each read only when it is asked for."""

    count: int
    read: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        numbers = range(self.count)[index] if isinstance(index, slice) else index
        return np.stack([self.read(number) for number in numbers])


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("I2I_CACHE") or user_cache / "i2i")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@dataclass(frozen=True)
class Selection:
    """Some rows of a data set, in one view."""

    dataset: Dataset
    split: str
    domain: str
    rows: Sequence[int]
    view: View

    @property
    def key(self) -> str:
        fingerprint = self.dataset.manifest.fingerprint
        parts = fingerprint, self.split, self.domain, sorted(self.rows), self.view, CACHE_FORMAT
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

    def column(self, name: str) -> list[Any]:
        """Of the index, in the order of `rows`."""
        values = self.dataset.index(self.split, self.domain).column(name)
        return [values[row] for row in self.rows]

    def decoded(self) -> Iterator[np.ndarray]:
        """Each image once, shard by shard."""
        runs = self.dataset.index(self.split, self.domain).runs(sorted(self.rows))
        for images in ahead(self._decode, runs, threads_for(self.dataset.location)):
            yield from images

    def images(self) -> Images:
        """In the order of `rows`: from the cache, or from the shards if the disk has no room."""
        path = cache_folder() / f"{self.key}.rgb"
        if path.exists() or self._fill(path):
            file, places = _PixelFile(path, self.view.size), np.argsort(np.argsort(self.rows))
            return Images(len(self.rows), lambda number: file.read(places[number]))
        index = self.dataset.index(self.split, self.domain)
        return Images(len(self.rows), lambda n: self._decode(*index.runs([self.rows[n]]))[0])

    def _decode(self, run: Run) -> list[np.ndarray]:
        return [self.view.pixels(decode(data)) for data in run.read()]

    def _fill(self, path: Path) -> bool:
        # One lock for all files, so that two processes never count on the same free space.
        with FileLock(path.with_name("pixels.lock")):
            if path.exists():
                return True
            for abandoned in path.parent.glob(f".*{PARTIAL}"):
                abandoned.unlink()
            needed = len(self.rows) * self.view.size**2 * 3
            if needed > DISK_SHARE * shutil.disk_usage(path.parent).free:
                return False
            with whole_file(path) as partial, partial.open("wb") as out:
                out.writelines(pixels.data for pixels in self.decoded())
        return True


class _PixelFile:
    """Read, not mapped: a map would count as this process's memory, and grow with the data."""

    def __init__(self, path: Path, size: int) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        self.size = size

    def read(self, place: int) -> np.ndarray:
        length = self.size**2 * 3
        data = os.pread(self.descriptor, length, int(place) * length)
        return np.frombuffer(data, np.uint8).reshape(self.size, self.size, 3)
