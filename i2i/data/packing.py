"""Writes a data set from folders of files. Its caller decides where the work runs."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from i2i.data.ahead import REMOTE_THREADS, ahead, threads_for
from i2i.data.images import UnreadableImage, cut_half, describe
from i2i.data.layout import Item, Layout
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
from i2i.storage import Location, StorageError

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
    items: Sequence[Item]
    draft: Location


class Written(NamedTuple):
    content: str
    """A digest of its place, and of the paths and bytes of all its files, the rejected too."""
    entries: pa.Table
    rejected: list[Rejected]


def pack(layout: Layout, listing: Location, starmap: Starmap) -> Dataset:
    """Stores the images under their fingerprint, beside the folder of `listing`.

    Each file is read once, so the shards are written before their folder's name is known. The
    drafts are named after the listing, and a second attempt replaces those of the first.
    """
    groups = [
        (split, printable(domain), number, part)
        for (split, domain), items in layout.groups.items()
        for number, part in enumerate(_in_shards(items))
    ]
    shards = [
        Shard(split, domain, f"{split}/{domain}/part-{number:05d}.parquet", items, draft)
        for place, (split, domain, number, items) in enumerate(groups)
        for draft in [listing.parent / f"{listing.name}.{place}.draft"]
    ]
    written: list[Written] = list(
        starmap(_write_shard, [(layout.source, shard) for shard in shards])
    )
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
        Rejected(path=printable(path), reason=printable(reason)) for path, reason in layout.unplaced
    ]
    manifest.write(location / MANIFEST)
    return Dataset(location, manifest)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _in_shards(items: Sequence[Item]) -> Iterator[list[Item]]:
    shard: list[Item] = []
    size = 0
    for item in items:
        if shard and (len(shard) == SHARD_FILES or size + item.file.size > SHARD_BYTES):
            yield shard
            shard, size = [], 0
        shard.append(item)
        size += item.file.size
    yield shard


def _write_shard(source: Location, shard: Shard) -> Written:
    read = functools.partial(_read, source)
    contents = (
        map(read, shard.items) if source.is_local else ahead(read, shard.items, REMOTE_THREADS)
    )
    rows: list[dict[str, Any]] = []
    rejected, pairs, content = [], [], [shard.name]
    for (file, pair, half), (data, reason) in zip(shard.items, list(contents), strict=True):
        sha256, path = hashlib.sha256(data).hexdigest(), printable(file.path)
        content.append(f"{file.path} {sha256} {pair} {half}")
        try:
            if half is not None:
                sha256 = hashlib.sha256(data := cut_half(data, half)).hexdigest()
            image = {"bytes": data, "path": path}
            rows.append({"image": image, **describe(data)._asdict(), "sha256": sha256})
            pairs.append(pair and printable(pair))
        except UnreadableImage as error:
            if not half:  # The left half has named the file.
                rejected.append(Rejected(path=path, reason=reason or str(error)))
    sink = pa.BufferOutputStream()
    # Plain and uncompressed, so that one file can be read from the shard by its byte range.
    plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), sink, **plain)
    body = sink.getvalue().to_pybytes()
    shard.draft.write(body)

    entries, end = [], 0
    for row, pair in zip(rows, pairs, strict=True):
        data, path = row["image"].values()
        # Parquet puts each value after its length, with a page's header here and there.
        start = body.index(len(data).to_bytes(4, "little") + data[:16], end) + 4
        end = start + len(data)
        entries.append(Entry(shard.name, path, row["sha256"], start, end, pair)._asdict())
    return Written(_digest(content), pa.Table.from_pylist(entries, INDEX_SCHEMA), rejected)


def _read(source: Location, item: Item) -> tuple[bytes, str | None]:
    file = item.file
    try:
        # Asked for a range, a store is not first asked for the size. An empty file has no range.
        return (source / file.path).read(0 if file.size else None), None
    except (FileNotFoundError, StorageError) as error:
        # A remote store's failure may pass, and must not be recorded as a fact about the image.
        if not source.is_local:
            raise
        return b"", printable(str(error))
