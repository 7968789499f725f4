"""Reads loose image files, for the commands that need no ingest."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from PIL import Image

from i2i.data.images import UnreadableImage, decode
from i2i.data.shards import Rejected, printable
from i2i.storage import Location, StorageError

Prepared = TypeVar("Prepared")


def read_in_batches(
    files: Sequence[Location],
    prepare: Callable[[Image.Image], Prepared],
    batch_size: int,
    rejected: list[Rejected],
) -> Iterator[dict[Location, Prepared]]:
    """A file that cannot be read is added to `rejected`, and the rest go on."""

    def read(file: Location) -> Prepared | Rejected:
        try:
            return prepare(decode(file.read()))
        except (UnreadableImage, FileNotFoundError, StorageError) as error:
            return Rejected(path=printable(str(file)), reason=printable(str(error)))

    with ThreadPoolExecutor() as pool:
        for first in range(0, len(files), batch_size):
            chunk = files[first : first + batch_size]
            results = dict(zip(chunk, pool.map(read, chunk), strict=True))
            rejected += [result for result in results.values() if isinstance(result, Rejected)]
            if batch := {f: r for f, r in results.items() if not isinstance(r, Rejected)}:
                yield batch
