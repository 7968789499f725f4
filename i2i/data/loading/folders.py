"""Reads loose image files, for the commands that need no ingest."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from i2i.data.dataset.shards import Rejected, printable
from i2i.data.images.limits import UnreadableImage, check_file_size
from i2i.errors import StorageError
from i2i.storage.location import Location
from i2i.storage.prefetch import in_batches, prefetch, threads_for

Prepared = TypeVar("Prepared")
READ_ERRORS = (UnreadableImage, FileNotFoundError, StorageError)


def read_file(file: Location) -> bytes:
    """Reads an image file, unless it is over the limit."""
    if file.is_local:  # Elsewhere the question would cost as much as reading a usual file.
        check_file_size(file.size())
    return file.read()


def read_in_batches(
    files: Sequence[Location],
    prepare: Callable[[bytes], Prepared],
    batch_size: int,
    rejected: list[Rejected],
) -> Iterator[dict[Location, Prepared]]:
    """Reads and prepares files on threads, and yields them in batches.

    A file that cannot be read is added to `rejected`.
    """

    def read(file: Location) -> Prepared | Rejected:
        try:
            return prepare(read_file(file))
        except READ_ERRORS as error:
            return Rejected(path=printable(str(file)), reason=printable(str(error)))

    def readable() -> Iterator[tuple[Location, Prepared]]:
        # Images that go one at a time may be huge, so few of them are held.
        threads = min(threads_for(files[0]), 2 * batch_size)
        for file, result in zip(files, prefetch(read, files, threads, 2 * batch_size), strict=True):
            if isinstance(result, Rejected):
                rejected.append(result)
            else:
                yield file, result

    return map(dict, in_batches(readable(), batch_size))
