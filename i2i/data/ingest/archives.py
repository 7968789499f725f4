"""Unpacks a zip or tar archive into a folder, within limits."""

import shutil
import tarfile
import zipfile
import zlib
from lzma import LZMAError
from pathlib import Path, PurePosixPath

from i2i.data.images.limits import MOST_FILE_BYTES
from i2i.errors import UserError

ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MOST_ENTRIES = 1_000_000
MOST_BYTES = 500 * 10**9
MOST_LISTING_BYTES = 2**28
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, LZMAError, EOFError, OSError)


class _Tally:
    """Refuses by what the archive says of its entries, before they are written."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.entries, self.bytes = name, 0, 0
        self.free = shutil.disk_usage(folder).free

    def count(self, entries: int) -> None:
        self.entries += entries
        if self.entries > MOST_ENTRIES:
            raise self.refusal(f"has more than {MOST_ENTRIES:,} entries")

    def add(self, path: str, size: int) -> None:
        inside = PurePosixPath(path.replace("\\", "/"))
        if inside.is_absolute() or ".." in inside.parts:
            raise self.refusal(f"has the entry {path!r}, which would lie outside its folder")
        self.bytes += size
        if size > MOST_FILE_BYTES:
            raise self.refusal(f"holds {path!r}, of more than {MOST_FILE_BYTES // 10**9} GB")
        if self.bytes > MOST_BYTES:
            raise self.refusal(f"unpacks to more than {MOST_BYTES // 10**9} GB")
        if self.bytes > self.free:
            raise self.refusal(
                f"unpacks to more than the {self.free / 1e9:.1f} GB free in $I2I_CACHE"
            )

    def refusal(self, cause: str) -> UserError:
        return UserError(f"{self.name} {cause}. If you trust it, unpack it and give the folder.")


def unpack(archive: Path, name: str, folder: Path) -> None:
    """Unpacks an archive into a folder. `name` is what the user calls it, and tells its format."""
    tally = _Tally(name, folder)
    try:
        (_unzip if name.lower().endswith(".zip") else _untar)(archive, folder, tally)
    except (*DAMAGE, RuntimeError) as error:  # A password and an unknown method are the last kind.
        raise UserError(f"Cannot unpack {name}: {error}") from error


def _unzip(archive: Path, folder: Path, tally: _Tally) -> None:
    with archive.open("rb") as file:
        # zipfile would first load the whole listing, however long. It has no public way to peek.
        if end := zipfile._EndRecData(file):  # type: ignore[attr-defined]
            tally.count(end[zipfile._ECD_ENTRIES_TOTAL])  # type: ignore[attr-defined]
            if end[zipfile._ECD_SIZE] > MOST_LISTING_BYTES:  # type: ignore[attr-defined]
                raise tally.refusal(f"has a listing of more than {MOST_LISTING_BYTES >> 20} MB")
    with zipfile.ZipFile(archive) as opened:
        for entry in opened.infolist():
            tally.add(entry.filename, entry.file_size)
            entry.filename = entry.filename.replace("\\", "/")  # As some Windows tools write them.
        opened.extractall(folder, opened.infolist())


def _untar(archive: Path, folder: Path, tally: _Tally) -> None:
    with tarfile.open(archive) as opened:
        # It has no listing, so it is read twice: nothing is written before all is known to fit.
        while entry := opened.next():
            tally.count(1)
            tally.add(entry.name, entry.size)
            opened.members.clear()  # type: ignore[attr-defined]
        # tarfile takes a cut between two entries for the end, which is blocks of zeros.
        assert opened.fileobj
        opened.fileobj.seek(opened.offset)
        if opened.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends early")
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")  # It refuses links that lead outside.
