"""Folders to Parquet shards, in parallel Ray tasks."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import ray

from i2i.data.ahead import ahead, threads_for
from i2i.data.layout import Layout, find_layout
from i2i.data.packing import listing_file, pack
from i2i.data.shards import MANIFEST, Dataset
from i2i.errors import UserError
from i2i.report.text import say, show_rejected
from i2i.stages.capacity import live_nodes
from i2i.stages.cluster import TASK_RETRIES, Cluster, beside_driver, gather
from i2i.storage import Location, Stored

# Up to this much, the driver's threads have finished before Ray's workers would have started.
SMALL_FILES = 10_000
SMALL_BYTES = 2**29


class Seen(Stored):
    """Maps a listing (paths, sizes and versions) to its content, so that nothing is read twice."""

    fingerprint: str


def survey(source: Location, root: Location) -> Dataset | Layout:
    """What is at `source`, at the cost of a listing."""
    # A folder of images may have a manifest.json of its own.
    files = (source / "train").files() if (source / MANIFEST).exists() else []
    if any(file.path.endswith(".parquet") for file in files):
        return Dataset.open(source.patiently())
    return find_layout(source, without=root)


def training_counts(found: Dataset | Layout) -> dict[str, int]:
    return found.manifest.counts["train"] if isinstance(found, Dataset) else found.training_counts()


def ingest(source: Location, found: Dataset | Layout, root: Location, cluster: Cluster) -> Dataset:
    dataset = (
        found
        if isinstance(found, Dataset)
        else _store(source.patiently(), found, root.patiently(), cluster)
    )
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
    seen = listing_file(source, layout, home)
    if seen.exists() and ((known := home / Seen.read(seen).fingerprint) / MANIFEST).exists():
        say(f"Already ingested: {known}")
        return Dataset.open(known)

    files = [file for group in layout.groups.values() for file in group]
    say(f"Ingesting {len(files):,} images from {source}")
    small = len(files) <= SMALL_FILES and sum(file.size for file in files) <= SMALL_BYTES

    def on_threads(function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> Iterable[Any]:
        return ahead(lambda job: function(*job), jobs, threads_for(source))

    def on_ray(function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> Iterable[Any]:
        cluster.connect()
        task: Any = ray.remote(function)
        # Other machines may not see a local path, and no GPU node is started just to read files.
        if not source.is_local and any(node.get("CPU") for node in live_nodes()):
            task = task.options(num_cpus=1, max_retries=TASK_RETRIES)
            at_once = int(sum(node.get("CPU", 0) for node in live_nodes()))
        else:
            task = task.options(num_cpus=0, label_selector=beside_driver())
            at_once = os.cpu_count() or 1
        return ahead(lambda job: gather([task.remote(*job)])[0], jobs, at_once)

    dataset = pack(source, layout, seen, on_threads if small and source.is_local else on_ray)
    Seen(fingerprint=dataset.manifest.fingerprint).write(seen)
    return dataset
