"""Folders to Parquet shards, in parallel Ray tasks."""

import hashlib
import json
import re

import ray

from i2i.data.layout import Layout, find_layout
from i2i.data.shards import (
    MANIFEST,
    Dataset,
    Manifest,
    Rejected,
    hash_files,
    in_shards,
    printable,
    write_shard,
)
from i2i.errors import UserError
from i2i.report.text import say, show_rejected
from i2i.stages.cluster import Cluster, gather, placement_for
from i2i.storage import Location, Stored


class Seen(Stored):
    """Maps a listing (paths, sizes and versions) to its content, so that nothing is read twice."""

    fingerprint: str


def survey(source: Location, root: Location) -> Dataset | Layout:
    """What is at `source`, at the cost of a listing."""
    # A folder of images may have a manifest.json of its own.
    files = (source / "train").files() if (source / MANIFEST).exists() else []
    if any(file.path.endswith(".parquet") for file in files):
        return Dataset.open(source)
    return find_layout(source, without=root)


def training_counts(found: Dataset | Layout) -> dict[str, int]:
    return found.manifest.counts["train"] if isinstance(found, Dataset) else found.training_counts()


def ingest(source: Location, found: Dataset | Layout, root: Location, cluster: Cluster) -> Dataset:
    dataset = found if isinstance(found, Dataset) else _store(source, found, root, cluster)
    counts = dataset.manifest.counts
    for split, domains in counts.items():
        say(f"{split}: " + ", ".join(f"{count:,} {domain}" for domain, count in domains.items()))
    show_rejected(dataset.manifest.rejected)
    if empty := [domain for domain, count in counts["train"].items() if not count]:
        raise UserError(f"None of the training images of {empty[0]!r} can be read.")
    return dataset


def _store(source: Location, layout: Layout, root: Location, cluster: Cluster) -> Dataset:
    name = re.sub(r"[^\w.+-]+", "-", source.name).strip(".+-")[:60] or "data"
    home = root / "datasets" / name
    listing = _digest([str(source), list(layout.groups.values()), layout.unplaced])
    seen = home / "listings" / f"{listing}.json"
    if seen.exists() and ((known := home / Seen.read(seen).fingerprint) / MANIFEST).exists():
        say(f"Already ingested: {known}")
        return Dataset.open(known)

    say(f"Ingesting {sum(map(len, layout.groups.values())):,} images from {source}")
    cluster.connect()
    shards = {
        (split, printable(domain), number): paths
        for (split, domain), files in layout.groups.items()
        for number, paths in enumerate(in_shards(files))
    }
    placement = placement_for(source)
    hasher = ray.remote(hash_files).options(**placement)
    writer = ray.remote(write_shard).options(**placement)
    # The shards' folder is named after their content, so the files are hashed first.
    hashes = gather([hasher.remote(source, paths) for paths in shards.values()])
    fingerprint = _digest([list(shards.values()), hashes])
    location = home / fingerprint
    if not (location / MANIFEST).exists():
        names = [f"{split}/{domain}/part-{number:05d}.parquet" for split, domain, number in shards]
        jobs = zip(shards.values(), hashes, names, strict=True)
        rejects = gather([writer.remote(source, p, h, location / shard) for p, h, shard in jobs])
        manifest = Manifest(name=name, fingerprint=fingerprint, counts={}, shards={}, rejected=[])
        for ((split, domain, _), paths), shard, bad in zip(
            shards.items(), names, rejects, strict=True
        ):
            counts = manifest.counts.setdefault(split, {})
            counts[domain] = counts.get(domain, 0) + len(paths) - len(bad)
            manifest.shards.setdefault(split, {}).setdefault(domain, []).append(shard)
            manifest.rejected += bad
        manifest.rejected += [
            Rejected(path=printable(path), reason="not in a domain's folder")
            for path in layout.unplaced
        ]
        manifest.write(location / MANIFEST)
    Seen(fingerprint=fingerprint).write(seen)
    return Dataset.open(location)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
