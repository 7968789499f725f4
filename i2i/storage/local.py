"""Files on this machine: its cache folder, and writes that appear whole or not at all."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from i2i.errors import StorageError

PARTIAL = ".partial"


def cache_folder() -> Path:
    """Returns this machine's cache folder, after checking that it can be written."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("I2I_CACHE") or user_cache / "i2i")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StorageError(
            f"Cannot write to the cache {folder}: {error.strerror}. Set I2I_CACHE to a folder "
            "that you can write to."
        ) from error
    return folder


@contextmanager
def whole_file(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Gives a file to fill, which takes the name `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        (os.replace if overwrite else os.link)(partial, path)
    finally:
        partial.unlink(missing_ok=True)
