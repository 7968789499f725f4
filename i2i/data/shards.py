"""An ingested data set: Parquet shards of the original files, and a manifest written last."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from i2i.data.images import UnreadableImage, open_image
from i2i.errors import UserError
from i2i.storage import File, Location, StorageError, Stored

MANIFEST = "manifest.json"
SHARD_FILES = 256
SHARD_BYTES = 128 * 2**20
SCHEMA = pa.schema(
    {
        "image": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        "width": pa.int32(),
        "height": pa.int32(),
        "mode": pa.string(),
        "sha256": pa.string(),
    },
    metadata={"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})},
)


class Rejected(BaseModel):
    path: str
    reason: str


class Manifest(Stored):
    name: str
    fingerprint: str
    counts: dict[str, dict[str, int]]
    shards: dict[str, dict[str, list[str]]]
    rejected: list[Rejected]


@dataclass(frozen=True)
class Dataset:
    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> Self:
        return cls(location, Manifest.read(location / MANIFEST))

    def index(self, split: str, domain: str) -> list[tuple[str, str]]:
        """Each image's path and hash."""
        rows: list[tuple[str, str]] = []
        for shard in self.manifest.shards[split][domain]:
            with (self.location / shard).open() as file:
                table = pq.ParquetFile(file).read(["image.path", "sha256"]).flatten()
            rows += zip(table["image.path"].to_pylist(), table["sha256"].to_pylist(), strict=True)
        return rows

    def files(self, split: str, domain: str) -> Iterator[list[bytes]]:
        """The images' bytes, a shard at a time, in the order of `index`."""
        for shard in self.manifest.shards[split][domain]:
            table = pq.ParquetFile(pa.BufferReader((self.location / shard).read())).read()
            yield table.flatten()["image.bytes"].to_pylist()


def in_shards(files: Sequence[File]) -> Iterator[list[str]]:
    paths: list[str] = []
    size = 0
    for file in files:
        if paths and (len(paths) == SHARD_FILES or size + file.size > SHARD_BYTES):
            yield paths
            paths, size = [], 0
        paths.append(file.path)
        size += file.size
    yield paths


def hash_files(source: Location, paths: list[str]) -> list[str]:
    return [hashlib.sha256(_read(source / path)[0]).hexdigest() for path in paths]


def write_shard(
    source: Location, paths: list[str], hashes: list[str], shard: Location
) -> list[Rejected]:
    rows, rejected = [], []
    for path, sha256 in zip(paths, hashes, strict=True):
        data, reason = _read(source / path)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise UserError(f"{source / path} changed while it was ingested. Run this again.")
        try:
            image = open_image(data)
        except UnreadableImage as error:
            rejected.append(Rejected(path=printable(path), reason=reason or str(error)))
            continue
        rows.append(
            {
                "image": {"bytes": data, "path": printable(path)},
                "width": image.width,
                "height": image.height,
                "mode": image.mode,
                "sha256": sha256,
            }
        )
    sink = pa.BufferOutputStream()
    table = pa.Table.from_pylist(rows, SCHEMA)
    pq.write_table(table, sink, use_dictionary=False, write_statistics=False)
    shard.write(sink.getvalue().to_pybytes())
    return rejected


def printable(path: str) -> str:
    """A file name need not be UTF-8, but JSON and Parquet must."""
    return path.encode(errors="backslashreplace").decode()


def _read(file: Location) -> tuple[bytes, str | None]:
    try:
        return file.read(), None
    except (FileNotFoundError, StorageError) as error:
        # A remote store's failure may pass, and must not be recorded as a fact about the image.
        if not file.is_local:
            raise
        return b"", printable(str(error))
