"""Writes a data set from folders of files. Its caller decides where the work runs."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from i2i.data.ahead import REMOTE_THREADS, ahead
from i2i.data.images import UnreadableImage, describe
from i2i.data.layout import Layout
from i2i.data.shards import (
    INDEX_SCHEMA,
    MANIFEST,
    Dataset,
    Entry,
    Manifest,
    Rejected,
    printable,
    write_index,
)
from i2i.errors import UserError
from i2i.storage import File, Location, StorageError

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
Starmap = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterable[Any]]


class Shard(NamedTuple):
    split: str
    domain: str
    name: str
    paths: list[str]


def pack(source: Location, layout: Layout, home: Location, starmap: Starmap) -> Dataset:
    """Stores the images in `home/<fingerprint>`, unless they are there."""
    shards = [
        Shard(split, name, f"{split}/{name}/part-{number:05d}.parquet", paths)
        for (split, domain), files in layout.groups.items()
        for name in [printable(domain)]
        for number, paths in enumerate(_in_shards(files))
    ]
    # The shards' folder is named after their content, so the files are hashed first.
    hashes = list(starmap(_hash_files, [(source, shard.paths) for shard in shards]))
    location = home / digest([[shard.paths for shard in shards], hashes])
    if (location / MANIFEST).exists():
        return Dataset.open(location)

    manifest = Manifest(
        name=home.name, fingerprint=location.name, counts={}, shards={}, rejected=[]
    )
    jobs = [(source, shard, own, location) for shard, own in zip(shards, hashes, strict=True)]
    indexes: dict[tuple[str, str], list[pa.Table]] = {}
    for shard, (index, rejected) in zip(shards, starmap(_write_shard, jobs), strict=True):
        indexes.setdefault((shard.split, shard.domain), []).append(index)
        manifest.shards.setdefault(shard.split, {}).setdefault(shard.domain, []).append(shard.name)
        manifest.rejected += rejected
    for (split, domain), parts in indexes.items():
        write_index(location, split, domain, parts)
        manifest.counts.setdefault(split, {})[domain] = sum(map(len, parts))
    manifest.rejected += [
        Rejected(path=printable(path), reason="not in a domain's folder")
        for path in layout.unplaced
    ]
    manifest.write(location / MANIFEST)
    return Dataset(location, manifest)


def digest(value: object) -> str:
    sha256 = hashlib.sha256()
    for piece in json.JSONEncoder().iterencode(value):  # Never the whole text at once.
        sha256.update(piece.encode())
    return sha256.hexdigest()[:16]


def _in_shards(files: Sequence[File]) -> Iterator[list[str]]:
    paths: list[str] = []
    size = 0
    for file in files:
        if paths and (len(paths) == SHARD_FILES or size + file.size > SHARD_BYTES):
            yield paths
            paths, size = [], 0
        paths.append(file.path)
        size += file.size
    yield paths


def _hash_files(source: Location, paths: list[str]) -> list[str]:
    return [hashlib.sha256(data).hexdigest() for data, _ in _read_all(source, paths)]


def _write_shard(
    source: Location, shard: Shard, hashes: list[str], dataset: Location
) -> tuple[pa.Table, list[Rejected]]:
    """Returns the shard's part of the index, and the files that it left out."""
    rows: list[dict[str, Any]] = []
    rejected = []
    files = zip(shard.paths, hashes, _read_all(source, shard.paths), strict=True)
    for path, sha256, (data, reason) in files:
        if hashlib.sha256(data).hexdigest() != sha256:
            raise UserError(f"{source / path} changed while it was ingested. Run this again.")
        try:
            image = {"bytes": data, "path": printable(path)}
            rows.append({"image": image, **describe(data)._asdict(), "sha256": sha256})
        except UnreadableImage as error:
            rejected.append(Rejected(path=printable(path), reason=reason or str(error)))
    sink = pa.BufferOutputStream()
    # Plain and uncompressed, so that one file can be read from the shard by its byte range.
    plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), sink, **plain)
    body = sink.getvalue().to_pybytes()
    (dataset / shard.name).write(body)

    entries, end = [], 0
    for row in rows:
        data, path = row["image"].values()
        # Parquet puts each value after its length, with a page's header here and there.
        start = body.index(len(data).to_bytes(4, "little") + data[:16], end) + 4
        end = start + len(data)
        entries.append(Entry(shard.name, path, row["sha256"], start, end)._asdict())
    return pa.Table.from_pylist(entries, INDEX_SCHEMA), rejected


def _read_all(source: Location, paths: list[str]) -> list[tuple[bytes, str | None]]:
    files = (source / path for path in paths)
    return list(map(_read, files)) if source.is_local else list(ahead(_read, files, REMOTE_THREADS))


def _read(file: Location) -> tuple[bytes, str | None]:
    try:
        return file.read(), None
    except (FileNotFoundError, StorageError) as error:
        # A remote store's failure may pass, and must not be recorded as a fact about the image.
        if not file.is_local:
            raise
        return b"", printable(str(error))
