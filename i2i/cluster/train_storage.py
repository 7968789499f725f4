"""The storage as Ray Train sees it."""

import io
from contextlib import suppress

import pyarrow as pa
from pyarrow import fs

from i2i.errors import StorageError
from i2i.storage.location import Location


def file_system_for_train(place: Location) -> fs.FileSystem:
    """Returns a place's file system in the form that Ray takes."""
    return fs.LocalFileSystem() if place.is_local else fs.PyFileSystem(ForgivingHandler(place.fs))


class ForgivingHandler(fs.FSSpecHandler):
    """A store whose writes may fail.

    Train rewrites its list of checkpoints at each one, and stops the workers if it cannot. Nothing
    continues from that list, so a store that is down for a while must not cost a trial its work.
    """

    def open_output_stream(self, path: str, metadata: object) -> pa.NativeFile:
        return pa.PythonFile(_BufferedNote(Location(self.fs, path)), mode="w")


class _BufferedNote(io.BytesIO):
    def __init__(self, file: Location) -> None:
        super().__init__()
        self.file = file

    def close(self) -> None:
        if not self.closed:
            with suppress(StorageError):
                self.file.write(self.getvalue())
        super().close()
