"""Images to Parquet shards, in parallel Ray tasks."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import ray

from i2i.data.ahead import ahead, threads_for
from i2i.data.layout import Layout
from i2i.data.packing import pack
from i2i.data.shards import Dataset
from i2i.data.sources import Seen, Source
from i2i.errors import UserError
from i2i.report.data import show_summaries
from i2i.report.text import say, show_rejected
from i2i.stages.capacity import live_nodes
from i2i.stages.cluster import TASK_RETRIES, Cluster, beside_driver, gather

# Up to this much, the driver's threads have finished before Ray's workers would have started.
SMALL_FILES = 10_000
SMALL_BYTES = 2**29


def ingest(found: Dataset | Source, cluster: Cluster) -> Dataset:
    if isinstance(found, Dataset):
        (dataset := found).check_complete()
    elif known := found.ingested():
        say(f"Already ingested: {(dataset := known).location}")
    else:
        say(f"Ingesting {found.called}")
        with found.opened() as layout:
            patient = replace(layout, source=layout.source.patiently())
            dataset = _store(patient, found, cluster)
        Seen(fingerprint=dataset.manifest.fingerprint).write(found.listing)
    counts = dataset.manifest.counts
    show_summaries(dataset.manifest)
    show_rejected(dataset.manifest.rejected)
    if empty := [domain for domain, count in counts["train"].items() if not count]:
        raise UserError(f"None of the training images of {empty[0]!r} can be read.")
    return dataset


def _store(layout: Layout, found: Source, cluster: Cluster) -> Dataset:
    source, files = layout.source, [item.file for items in layout.groups.values() for item in items]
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

    starmap = on_threads if small and source.is_local else on_ray
    return pack(layout, found.listing, starmap, found.datasets)
