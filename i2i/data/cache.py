"""Each node decodes a data set once for a view, into a memory-mapped file that its trials share."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from i2i.data.images import View, decode
from i2i.data.shards import Dataset
from i2i.storage import whole_file

CACHE_FORMAT = 1  # Raise it when decoding changes.


@dataclass(frozen=True)
class Images:
    """Some rows of an array of pixels. Indexing copies only what is asked for."""

    pixels: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[1:]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        return np.array(self.pixels[self.rows[index]])


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("I2I_CACHE") or user_cache / "i2i")


def cached_pixels(dataset: Dataset, split: str, domain: str, view: View) -> np.ndarray:
    folder = cache_folder() / f"{dataset.manifest.fingerprint}-{CACHE_FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(domain.encode()).hexdigest()[:12]
    path = folder / f"{split}-{key}-{view.size}-{view.filter}.rgb"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with (
                whole_file(path) as partial,
                partial.open("wb") as out,
                ThreadPoolExecutor() as pool,
            ):
                for files in dataset.files(split, domain):
                    out.writelines(pool.map(lambda f: view.pixels(decode(f)).tobytes(), files))
    shape = (dataset.manifest.counts[split][domain], view.size, view.size, 3)
    return np.memmap(path, np.uint8, "r", shape=shape)
