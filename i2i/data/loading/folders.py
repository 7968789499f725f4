"""Reads loose image files, for the commands that need no ingest."""

from collections.abc import Callable, Iterator, Sequence

from i2i.data.dataset.shards import Rejected, printable
from i2i.data.images.limits import UnreadableImage, check_file_size
from i2i.errors import StorageError
from i2i.storage.location import Location
from i2i.storage.prefetch import prefetch, threads_for

READ_ERRORS = (UnreadableImage, FileNotFoundError, StorageError)


def read_file(file: Location) -> bytes:
    """Reads an image file, unless it is over the limit."""
    if file.is_local:  # Elsewhere the question would cost as much as reading a usual file.
        check_file_size(file.size())
    return file.read()


def rejection(file: Location, error: Exception) -> Rejected:
    """Returns the note on a file that could not be read."""
    return Rejected(path=printable(str(file)), reason=printable(str(error)))


def read_each[Prepared](
    files: Sequence[Location],
    prepare: Callable[[Location], Prepared],
    batch_size: int,
    rejected: list[Rejected],
) -> Iterator[Prepared]:
    """Prepares files on threads, a little ahead of their use in batches of this size.

    A file that cannot be read is added to `rejected`.
    """

    def read(file: Location) -> Prepared | Rejected:
        try:
            return prepare(file)
        except READ_ERRORS as error:
            return rejection(file, error)

    # Images that go one at a time may be huge, so few of them are held.
    for result in prefetch(read, files, min(threads_for(files[0]), 2 * batch_size), batch_size):
        if isinstance(result, Rejected):
            rejected.append(result)
        else:
            yield result
