"""The only place where a path or URI becomes a file system. docs/storage.md has the layout."""

import errno
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem

from i2i.config import holds_credentials
from i2i.errors import StorageError
from i2i.storage.local import PARTIAL, whole_file

# What object stores call the mark that changes with a file's content.
VERSION_KEYS = ("ETag", "etag", "md5Hash", "LastModified", "mtime", "created")
# Small reads go side by side. The client's own retries would make a wrong address slow to fail.
S3_OPTIONS = {"config_kwargs": {"max_pool_connections": 64, "retries": {"max_attempts": 0}}}
HICCUP_SECONDS = 5
OUTAGE_SECONDS = 900
LONGEST_PAUSE = 8
ABANDONED_SECONDS = 15  # Less than a lease takes to expire.


class File(NamedTuple):
    """A file in a listing. Its version changes when its content does."""

    path: str
    size: int
    version: str


@dataclass(frozen=True)
class Location:
    """A file or folder anywhere. Every write appears whole or not at all."""

    fs: fsspec.AbstractFileSystem
    path: str
    patient: bool = field(default=False, compare=False)
    """Whether requests wait out a store that is down. It starts off, so that a typo fails fast."""

    @classmethod
    def of(cls, uri: str | Path) -> Self:
        """Returns the place that a path or URI names."""
        uri = str(uri).removeprefix("file://")
        if "://" not in uri:
            return cls(LocalFileSystem(), os.path.abspath(Path(uri).expanduser()))  # noqa: PTH100
        if holds_credentials(uri):
            raise StorageError(
                "A URI must not hold a password, a user or a query, since URIs are logged and "
                "stored. Give credentials in the environment, or by the machine's role."
            )
        options = S3_OPTIONS if uri.startswith("s3://") else {}
        try:
            # Other processes write here too, so a remembered listing would be wrong.
            fs, path = fsspec.url_to_fs(uri, use_listings_cache=False, **options)
        except (ValueError, ImportError) as error:
            raise StorageError(f"Cannot open {uri}: {error}") from error
        return cls(fs, path.rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    @property
    def is_local(self) -> bool:
        """Whether it is on this machine."""
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        """The last part of its path."""
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        """The folder that holds it."""
        return replace(self, path=self.path.rpartition("/")[0])

    def patiently(self, patient: bool = True) -> Self:
        """Returns the same place, with requests that wait out a store that is down."""
        return replace(self, patient=patient)

    def exists(self) -> bool:
        """Returns whether a file or folder is there."""
        return self._kind() is not None

    def is_file(self) -> bool:
        """Returns whether a file is there."""
        return self._kind() == "file"

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        """Reads the file, or its bytes from `start` to `end`."""
        if self.is_local and not start and end is None:  # A third of the time, for a small file.
            with self._explained("read"), open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
                return file.readall()
        return self._ask("read", self.fs.cat_file, self.path, start=start, end=end)

    def size(self) -> int:
        """Returns the file's length in bytes."""
        return self._ask("read", self.fs.size, self.path)

    def version(self) -> str:
        """Returns a mark that changes when the file's content does."""
        info = self._ask("read", self.fs.info, self.path)
        return str([info.get(key) for key in ("size", *VERSION_KEYS)])

    def copy_to(self, path: Path) -> None:
        """Copies a file that is too large for memory to this machine.

        A local one is only linked.
        """
        if self.is_local:
            path.symlink_to(self.path)
        else:
            self._ask("read", self.fs.get_file, self.path, str(path))

    def write(self, data: bytes) -> None:
        """Writes the file, in place of any that is there."""
        self._put(data, overwrite=True)

    @contextmanager
    def filling(self) -> Iterator[Path]:
        """Gives a local file to fill, which then becomes this one.

        It is for what is too large for memory.
        """
        if self.is_local:
            with self._explained("write"), whole_file(Path(self.path)) as partial:
                yield partial
            return
        scratch = Location.of(tempfile.gettempdir()) / f"i2i-{uuid.uuid4().hex}-{self.name}"
        try:
            with scratch._explained("write"):
                yield Path(scratch.path)
            self._ask("write", self.fs.put_file, scratch.path, self.path)
        finally:
            scratch.delete()

    def create(self, data: bytes) -> bool:
        """Writes only if nothing is there, and tells whether these bytes are what is there now."""
        try:
            self._put(data, overwrite=False)
        except StorageError:
            # Servers refuse in different ways, and a retried request can collide with itself.
            if not self.exists():
                raise
            return self.read() == data
        return True

    def move_to(self, target: "Location") -> None:
        """Moves the file. Another process may be making the same move, with the same bytes."""
        try:
            if self.is_local:
                with target._explained("write"):
                    Path(target.path).parent.mkdir(parents=True, exist_ok=True)
                    Path(self.path).replace(target.path)
            else:
                target._ask("write", self.fs.cp_file, self.path, target.path)
                self._ask("delete", self.fs.rm_file, self.path)
        except StorageError:
            if not target.exists():
                raise

    def check_writable(self) -> None:
        """Refuses a folder that cannot be written, a missing bucket, or a store that lets `create`
        replace a file.
        """
        if "s3" in self.fs.protocol:  # Some servers make a misspelt bucket at the first write.
            bucket = replace(self, path=self.path.partition("/")[0])
            # A role that may use only a prefix may not be allowed to ask.
            with bucket._explained("write"), suppress(PermissionError):
                self.fs.info(bucket.path)
        probe = self / f".{uuid.uuid4().hex}.probe"
        probe.write(b"first")
        try:
            replaced = not self.is_local and probe.create(b"second")
        finally:
            probe.delete()
        if replaced:
            raise StorageError(
                f"The store of {self} ignores conditional writes (If-None-Match), so two launches "
                "could damage each other's sweep. Update its server, or use another --storage."
            )

    def delete(self) -> None:
        """Removes the file, or the folder with all in it, if there is one."""
        if self.is_local and Path(self.path).is_dir():
            self._ask("delete", shutil.rmtree, self.path)
            return
        for file in [self] if self.is_file() else [self / file.path for file in self.files()]:
            file._ask("delete", self.fs.rm_file, file.path)

    def children(self) -> list[str]:
        """Returns the names directly in this folder, in order."""
        try:
            paths = self._ask("list", self.fs.ls, self.path, detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def files(self) -> list[File]:
        """Returns every file below, by its path from here."""
        if self.is_local:
            return self._ask("list", sorted, _walk(self.path, "", frozenset()))
        return sorted(
            File(
                path[len(self.path) + 1 :],
                info["size"],
                str([info.get(key) for key in VERSION_KEYS]),
            )
            for path, info in self._ask("list", self.fs.find, self.path, detail=True).items()
            if path.startswith(f"{self.path}/") and not path.endswith("/")
        )

    def _kind(self) -> str | None:
        try:
            return self._ask("read", self.fs.info, self.path)["type"]
        except FileNotFoundError:
            return None

    def _put(self, data: bytes, *, overwrite: bool) -> None:
        if self.is_local:
            with self._explained("write"), whole_file(Path(self.path), overwrite=overwrite) as file:
                file.write_bytes(data)
        else:
            mode = "overwrite" if overwrite else "create"
            self._ask("write", self.fs.pipe_file, self.path, data, mode=mode)

    def _ask(self, verb: str, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        patience = 0 if self.is_local else OUTAGE_SECONDS if self.patient else HICCUP_SECONDS
        end = time.monotonic() + patience
        pause = 1
        with self._explained(verb):
            while True:
                try:
                    return call(*arguments, **options)
                except Exception as error:
                    if _lacks_credentials(error):  # A client looks for them only when it is made.
                        self.fs.connect(refresh=True)
                    if _is_an_answer(error) or time.monotonic() >= end:
                        raise
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except Exception as error:  # Each store's client has exceptions of its own.
            if verb != "write" and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise FileNotFoundError(f"{self} does not exist.") from error
            check = (
                "the path, its permissions and the space left on the disk"
                if self.is_local
                else "that the bucket exists, and that the credentials are right and may use it"
            )
            raise StorageError(f"Cannot {verb} {self}: {error}. Check {check}.") from error


def remove_partial_files(folders: Iterable[Location]) -> None:
    """Deletes the half-written files that a killed process left directly in these folders."""
    for folder in filter(lambda folder: folder.is_local, folders):
        for file in Path(folder.path).glob(f".{'[0-9a-f]' * 32}{PARTIAL}"):
            with suppress(OSError):
                if time.time() - file.stat().st_mtime > ABANDONED_SECONDS:
                    file.unlink()


def _lacks_credentials(error: Exception) -> bool:
    """Returns whether S3's client found no credentials, without importing that client."""
    return type(error).__name__ == "NoCredentialsError"


def _is_an_answer(error: Exception) -> bool:
    """The store said no, and would say it again."""
    refused = isinstance(error, FileNotFoundError | FileExistsError | PermissionError | ValueError)
    return refused or getattr(error, "errno", None) == errno.EINVAL


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[File]:
    """Follows links, which fsspec does not: data sets are often put together from them."""
    real = os.path.realpath(folder)
    if real in ancestors or not Path(folder).is_dir():
        return
    for entry in list(os.scandir(folder)):
        if entry.name == "lost+found":  # At the top of a disk, and only root may read it.
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        elif entry.is_file():
            status = entry.stat()
            yield File(
                prefix + entry.name, status.st_size, f"{status.st_mtime_ns}/{status.st_ctime_ns}"
            )
        elif entry.is_symlink():  # A broken link is listed, so that reading it reports it.
            yield File(prefix + entry.name, 0, "")
