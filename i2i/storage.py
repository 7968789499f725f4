"""The only place where a path or URI becomes a file system. docs/storage.md has the layout."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem
from pydantic import BaseModel, ValidationError

from i2i.errors import UserError

# What object stores call the mark that changes with a file's content.
VERSION_KEYS = ("ETag", "etag", "md5Hash", "LastModified", "mtime", "created")
S3_OPTIONS = {"config_kwargs": {"max_pool_connections": 64}}  # Small reads go side by side.
PARTIAL = ".partial"


class StorageError(UserError):
    pass


class File(NamedTuple):
    path: str
    size: int
    version: str


@dataclass(frozen=True)
class Location:
    """A file or folder anywhere. Every write appears whole or not at all."""

    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def of(cls, uri: str | Path) -> Self:
        uri = str(uri).removeprefix("file://")
        if "://" not in uri:
            return cls(LocalFileSystem(), os.path.abspath(Path(uri).expanduser()))  # noqa: PTH100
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
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0])

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        with self._explained("read"):
            if (
                self.is_local and not start and end is None
            ):  # A third of the time, for a small file.
                with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
                    return file.readall()
            return self.fs.cat_file(self.path, start=start, end=end)

    def write(self, data: bytes) -> None:
        self._put(data, overwrite=True)

    @contextmanager
    def filling(self) -> Iterator[Path]:
        """A local file to fill, which then becomes this one. For what is too large to hold."""
        with self._explained("write"):
            if self.is_local:
                with whole_file(Path(self.path)) as partial:
                    yield partial
                return
            with tempfile.TemporaryDirectory(prefix="i2i-upload-") as folder:
                yield Path(folder, "file")
                self.fs.put_file(f"{folder}/file", self.path)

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
        """Another process may be making the same move, with the same bytes."""
        try:
            with target._explained("write"):
                if self.is_local:
                    Path(target.path).parent.mkdir(parents=True, exist_ok=True)
                    Path(self.path).replace(target.path)
                else:
                    self.fs.cp_file(self.path, target.path)
                    self.fs.rm_file(self.path)
        except StorageError:
            if not target.exists():
                raise

    def check_writable(self) -> None:
        probe = self / f".{uuid.uuid4().hex}.probe"
        probe.write(b"")
        probe.delete()

    def delete(self) -> None:
        """Removes the file, or the folder with all in it, if there is one."""
        with self._explained("delete"):
            if self.is_local and Path(self.path).is_dir():
                shutil.rmtree(self.path)
            elif self.is_file():
                self.fs.rm_file(self.path)
            else:
                for file in self.files():
                    self.fs.rm_file((self / file.path).path)

    def children(self) -> list[str]:
        try:
            with self._explained("list"):
                paths = self.fs.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def files(self) -> list[File]:
        """Every file below, by its path from here."""
        with self._explained("list"):
            if self.is_local:
                return sorted(_walk(self.path, "", frozenset()))
            return sorted(
                File(
                    path[len(self.path) + 1 :],
                    info["size"],
                    str([info.get(key) for key in VERSION_KEYS]),
                )
                for path, info in self.fs.find(self.path, detail=True).items()
                if path.startswith(f"{self.path}/") and not path.endswith("/")
            )

    def _kind(self) -> str | None:
        try:
            with self._explained("read"):
                return self.fs.info(self.path)["type"]
        except FileNotFoundError:
            return None

    def _put(self, data: bytes, *, overwrite: bool) -> None:
        with self._explained("write"):
            if not self.is_local:
                self.fs.pipe_file(self.path, data, mode="overwrite" if overwrite else "create")
                return
            with whole_file(Path(self.path), overwrite=overwrite) as partial:
                partial.write_bytes(data)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except Exception as error:  # Each store's client has exceptions of its own.
            if verb != "write" and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise FileNotFoundError(f"{self} does not exist.") from error
            check = "path, its permissions" if self.is_local else "bucket, the credentials"
            raise StorageError(
                f"Cannot {verb} {self}: {error}. Check the {check} and the space left."
            ) from error


@contextmanager
def whole_file(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """A file to fill, which takes the name `path` only once it is complete and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        (os.replace if overwrite else os.link)(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[File]:
    """Follows links, which fsspec does not: data sets are often put together from them."""
    real = os.path.realpath(folder)
    if real in ancestors or not Path(folder).is_dir():
        return
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        elif entry.is_file():
            status = entry.stat()
            yield File(
                prefix + entry.name, status.st_size, f"{status.st_mtime_ns}/{status.st_ctime_ns}"
            )
        elif entry.is_symlink():  # A broken link is listed, so that reading it reports it.
            yield File(prefix + entry.name, 0, "")


class Stored(BaseModel):
    """A JSON document with the version of its format."""

    newest_format: ClassVar[int] = 1
    format: int = 1

    @classmethod
    def read(cls, location: Location) -> Self:
        data = location.read()
        try:
            if Stored.model_validate_json(data).format > cls.newest_format:
                raise UserError(f"{location} was written by a newer i2i. Upgrade to open it.")
            return cls.model_validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"]])
            raise UserError(f"{location} is damaged, or was not written by i2i: {cause}") from error

    def write(self, location: Location) -> None:
        location.write(self.model_dump_json(indent=2).encode() + b"\n")
