"""Writes a data set from folders of files. Its caller decides where the work runs."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from i2i.data.dataset.shards import (
    INDEX_SCHEMA,
    MANIFEST,
    Dataset,
    Manifest,
    Rejected,
    find_dataset,
    is_complete,
    printable,
    write_index,
)
from i2i.data.images.codec import cut_half, describe
from i2i.data.images.limits import TooManyChannels, UnreadableImage, check_file_size
from i2i.data.images.plain_files import as_plain
from i2i.data.ingest.layout import Item, Layout
from i2i.data.ingest.summaries import summarise
from i2i.errors import StorageError
from i2i.storage.location import Location
from i2i.storage.prefetch import REMOTE_THREADS, prefetch, threads_for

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
    """One Parquet file that is to be written."""

    split: str
    domain: str
    name: str
    items: Sequence[Item]
    draft: Location


class WrittenShard(NamedTuple):
    """The result of writing one shard."""

    content: str
    """A digest of its place, and of the paths and bytes of all its files, the rejected too."""
    entries: pa.Table
    rejected: list[Rejected]


def pack(
    layout: Layout, listing: Location, starmap: Starmap, datasets: Location | None = None
) -> Dataset:
    """Stores the images under their fingerprint, beside the folder of `listing`.

    If `datasets` has a set with the same content, that one is used, and repaired if need be.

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
    written: list[WrittenShard] = list(
        starmap(_write_shard, [(layout.source, layout.channels, shard) for shard in shards])
    )
    home = listing.parent.parent
    fingerprint = _digest([each.content for each in written])
    known = find_dataset(datasets, fingerprint) if datasets else None
    location = known.location if known else home / fingerprint
    finished = known is not None and is_complete(known)

    def place(shard: Shard) -> None:
        if finished:
            shard.draft.delete()
        else:
            shard.draft.move_to(location / shard.name)

    list(prefetch(place, shards, threads_for(home)))
    if finished:
        return Dataset.open(location)

    parts: dict[tuple[str, str], list[WrittenShard]] = {}
    names: dict[str, dict[str, list[str]]] = {}
    for shard, each in zip(shards, written, strict=True):
        parts.setdefault((shard.split, shard.domain), []).append(each)
        names.setdefault(shard.split, {}).setdefault(shard.domain, []).append(shard.name)
    indexes = {key: pa.concat_tables(w.entries for w in own) for key, own in parts.items()}
    for (split, domain), index in indexes.items():
        write_index(location, split, domain, index)
    # Both halves of a file that holds two pictures are rejected, and it is named once.
    rejected = {file.path: file for each in written for file in each.rejected}
    unplaced = [Rejected(path=printable(p), reason=printable(r)) for p, r in layout.unplaced]
    unreadable = {key: sum(len(each.rejected) for each in own) for key, own in parts.items()}
    manifest = Manifest(
        name=location.parent.name,
        fingerprint=location.name,
        counts={split: {d: len(indexes[split, d]) for d in own} for split, own in names.items()},
        shards=names,
        rejected=[*rejected.values(), *unplaced],
        summaries=summarise(indexes, unreadable),
        notes=[printable(note) for note in layout.notes],
    )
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


def _write_shard(source: Location, channels: Sequence[int] | None, shard: Shard) -> WrittenShard:
    read = functools.partial(_read, source)
    contents = (
        map(read, shard.items) if source.is_local else prefetch(read, shard.items, REMOTE_THREADS)
    )
    rows: list[dict[str, Any]] = []
    rejected, content = [], [shard.name]
    for (file, pair, half), (data, reason) in zip(shard.items, list(contents), strict=True):
        sha256, path = hashlib.sha256(data).hexdigest(), printable(file.path)
        content.append(f"{file.path} {sha256} {pair} {half}")
        try:
            plain = as_plain(original := data, channels)
            data = plain if half is None else cut_half(plain, half)
            if data is not original:
                sha256 = hashlib.sha256(data).hexdigest()
            described = describe(data)
            if plain is not original or described.sample_type not in (None, "uint16"):
                # Only here, so that a set of ordinary files keeps its fingerprint in any release.
                content.append(f"read with channels {channels}")
            image = {"bytes": data, "path": path}
            facts = {"path": path, "sha256": sha256, "pair": pair and printable(pair)}
            rows.append({"image": image, **facts, **described._asdict()})
        except UnreadableImage as error:
            rejected.append(Rejected(path=path, reason=reason or str(error)))
            if isinstance(error, TooManyChannels):
                content.append("needs channels")
    sink = pa.BufferOutputStream()
    # Plain and uncompressed, so that one file can be read from the shard by its byte range.
    options = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), sink, **options)
    body = sink.getvalue().to_pybytes()
    shard.draft.write(body)

    end = 0
    for row in rows:
        data = row["image"]["bytes"]
        # Parquet puts each value after its length, with a page's header here and there.
        start = body.index(len(data).to_bytes(4, "little") + data[:16], end) + 4
        end = start + len(data)
        row |= {"shard": shard.name, "start": start, "end": end}
    return WrittenShard(_digest(content), pa.Table.from_pylist(rows, INDEX_SCHEMA), rejected)


def _read(source: Location, item: Item) -> tuple[bytes, str | None]:
    file = item.file
    try:
        check_file_size(file.size)
        # Asked for a range, a store is not first asked for the size. An empty file has no range.
        return (source / file.path).read(0 if file.size else None), None
    except UnreadableImage as error:
        return b"", str(error)
    except (FileNotFoundError, StorageError) as error:
        # A remote store's failure may pass, and must not be recorded as a fact about the image.
        if not source.is_local:
            raise
        return b"", printable(str(error))
