"""A note in the output folder, by which an interrupted translation is continued."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from i2i.data.shards import printable
from i2i.storage import Location, Stored

NOTE = ".i2i-unfinished.json"


class Unfinished(Stored):
    job: str
    """A digest of the model, the options and the inputs' versions."""
    before: dict[str, str]
    """The versions of the outputs that were there already, and so are not this job's."""


@contextmanager
def continuing(
    job: object, targets: dict[Location, Location], out: Location
) -> Iterator[dict[Location, Location]]:
    """Gives the targets that an earlier attempt at the same job has not written."""
    digest, note = hashlib.sha256(repr(job).encode()).hexdigest(), out / NOTE
    listed = {printable((out / file.path).path): file.version for file in out.files()}
    names = {source: printable(target.path) for source, target in targets.items()}
    versions = {name: listed[name] for name in names.values() if name in listed}
    unfinished = Unfinished.read(note) if note.exists() else None
    if unfinished is None or unfinished.job != digest:
        unfinished = Unfinished(job=digest, before=versions)
        unfinished.write(note)
    yield {
        source: targets[source]
        for source, name in names.items()
        if versions.get(name) in (None, unfinished.before.get(name))
    }
    note.delete()
