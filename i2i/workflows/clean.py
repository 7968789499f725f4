"""`i2i clean`: what can be deleted without losing a model, a score, or a sweep's data."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from i2i.data.dataset.pixel_file import ENDING
from i2i.data.dataset.shards import MANIFEST, USED_BY
from i2i.errors import UserError
from i2i.results.lease import lease
from i2i.results.overview import SweepOverview
from i2i.results.paths import SweepFolder
from i2i.results.records import Identity
from i2i.settings.loading import load_settings
from i2i.storage.local import cache_folder
from i2i.storage.location import Location

Kind = Literal["caches", "states", "data"]
CONSEQUENCES: dict[Kind, str] = {
    "caches": "Caches are made again when they are needed.",
    "states": "Without its states, a sweep cannot be extended or get more trials in a later stage.",
    "data": "A data set can be ingested again only from the original images.",
}


class Leftover(NamedTuple):
    """Files or folders that can be deleted together."""

    kind: Kind
    description: str
    places: list[Location]
    size: int
    sweep: SweepFolder | None = None
    """The sweep that no driver may run while they are deleted."""


class SweepUse(NamedTuple):
    """What a sweep still needs."""

    sweep: SweepFolder
    fingerprint: str
    is_running: bool
    is_finished: bool
    start_from: str | None


def find_leftovers(root: Location) -> list[Leftover]:
    """Returns what can be deleted in a storage root, and in this machine's cache."""
    if SweepFolder(root).identity.exists():
        raise UserError(f"{root} is a sweep. Give its storage root, {root.parent.parent}.")
    if not any((root / name).children() for name in ("sweeps", "datasets")):
        raise UserError(f"{root} is no storage root: it holds no sweep and no data set.")
    folders = (SweepFolder(root / "sweeps" / name) for name in (root / "sweeps").children())
    uses = [_use(sweep) for sweep in folders if sweep.location.children() and _has_begun(sweep)]
    found = [*_in_cache(), *_in_sweeps(uses), *_in_datasets(root / "datasets", uses)]
    return sorted((each for each in found if each.size), key=lambda each: (each.kind, -each.size))


def delete_leftovers(leftovers: list[Leftover], kinds: Collection[Kind]) -> int:
    """Deletes the leftovers of these kinds, and returns the bytes that they took."""
    chosen = [each for each in leftovers if each.kind in kinds]
    for each in chosen:
        if each.sweep:
            with lease(each.sweep.location):
                _delete(each)
        else:
            _delete(each)
    return sum(each.size for each in chosen)


def _delete(leftover: Leftover) -> None:
    for place in leftover.places:
        place.delete()


def _has_begun(sweep: SweepFolder) -> bool:
    return any(file.exists() for file in (sweep.identity, sweep.launch, sweep.config))


def _use(sweep: SweepFolder) -> SweepUse:
    try:
        fingerprint = Identity.read(sweep.identity).settings["data"]
        if not sweep.launch.exists():  # It may be starting.
            return SweepUse(sweep, fingerprint, True, False, None)
        overview = SweepOverview.read(sweep)
        start_from = load_settings(str(sweep.config)).start_from
        is_finished = overview.stage() == "finished"
        return SweepUse(sweep, fingerprint, not overview.stopped, is_finished, start_from)
    except (UserError, FileNotFoundError) as error:
        raise UserError(
            f"Nothing is deleted, since it is not known what {sweep.location} needs: {error}"
        ) from error


def _in_cache() -> Iterator[Leftover]:
    folder = Location.of(cache_folder())
    files = [folder / name for name in folder.children() if name.endswith(ENDING)]
    yield Leftover("caches", f"decoded images in {folder}", files, sum(map(Location.size, files)))


def _in_sweeps(uses: list[SweepUse]) -> Iterator[Leftover]:
    # A longer run begins with a state of the sweep that it goes on from.
    needed = [f"{use.start_from}/" for use in uses if use.start_from and not use.is_finished]
    for sweep in (use.sweep for use in uses if use.is_finished):
        name = sweep.location.name
        yield _folders("caches", f"compiled code of {name}", [sweep.compiled], sweep)
        if not any(f"/sweeps/{name}/" in place for place in needed):
            states = [sweep.trial(trial).states for trial in sweep.trial_ids()]
            yield _folders("states", f"training states of {name}", states, sweep)


def _in_datasets(datasets: Location, uses: list[SweepUse]) -> Iterator[Leftover]:
    for name in datasets.children():
        for fingerprint in (datasets / name).children():
            folder, called = datasets / name / fingerprint, f"{name}/{fingerprint}"
            users = [use for use in uses if use.fingerprint == fingerprint]
            if _is_used_elsewhere(folder) or any(use.is_running for use in users):
                continue
            if not users and (folder / MANIFEST).exists():
                whole = _folders("data", f"data set {called}, which no sweep uses", [folder])
                # Without its manifest, a set that is half deleted is not taken for a whole one.
                yield whole._replace(places=[folder / MANIFEST, folder])
            else:
                yield _folders("caches", f"features of {called}", [folder / "features"])


def _is_used_elsewhere(dataset: Location) -> bool:
    """Whether a sweep in another root has left a note there. This machine may not see that root."""
    return bool((dataset / USED_BY).children())


def _folders(
    kind: Kind, description: str, folders: list[Location], sweep: SweepFolder | None = None
) -> Leftover:
    size = sum(file.size for folder in folders for file in folder.files())
    return Leftover(kind, description, folders, size, sweep)
