"""Copies models out of a sweep. It needs neither Ray nor torch."""

from i2i.errors import UserError
from i2i.inference.card import CARD, ModelCard, copy_model, read_card
from i2i.methods import METHODS
from i2i.stages.records import Pointer, SweepFolder
from i2i.storage import Location


def pull(
    location: Location, out: Location, method: str | None, trial: str | None
) -> dict[str, ModelCard]:
    """Puts each model in `out/<method>`."""
    sweep = SweepFolder(location)
    if not sweep.identity.exists():
        near = [str(location / "sweeps" / name) for name in (location / "sweeps").children()]
        remedy = f"It holds {', '.join(near)}." if near else "Give ROOT/sweeps/NAME."
        raise UserError(f"{location} is not a sweep. {remedy}")
    sources = _of_trial(sweep, trial) if trial else _published(sweep)
    if method not in (None, "all", *sources):
        raise UserError(f"There is no {method} model to pull, only: {', '.join(sources)}.")
    sources = {name: folder for name, folder in sources.items() if method in (None, "all", name)}
    for name, folder in sources.items():
        if (out / name / CARD).exists() and read_card(out / name).checksums != read_card(
            folder
        ).checksums:
            raise UserError(f"{out / name} holds another model. Remove it, or use another --out.")
    return {name: copy_model(folder, out / name) for name, folder in sources.items()}


def _published(sweep: SweepFolder) -> dict[str, Location]:
    pointers = {name: file for name in METHODS if (file := sweep.pointer(name)).exists()}
    if not pointers:
        raise UserError(
            f"{sweep.location} has published nothing yet. --trial pulls a trial's best."
        )
    return {name: sweep.published(Pointer.read(file).model) for name, file in pointers.items()}


def _of_trial(sweep: SweepFolder, trial: str) -> dict[str, Location]:
    scored = {record.id: record for record in sweep.records() if record.best_step}
    if trial not in scored:
        raise UserError(f"No trial {trial} has a model. These have: {', '.join(scored) or 'none'}.")
    record = scored[trial]
    return {record.method: sweep.trial(trial).model(record.best_step or 0)}
