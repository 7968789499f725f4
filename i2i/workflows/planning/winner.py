"""The settings that train a sweep's winner again, for longer, or on all of its data."""

import shlex
from pathlib import PurePath
from typing import Any

import yaml

from i2i.config import BudgetSettings, ExperimentSettings, TrackerSettings
from i2i.data.dataset.shards import find_dataset
from i2i.errors import UserError
from i2i.models.card import ModelCard, read_card, settings_of
from i2i.results.overview import sweep_at
from i2i.results.paths import SweepFolder
from i2i.results.pull import find_model
from i2i.results.records import Identity, Launch
from i2i.settings.loading import load_settings
from i2i.settings.model import Settings
from i2i.settings.recipes import merged
from i2i.storage.location import Location

LONGEST_STEM = 80  # A sweep's name has at most 100 characters.


def winner_document(settings: Settings, card: ModelCard, stage: str) -> dict[str, Any]:
    """Returns the settings that gave a winner, with its tuned values and with no search.

    `stage` is the stage of its trial. The stages after that are switched off.
    """
    method = settings_of(card).ending_with(stage)
    alone = {"method": card.method, card.method: method, "name": None, "both_directions": False}
    alone |= {"experiment": ExperimentSettings(), "budget": BudgetSettings()}
    return settings.model_copy(update=alone).document()


def winner_config(settings: Settings, card: ModelCard, stage: str) -> bytes:
    """Returns a model's config.yaml. It is handed on, so it names no place and no tracker."""
    document = winner_document(settings, card, stage)
    del document["storage"], document["compute"]
    document["compute"] = {"precision": settings.compute.precision}
    document |= {"data": card.data_name, "workers": 1, "trackers": TrackerSettings().harmless()}
    document["evaluation"] = card.evaluation.model_dump(mode="json")
    for section, key in ((document, "start_from"), (document["layout"], "table")):
        section[key] = section[key] and PurePath(section[key]).name
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True).encode()


def places_for(config: Location) -> dict[str, Any]:
    """Returns the places that a winner's config.yaml leaves out, while it lies in its sweep."""
    sweep = SweepFolder(config.parent.parent.parent)
    if config.parent.parent.name != "best" or not sweep.launch.exists():
        return {}
    stored = load_settings(str(sweep.config))
    files = stored.evaluation.model_dump(include={"weights", "segmenter"})
    return _places(sweep) | {"start_from": stored.start_from, "evaluation": files}


def longer(location: Location, method: str | None, steps: int | None) -> dict[str, Any]:
    """Returns the settings that train a winner for `steps` more, by default as long again."""
    sweep, card, document = _winner(location, method)
    record = sweep.trial(card.trial or "").record()
    assert record
    if not sweep.trial(record.id).state(record.step).exists():
        raise UserError(
            f"The training state of {record.id} has been deleted. To go on from its weights alone, "
            f"use `i2i train --start-from {shlex.quote(str(location))}`."
        )
    total = record.step + (steps or settings_of(card).steps)
    own = {"steps_done": record.step, "steps": total}
    changes = {"name": _name(sweep, card, str(total)), "start_from": str(sweep.best_model(record))}
    return merged(document, changes | {card.method: own})


def on_all_data(location: Location, method: str | None) -> dict[str, Any]:
    """Returns the settings that train a winner anew, on its validation images too."""
    sweep, card, document = _winner(location, method)
    changes: dict[str, Any] = {"name": _name(sweep, card, "refit"), "evaluation": {"refit": True}}
    if settings_of(card).steps_done:  # It takes all the steps that it and its parents took.
        changes |= {"start_from": _first_start(document), card.method: {"steps_done": 0}}
    return merged(document, changes)


def _winner(
    location: Location, method: str | None
) -> tuple[SweepFolder, ModelCard, dict[str, Any]]:
    sweep = sweep_at(location)
    card = read_card(find_model(location, method))
    record = sweep.trial(card.trial or "").record()
    if not (card.test and record and record.ended):
        raise UserError(f"{location} has no winner yet. Its own command finishes it.")
    document = winner_document(load_settings(str(sweep.config)), card, record.stage)
    return sweep, card, document | _places(sweep)


def _places(sweep: SweepFolder) -> dict[str, Any]:
    """The sweep's root, and its stored copy of the data. The root may have been moved."""
    root = sweep.location.parent.parent
    dataset = find_dataset(root / "datasets", Identity.read(sweep.identity).settings["data"])
    data = str(dataset.location) if dataset else Launch.read(sweep.launch).data
    return {"storage": str(root), "data": data}


def _first_start(document: dict[str, Any]) -> str | None:
    """The model that the first run in a chain of longer ones was fine-tuned from, if any."""
    while document[document["method"]]["steps_done"]:
        earlier = SweepFolder.of_trial_model(Location.of(document["start_from"]))
        method = {"method": document["method"]}
        document = load_settings(str(earlier.config)).document() | method
    return document["start_from"]


def _name(sweep: SweepFolder, card: ModelCard, ending: str) -> str:
    stem = sweep.location.name[:LONGEST_STEM]
    has_several = len({stage.method for stage in Launch.read(sweep.launch).plan}) > 1
    return f"{stem}-{card.method}-{ending}" if has_several else f"{stem}-{ending}"
