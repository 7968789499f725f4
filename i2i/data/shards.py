"""An ingested data set: Parquet shards of the original files, an index, and a manifest."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
from pydantic import BaseModel

from i2i.errors import UserError
from i2i.storage import Location, Stored

MANIFEST = "manifest.json"
RUN_FILES = 16
RUN_GAP = 2**19  # Reading this many unwanted bytes costs less than another request.
INDEX_SCHEMA = pa.schema(
    {
        "shard": pa.string(),
        "path": pa.string(),
        "sha256": pa.string(),
        "start": pa.int64(),
        "end": pa.int64(),
        "pair": pa.string(),
        **dict.fromkeys(("width", "height", "channels", "low", "high"), pa.int32()),
    }
)


class Rejected(BaseModel):
    path: str
    reason: str


class Summary(BaseModel):
    """Of one domain in one split."""

    smallest: tuple[int, int] | None
    largest: tuple[int, int] | None
    """Width and height."""
    grey: int
    deep: int
    span: tuple[int, int] | None
    """Of the values in the 16-bit images."""
    unreadable: int
    duplicates: int
    also_in_training: list[str]


class Manifest(Stored):
    name: str
    fingerprint: str
    counts: dict[str, dict[str, int]]
    shards: dict[str, dict[str, list[str]]]
    rejected: list[Rejected]
    summaries: dict[str, dict[str, Summary]]


class Entry(NamedTuple):
    """How a row of the index begins. The file lies unchanged in its shard, `start` to `end`."""

    shard: str
    path: str
    sha256: str
    start: int
    end: int


class Run(NamedTuple):
    """Files that lie close together in one shard, and are read with one request."""

    dataset: Location
    entries: list[Entry]

    def read(self) -> Iterator[bytes]:
        shard, first = self.dataset / self.entries[0].shard, self.entries[0].start
        span = shard.read(first, self.entries[-1].end)
        for entry in self.entries:
            data = span[entry.start - first : entry.end - first]
            if hashlib.sha256(data).hexdigest() != entry.sha256:
                raise UserError(f"{shard} is damaged. Delete {self.dataset} and ingest it again.")
            yield data


@dataclass(frozen=True)
class Index:
    """The images of one domain in one split, in the order of their shards."""

    dataset: Location
    table: pa.Table

    def column(self, name: str) -> list[Any]:
        return self.table[name].to_pylist()

    def runs(self, rising_rows: Iterable[int], most_files: int = RUN_FILES) -> Iterator[Run]:
        entries: list[Entry] = []
        columns = self.table.select(Entry._fields).columns
        for row in rising_rows:
            entry = Entry(*(column[row].as_py() for column in columns))
            if entries and (
                entry.shard != entries[-1].shard
                or entry.start - entries[-1].end > RUN_GAP
                or len(entries) == most_files
            ):
                yield Run(self.dataset, entries)
                entries = []
            entries.append(entry)
        yield Run(self.dataset, entries)


@dataclass(frozen=True)
class Dataset:
    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> Self:
        return cls(location, Manifest.read(location / MANIFEST))

    def index(self, split: str, domain: str) -> Index:
        stored = _index_file(self.location, split, domain).read()
        return Index(self.location, pa.ipc.open_file(stored).read_all().combine_chunks())


def write_index(dataset: Location, split: str, domain: str, index: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, INDEX_SCHEMA) as writer:
        writer.write_table(index)
    _index_file(dataset, split, domain).write(sink.getvalue().to_pybytes())


def printable(path: str) -> str:
    """A file name need not be UTF-8, but JSON and Parquet must."""
    return path.encode(errors="backslashreplace").decode()


def _index_file(dataset: Location, split: str, domain: str) -> Location:
    # Apart from the shards, so that their folders can be given whole to any Parquet reader.
    return dataset / "index" / split / f"{domain}.arrow"
