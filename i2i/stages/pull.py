"""Copies models out of a sweep. It needs neither Ray nor torch."""

from i2i.errors import UserError
from i2i.inference.card import CARD, ModelCard, copy_model, read_card
from i2i.methods import METHODS
from i2i.stages.overview import open_sweep
from i2i.stages.records import Pointer, SweepFolder, best_so_far
from i2i.storage import Location


def pull(
    location: Location, out: Location, method: str | None, trial: str | None
) -> dict[str, ModelCard]:
    """Puts each model in `out/<method>`."""
    sweep = open_sweep(location)
    sources = _sources(sweep, trial)
    try:
        cards = _copy(sources, out, method)
    except (FileNotFoundError, UserError):
        # A trial that ends removes all its models but the best, which may have become another.
        if (now := _sources(sweep, trial)) == sources:
            raise
        cards = _copy(now, out, method)
    for name in cards if sweep.report.exists() else ():
        (out / name / sweep.report.name).write(sweep.report.read())
    return cards


def find_model(location: Location, method: str | None) -> Location:
    """A sweep stands for its best model."""
    if (sweep := SweepFolder(location)).identity.exists():
        models = _sources(sweep, None)
    else:
        models = {read_card(location).method: location}
    if method is None and len(models) == 1:
        return models.popitem()[1]
    if method not in models:
        raise UserError(
            f"{location} has a model of {' and of '.join(models)}. Name one with --method."
        )
    return models[method]


def _copy(sources: dict[str, Location], out: Location, method: str | None) -> dict[str, ModelCard]:
    if method not in (None, "all", *sources):
        raise UserError(f"There is no {method} model to pull, only: {', '.join(sources)}.")
    sources = {name: folder for name, folder in sources.items() if method in (None, "all", name)}
    for name, folder in sources.items():
        if (out / name / CARD).exists() and read_card(out / name).checksums != read_card(
            folder
        ).checksums:
            raise UserError(f"{out / name} holds another model. Remove it, or use another --out.")
    return {name: copy_model(folder, out / name) for name, folder in sources.items()}


def _sources(sweep: SweepFolder, trial: str | None) -> dict[str, Location]:
    """The published models, and for a method that has none yet, its best so far."""
    if trial:
        return _of_trial(sweep, trial)
    pointers = {name: file for name in METHODS if (file := sweep.pointer(name)).exists()}
    published = {name: sweep.published(Pointer.read(file).model) for name, file in pointers.items()}
    best = best_so_far(sweep.records()) if len(published) < len(METHODS) else {}
    so_far = {name: sweep.trial(r.id).model(r.best_step or 0) for name, r in best.items()}
    if not published and not so_far:
        raise UserError(f"{sweep.location} has no model yet. Each validation stores one.")
    return dict(sorted((so_far | published).items()))


def _of_trial(sweep: SweepFolder, trial: str) -> dict[str, Location]:
    scored = {record.id: record for record in sweep.records() if record.best_step}
    if trial not in scored:
        raise UserError(f"No trial {trial} has a model. These have: {', '.join(scored) or 'none'}.")
    record = scored[trial]
    return {record.method: sweep.trial(trial).model(record.best_step or 0)}
