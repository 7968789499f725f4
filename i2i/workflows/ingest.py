"""Stores images as Parquet shards, in parallel, unless that has been done."""

from dataclasses import replace
from functools import partial

from i2i.data.dataset.shards import Dataset
from i2i.data.ingest.layout import Layout
from i2i.data.ingest.sources import IngestedListing, Source
from i2i.data.ingest.writer import pack
from i2i.errors import UserError
from i2i.report.data import show_summaries
from i2i.terminal.output import say, show_rejected
from i2i.tuning.runner import LocalRunner, Runner

# Up to this much, the driver's threads have finished before Ray's workers would have started.
SMALL_FILES = 10_000
SMALL_BYTES = 2**29


def ingest(found: Dataset | Source, runner: Runner) -> Dataset:
    """Returns the stored data set for a source, and prints what it holds."""
    if isinstance(found, Dataset):
        (dataset := found).check_complete()
    elif known := found.ingested():
        say(f"Already ingested: {(dataset := known).location}")
    else:
        say(f"Ingesting {found.called}")
        with found.opened() as layout:
            patient = replace(layout, source=layout.source.patiently())
            dataset = _store(patient, found, runner)
        IngestedListing(fingerprint=dataset.manifest.fingerprint).write(found.listing)
    counts = dataset.manifest.counts
    show_summaries(dataset.manifest)
    show_rejected(dataset.manifest.rejected)
    if empty := [domain for domain, count in counts["train"].items() if not count]:
        raise UserError(f"None of the training images of {empty[0]!r} can be read.")
    return dataset


def _store(layout: Layout, found: Source, runner: Runner) -> Dataset:
    source, files = layout.source, [item.file for items in layout.groups.values() for item in items]
    small = len(files) <= SMALL_FILES and sum(file.size for file in files) <= SMALL_BYTES
    chosen = LocalRunner() if small and source.is_local else runner
    return pack(layout, found.listing, partial(chosen.map_files, source), found.datasets)
