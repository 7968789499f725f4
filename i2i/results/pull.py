"""Copies models out of a sweep."""

from i2i.errors import Damaged, UserError
from i2i.models.card import CARD, CRITIC, WEIGHTS, ModelCard, model_files, read_card
from i2i.models.readme import model_readme
from i2i.results.best import best_so_far
from i2i.results.overview import sweep_at
from i2i.results.paths import README, SweepFolder
from i2i.storage.hub import fetch_folder
from i2i.storage.location import Location
from i2i.storage.ownership import check_replaceable, remove_own_files, write_files


def pull(
    location: Location,
    out: Location,
    method: str | None,
    trial: str | None,
    overwrite: bool = False,
) -> dict[str, ModelCard]:
    """Puts each model in `out/<method>`. If one cannot be put there, none is.

    The winner for the other direction, if there is one, goes to `out/<method>-reverse`.
    """
    sweep = sweep_at(location)
    models = _files_to_pull(sweep, method, trial)
    if not trial and (reverse := sweep.reverse()):
        for name in reverse.published_models().keys() & models.keys():
            models[f"{name}-reverse"] = _files_to_pull(reverse, name, None)[name]
    folders = {out / name: files for name, files in models.items()}
    others = [folder for folder, files in folders.items() if _holds_another_model(folder, files)]
    if not overwrite:
        if others:
            raise UserError(
                f"{others[0]} holds another model. Use another --out, or add --overwrite."
            )
        for folder, files in folders.items():
            check_replaceable(folder, files)
    for folder, files in folders.items():
        if folder in others:
            remove_own_files(folder)  # Its pictures and scores would pass for the new model's.
        write_files(folder, files)
    return {name: read_card(out / name) for name in models}


def find_model(location: Location, method: str | None) -> Location:
    """Returns the model folder that a location stands for. A sweep stands for its best model."""
    if str(location).startswith("hf://"):
        location = Location.of(fetch_folder(location.path, [CARD, WEIGHTS, CRITIC]))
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


def _files_to_pull(
    sweep: SweepFolder, method: str | None, trial: str | None
) -> dict[str, dict[str, bytes]]:
    sources = _sources(sweep, trial)
    try:
        models = _read(sources, method)
    except (FileNotFoundError, UserError):
        # A trial that ends removes all its models but the best, which may have become another.
        if (now := _sources(sweep, trial)) == sources:
            raise
        models = _read(now, method)
    report = {sweep.report.name: sweep.report.read()} if sweep.report.exists() else {}
    for name, files in models.items():
        # Always made anew, so that untested models and those of earlier releases have it too.
        readme = model_readme(ModelCard.model_validate_json(card := files.pop(CARD))).encode()
        models[name] = report | files | {README: readme, CARD: card}
    return models


def _read(sources: dict[str, Location], method: str | None) -> dict[str, dict[str, bytes]]:
    if method not in (None, "all", *sources):
        raise UserError(f"There is no {method} model to pull, only: {', '.join(sources)}.")
    wanted = [name for name in sources if method in (None, "all", name)]
    return {name: model_files(sources[name]) for name in wanted}


def _holds_another_model(folder: Location, files: dict[str, bytes]) -> bool:
    try:
        present = read_card(folder).checksums
    except UserError:  # It has no card, or a file of the user's by that name.
        return False
    return present != ModelCard.model_validate_json(files[CARD]).checksums


def _sources(sweep: SweepFolder, trial: str | None) -> dict[str, Location]:
    """The published models, and for a method that has none yet, its best so far."""
    if trial:
        return _of_trial(sweep, trial)
    published = sweep.published_models()
    try:
        records = sweep.records()
    except Damaged:  # A damaged trial does not keep anyone from the models that are published.
        if not published:
            raise
        records = []
    so_far = {name: sweep.best_model(record) for name, record in best_so_far(records).items()}
    if not published and not so_far:
        scored = ", ".join(record.id for record in records if record.best_step)
        remedy = f"Name one with --trial: {scored}." if scored else "Each validation stores one."
        raise UserError(f"{sweep.location} has no model yet from a sound trial. {remedy}")
    return dict(sorted((so_far | published).items()))


def _of_trial(sweep: SweepFolder, trial: str) -> dict[str, Location]:
    """The trial's best model, with its test scores if it has been tested."""
    scored = {record.id: record for record in sweep.records() if record.best_step}
    if trial not in scored:
        raise UserError(f"No trial {trial} has a model. These have: {', '.join(scored) or 'none'}.")
    record = scored[trial]
    tested = sweep.tested_model(record)
    return {record.method: tested if (tested / README).exists() else sweep.best_model(record)}
