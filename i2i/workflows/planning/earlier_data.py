"""Tells how a launch's data differs from that of an earlier sweep."""

from typing import NamedTuple

from i2i.data.dataset.shards import Dataset, find_dataset
from i2i.errors import UserError
from i2i.storage.location import Location

MOST_NAMED = 3


class DataChange(NamedTuple):
    """The difference between two data sets."""

    shared: float
    """The share of the earlier images that the new set has too, under any name."""
    description: str
    earlier: Location


def data_change(root: Location, earlier_fingerprint: str, now: Dataset) -> DataChange | None:
    """Compares the two sets' indexes. It gives None if the earlier set is not in this root."""
    try:
        if not (earlier := find_dataset(root / "datasets", earlier_fingerprint)):
            return None
        before = _files(earlier)
    except (UserError, FileNotFoundError):
        return None
    after = _files(now)
    kinds = {
        "added": after.keys() - before.keys(),
        "removed": before.keys() - after.keys(),
        "changed": {key for key in before.keys() & after.keys() if before[key] != after[key]},
    }
    parts = []
    for kind, keys in kinds.items():
        if paths := sorted({path for _, _, path in keys}):
            named = paths[:MOST_NAMED] + (["…"] if len(paths) > MOST_NAMED else [])
            parts.append(f"{len(paths):,} image(s) {kind} ({', '.join(named)})")
    hashes = set(before.values())
    shared = len(hashes & set(after.values())) / max(len(hashes), 1)
    return DataChange(
        shared, "; ".join(parts) or "other files are left out or paired", earlier.location
    )


def _files(dataset: Dataset) -> dict[tuple[str, str, str], str]:
    """The hash of each image, by its split, domain and path."""
    files = {}
    for split, domains in dataset.manifest.counts.items():
        for domain in domains:
            index = dataset.index(split, domain)
            for path, sha256 in zip(index.column("path"), index.column("sha256"), strict=True):
                files[split, domain, path] = sha256
    return files
