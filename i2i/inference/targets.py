"""Where each translation is written, and what is there already."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath

from i2i.data.images.limits import UnreadableImage
from i2i.data.loading.folders import READ_ERRORS, read_file
from i2i.errors import UserError
from i2i.inference.stamps import origin_for, origin_of
from i2i.storage.location import Location
from i2i.storage.prefetch import prefetch, threads_for

Targets = dict[Location, Location]
"""For each input file, its output file."""


def output_names(
    source: Location,
    paths: Sequence[str] | None,
    out: Location,
    ending_of: Callable[[Location], str],
) -> Targets:
    """Returns each input's output file in the folder `out`.

    `paths` are the files to translate in `source`, unless it is a single file.
    """
    inputs = {source.name: source} if paths is None else {path: source / path for path in paths}
    endings = {path: ending_of(file) for path, file in inputs.items()}
    names = {path: str(PurePosixPath(path).with_suffix(endings[path])) for path in inputs}
    # cat.jpg and cat.png keep their extensions, as cat.jpg.png and cat.png.png.
    while len(uses := Counter(name.casefold() for name in names.values())) < len(names):
        longer = {p: p + endings[p] for p, name in names.items() if uses[name.casefold()] > 1}
        if longer.items() <= names.items():  # They differ by letter case alone.
            break
        names |= longer
    return {file: out / names[path] for path, file in inputs.items()}


def check_spares_inputs(targets: Targets, keep: Sequence[Location]) -> None:
    """Refuses to put an output over an input. `keep` are inputs that have no output."""
    originals = {_resolved(file) for file in (*targets, *keep)}
    for target in targets.values():
        if _resolved(target) in originals:
            raise UserError(f"{target} is an input and would be overwritten. Use another --out.")


def check_lies_outside(out: Location, source: Location) -> None:
    """Refuses an output folder inside the folder of inputs."""
    if f"{_resolved(out)}/".startswith(f"{_resolved(source)}/"):
        raise UserError(f"--out must lie outside {source}, or outputs would mix with inputs.")


def existing_origins(outputs: Sequence[Location]) -> dict[Location, str | None]:
    """Returns the origin in the stamp of each output that exists, or None for a user's file.

    An empty file is left out, since some stores leave one when a writer is killed.
    """
    # Only the folders that outputs go to are listed. Others may be huge, or not ours to read.
    folders = {file.parent for file in outputs}
    occupied = {folder for folder in folders if folder.children()}
    candidates = [file for file in outputs if file.parent in occupied]

    def look_at(file: Location) -> dict[Location, str | None]:
        try:
            return {file: origin_of(data)} if (data := read_file(file)) else {}
        except FileNotFoundError:
            return {}
        except UnreadableImage:
            return {file: None}

    found = prefetch(look_at, candidates, threads_for(outputs[0]))
    return {file: origin for each in found for file, origin in each.items()}


def still_to_do(targets: Targets, origins: Mapping[Location, str | None], job: str) -> Targets:
    """Returns the targets without those that this job has made from the inputs as they are now."""

    def is_done(file: Location) -> bool:
        try:
            return origins[targets[file]] == origin_for(job, read_file(file))
        except READ_ERRORS:  # The translation reports it.
            return False

    written = [file for file, target in targets.items() if origins.get(target)]
    checks = prefetch(is_done, written, threads_for(next(iter(targets))))
    done = set(itertools.compress(written, checks))
    return {file: target for file, target in targets.items() if file not in done}


def _resolved(file: Location) -> str:
    return os.path.realpath(file.path) if file.is_local else str(file)
