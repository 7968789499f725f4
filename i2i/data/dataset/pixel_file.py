"""A file in the node's cache that holds decoded images, and checks each one before its first use.

The file is every image's bytes in a row, followed by a CRC-32 for each.
"""

import os
import shutil
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from i2i.errors import UserError
from i2i.storage.local import PARTIAL, whole_file

ENDING = ".pixels"
CHECKSUM = np.dtype("<u4")
DISK_SHARE = 0.8  # Of the free space, for one file. Ray needs some for its logs and objects.
DAY = 24 * 3600
KEPT_DAYS = 14
PIECE_BYTES = 2**26


class PixelFile:
    """A cache file of decoded images.

    It is read and not mapped, since a map would count as this process's memory.
    """

    def __init__(
        self, path: Path, lengths: np.ndarray, decode_all: Callable[[], Iterable[np.ndarray]]
    ) -> None:
        """`lengths` has the bytes of each image that `decode_all` gives."""
        self.path, self.lengths, self.decode_all = path, lengths, decode_all
        self.starts = lengths.cumsum() - lengths
        self.size = int(lengths.sum()) + len(lengths) * CHECKSUM.itemsize
        self.checked = np.zeros(len(lengths), bool)
        self.checking = threading.Lock()

    def open(self) -> bool:
        """Opens the file, after filling it if need be. Returns False if the disk has no room."""
        # One lock for all files, so that two processes never count on the same free space.
        with FileLock(self.path.with_name("pixels.lock")):
            is_whole = self.path.exists() and self.path.stat().st_size == self.size
            if not is_whole and not self._fill():
                return False
            self.descriptor = os.open(self.path, os.O_RDONLY)
            with suppress(PermissionError):  # Another user's file is evicted by its age.
                os.utime(self.path)
        weakref.finalize(self, os.close, self.descriptor)
        stored = os.pread(self.descriptor, self.size - self.lengths.sum(), self.lengths.sum())
        self.checksums = np.frombuffer(stored, CHECKSUM)
        return True

    def read(self, number: int, offset: int, length: int) -> bytes:
        """Reads a part of one image. A damaged file is rebuilt first."""
        if not self.checked[number]:
            with self.checking:
                if not self._is_sound(number):
                    self.path.unlink(missing_ok=True)
                    if not (self.open() and self._is_sound(number)):
                        raise UserError(f"Cannot rebuild the damaged {self.path}. Check its disk.")
                self.checked[number] = True
        return os.pread(self.descriptor, length, self.starts[number] + offset)

    def _is_sound(self, number: int) -> bool:
        checksum, end = 0, self.starts[number] + self.lengths[number]
        for start in range(self.starts[number], end, PIECE_BYTES):
            piece = os.pread(self.descriptor, min(PIECE_BYTES, end - start), start)
            checksum = zlib.crc32(piece, checksum)
        return checksum == self.checksums[number]

    def _fill(self) -> bool:
        if not _make_room(self.path.parent, self.size):
            return False
        checksums = []
        with whole_file(self.path) as partial, partial.open("wb") as out:
            for pixels in self.decode_all():
                out.write(pixels.data)
                checksums.append(zlib.crc32(pixels.data))
            out.write(np.array(checksums, CHECKSUM).data)
            if out.tell() != self.size:
                raise RuntimeError("The data set's index has the wrong image sizes.")
        return True


def _make_room(folder: Path, needed: int) -> bool:
    """Evicts files that were long unused, and if room is short those unused for a day."""

    def fits() -> bool:
        return needed <= DISK_SHARE * shutil.disk_usage(folder).free

    for abandoned in folder.glob(f".*{PARTIAL}"):
        abandoned.unlink()
    ages = {file: time.time() - file.stat().st_mtime for file in folder.glob(f"*{ENDING}")}
    for file in sorted(ages, key=ages.__getitem__, reverse=True):
        if ages[file] > (KEPT_DAYS * DAY if fits() else DAY):
            file.unlink(missing_ok=True)
    return fits()
