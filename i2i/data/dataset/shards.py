"""An ingested data set: Parquet shards of the original files, an index, and a manifest."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
from pydantic import BaseModel

from i2i.data.images.formats import SampleType
from i2i.errors import Damaged
from i2i.storage.documents import Stored
from i2i.storage.location import Location

MANIFEST = "manifest.json"
USED_BY = "used-by"
"""The folder with a note from each sweep in another root that uses the set."""
REMEDY = (
    "If you have the original images, move this one file elsewhere and run the command with them "
    "as the data, which rebuilds it. If not, restore it from a backup, and keep the rest of the "
    "data set, since it may be the only copy."
)
RANGE_FILES = 16
RANGE_GAP = 2**19  # Reading this many unwanted bytes costs less than another request.
INDEX_SCHEMA = pa.schema(
    {
        "shard": pa.string(),
        "path": pa.string(),
        "sha256": pa.string(),
        "start": pa.int64(),
        "end": pa.int64(),
        "pair": pa.string(),
        **dict.fromkeys(("width", "height", "channels"), pa.int32()),
        **dict.fromkeys(("low", "high"), pa.float64()),
        "sample_type": pa.string(),
    }
)


class Rejected(BaseModel):
    """A file that was left out, and the reason."""

    path: str
    reason: str


class Summary(BaseModel):
    """What ingest found in one domain of one split."""

    smallest: tuple[int, int] | None
    largest: tuple[int, int] | None
    """Width and height."""
    grey: int
    deep: int
    span: tuple[float, float] | None
    """The range of the values in the images of more than 8 bits."""
    sample_type: SampleType = "uint16"
    """The type that holds those values."""
    unreadable: int
    duplicates: int
    also_in_training: list[str]


class Manifest(Stored):
    """The description of a stored data set. It is written last, and marks the set as complete."""

    name: str
    fingerprint: str
    counts: dict[str, dict[str, int]]
    shards: dict[str, dict[str, list[str]]]
    rejected: list[Rejected]
    summaries: dict[str, dict[str, Summary]]
    notes: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """Sentences on the files that were passed over."""


class Entry(NamedTuple):
    """The first columns of a row of the index.

    The file lies unchanged in its shard, from `start` to `end`.
    """

    shard: str
    path: str
    sha256: str
    start: int
    end: int


class ShardRange(NamedTuple):
    """Files that lie close together in one shard, and are read with one request."""

    dataset: Location
    entries: list[Entry]

    def read(self) -> Iterator[bytes]:
        """Yields each file's bytes, after checking its hash."""
        shard, first = self.dataset / self.entries[0].shard, self.entries[0].start
        span = shard.read(first, self.entries[-1].end)
        for entry in self.entries:
            data = span[entry.start - first : entry.end - first]
            if hashlib.sha256(data).hexdigest() != entry.sha256:
                raise Damaged(f"{shard} is damaged. {REMEDY}")
            yield data


@dataclass(frozen=True)
class Index:
    """The images of one domain in one split, in the order of their shards."""

    dataset: Location
    table: pa.Table

    def column(self, name: str) -> list[Any]:
        """Returns a column's values."""
        return self.table[name].to_pylist()

    def ranges(
        self, rising_rows: Iterable[int], most_files: int = RANGE_FILES
    ) -> Iterator[ShardRange]:
        """Groups these rows into ranges that one request can read."""
        entries: list[Entry] = []
        columns = self.table.select(Entry._fields).columns
        for row in rising_rows:
            entry = Entry(*(column[row].as_py() for column in columns))
            if entries and (
                entry.shard != entries[-1].shard
                or entry.start - entries[-1].end > RANGE_GAP
                or len(entries) == most_files
            ):
                yield ShardRange(self.dataset, entries)
                entries = []
            entries.append(entry)
        yield ShardRange(self.dataset, entries)


@dataclass(frozen=True)
class Dataset:
    """A stored data set."""

    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> Self:
        """Opens the data set in a folder."""
        return cls(location, Manifest.read(location / MANIFEST))

    def index(self, split: str, domain: str) -> Index:
        """Reads the index of one domain in one split."""
        file = _index_file(self.location, split, domain)
        try:
            table = pa.ipc.open_file(file.read()).read_all()
            table.validate(full=True)
        except (pa.ArrowException, OSError) as error:
            raise Damaged(f"{file} is missing or damaged. {REMEDY}") from error
        return Index(self.location, table.combine_chunks())

    def check_complete(self) -> None:
        """Raises `Damaged` if an index cannot be read, or a shard is missing or cut short.

        It reads no shard. Each image's hash is checked when that image is read.
        """
        for split, domains in self.manifest.counts.items():
            sizes = {f"{split}/{file.path}": file.size for file in (self.location / split).files()}
            for domain in domains:
                ends = self.index(split, domain).table.select(["shard", "end"]).to_pydict()
                for shard, end in dict(zip(ends["shard"], ends["end"], strict=True)).items():
                    if sizes.get(shard, 0) < end:
                        raise Damaged(f"{self.location / shard} is missing or cut short. {REMEDY}")


def find_dataset(datasets: Location, fingerprint: str) -> Dataset | None:
    """Returns the set with this content in a root's `datasets` folder, whatever it was called."""
    for name in datasets.children():
        with suppress(FileNotFoundError, Damaged):
            return Dataset.open(datasets / name / fingerprint)
    return None


def is_complete(dataset: Dataset) -> bool:
    """Returns whether `check_complete` finds nothing wrong."""
    try:
        dataset.check_complete()
    except Damaged:
        return False
    return True


def write_index(dataset: Location, split: str, domain: str, index: pa.Table) -> None:
    """Stores the index of one domain in one split."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, INDEX_SCHEMA) as writer:
        writer.write_table(index)
    _index_file(dataset, split, domain).write(sink.getvalue().to_pybytes())


def printable(path: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, which JSON and Parquet cannot hold."""
    return path.encode(errors="backslashreplace").decode()


def _index_file(dataset: Location, split: str, domain: str) -> Location:
    # Apart from the shards, so that their folders can be given whole to any Parquet reader.
    return dataset / "index" / split / f"{domain}.arrow"
