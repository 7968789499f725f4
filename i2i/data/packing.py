"""Writes a data set from folders of files. Its caller decides where the work runs."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from i2i.data.ahead import REMOTE_THREADS, ahead, threads_for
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
    files: Sequence[File]
    draft: Location


class Written(NamedTuple):
    content: str
    """A digest of the paths and bytes of all its files, the rejected too."""
    entries: pa.Table
    rejected: list[Rejected]


def listing_file(source: Location, layout: Layout, home: Location) -> Location:
    """Named after the files' paths, sizes and versions."""
    listing = _digest([str(source), list(layout.groups.values()), layout.unplaced])
    return home / "listings" / f"{listing}.json"


def pack(source: Location, layout: Layout, listing: Location, starmap: Starmap) -> Dataset:
    """Stores the images under their fingerprint, beside the folder of `listing`.

    Each file is read once, so the shards are written before their folder's name is known. The
    drafts are named after the listing, and a second attempt replaces those of the first.
    """
    groups = [
        (split, printable(domain), number, part)
        for (split, domain), files in layout.groups.items()
        for number, part in enumerate(_in_shards(files))
    ]
    shards = [
        Shard(split, domain, f"{split}/{domain}/part-{number:05d}.parquet", files, draft)
        for place, (split, domain, number, files) in enumerate(groups)
        for draft in [listing.parent / f"{listing.name}.{place}.draft"]
    ]
    written: list[Written] = list(starmap(_write_shard, [(source, shard) for shard in shards]))
    home = listing.parent.parent
    location = home / _digest([each.content for each in written])
    finished = (location / MANIFEST).exists()

    def place(shard: Shard) -> None:
        if finished:
            shard.draft.delete()
        else:
            shard.draft.move_to(location / shard.name)

    list(ahead(place, shards, threads_for(home)))
    if finished:
        return Dataset.open(location)

    manifest = Manifest(
        name=home.name, fingerprint=location.name, counts={}, shards={}, rejected=[]
    )
    indexes: dict[tuple[str, str], list[pa.Table]] = {}
    for shard, (_, entries, rejected) in zip(shards, written, strict=True):
        indexes.setdefault((shard.split, shard.domain), []).append(entries)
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


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _in_shards(files: Sequence[File]) -> Iterator[list[File]]:
    shard: list[File] = []
    size = 0
    for file in files:
        if shard and (len(shard) == SHARD_FILES or size + file.size > SHARD_BYTES):
            yield shard
            shard, size = [], 0
        shard.append(file)
        size += file.size
    yield shard


def _write_shard(source: Location, shard: Shard) -> Written:
    read = functools.partial(_read, source)
    contents = (
        map(read, shard.files) if source.is_local else ahead(read, shard.files, REMOTE_THREADS)
    )
    rows: list[dict[str, Any]] = []
    rejected, hashes = [], {}
    for file, (data, reason) in zip(shard.files, list(contents), strict=True):
        sha256 = hashes[file.path] = hashlib.sha256(data).hexdigest()
        try:
            image = {"bytes": data, "path": printable(file.path)}
            rows.append({"image": image, **describe(data)._asdict(), "sha256": sha256})
        except UnreadableImage as error:
            rejected.append(Rejected(path=printable(file.path), reason=reason or str(error)))
    sink = pa.BufferOutputStream()
    # Plain and uncompressed, so that one file can be read from the shard by its byte range.
    plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), sink, **plain)
    body = sink.getvalue().to_pybytes()
    shard.draft.write(body)

    entries, end = [], 0
    for row in rows:
        data, path = row["image"].values()
        # Parquet puts each value after its length, with a page's header here and there.
        start = body.index(len(data).to_bytes(4, "little") + data[:16], end) + 4
        end = start + len(data)
        entries.append(Entry(shard.name, path, row["sha256"], start, end)._asdict())
    return Written(_digest(hashes), pa.Table.from_pylist(entries, INDEX_SCHEMA), rejected)


def _read(source: Location, file: File) -> tuple[bytes, str | None]:
    try:
        # Asked for a range, a store is not first asked for the size. An empty file has no range.
        return (source / file.path).read(0 if file.size else None), None
    except (FileNotFoundError, StorageError) as error:
        # A remote store's failure may pass, and must not be recorded as a fact about the image.
        if not source.is_local:
            raise
        return b"", printable(str(error))
