"""Writes into the user's folders without replacing a file that i2i did not write."""

import hashlib
from collections.abc import Mapping, Sequence

from i2i.errors import Damaged, UserError
from i2i.storage.documents import Stored
from i2i.storage.location import Location

RECEIPT = ".i2i-files.json"
MOST_NAMED = 3
DIGEST_DIGITS = 32


class Receipt(Stored):
    """The SHA-256 of each file that i2i has written in a folder. An edited file is not in it."""

    checksums: list[str] = []  # noqa: RUF012 (pydantic copies it)

    @classmethod
    def of(cls, folder: Location) -> "Receipt":
        """Reads a folder's receipt. A missing or damaged one counts as empty."""
        try:
            return cls.read(folder / RECEIPT)
        except (FileNotFoundError, Damaged):
            return cls()

    def covers(self, file: Location) -> bool:
        """Returns whether the file is as i2i wrote it."""
        return file.is_file() and _checksum(file.read()) in self.checksums


def refuse_to_replace(foreign: Sequence[Location]) -> None:
    """Stops the command if there are any such files."""
    if foreign:
        more = len(foreign) - MOST_NAMED
        names = ", ".join(map(str, foreign[:MOST_NAMED]))
        raise UserError(
            f"This would replace {names}{f' and {more:,} more' if more > 0 else ''}, which i2i did "
            "not write or someone has changed. Use another --out, or add --overwrite."
        )


def check_replaceable(folder: Location, files: Mapping[str, bytes]) -> None:
    """Refuses if writing these files would lose one of the user's."""
    known = _with_files(Receipt.of(folder), files)
    targets = [folder / name for name in files]
    refuse_to_replace([file for file in targets if file.exists() and not known.covers(file)])


def write_files(folder: Location, files: Mapping[str, bytes]) -> None:
    """Writes the files in their order. The receipt comes first, in case this is interrupted."""
    _with_files(Receipt.of(folder), files).write(folder / RECEIPT)
    for name, data in files.items():
        (folder / name).write(data)


def remove_own_files(folder: Location) -> None:
    """Deletes the files in the folder that are as i2i wrote them."""
    receipt = Receipt.of(folder)
    for name in folder.children():
        if receipt.covers(folder / name):
            (folder / name).delete()


def _with_files(receipt: Receipt, files: Mapping[str, bytes]) -> Receipt:
    return Receipt(checksums=sorted({*receipt.checksums, *map(_checksum, files.values())}))


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*parts: bytes) -> str:
    """Returns a short hash of the parts."""
    hashes = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(hashes).hexdigest()[:DIGEST_DIGITS]
