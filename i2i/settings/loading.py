"""Reads the settings of a run. Later sources win: defaults, recipe, preset, YAML, flags."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from i2i.config import EvaluationSettings, Range
from i2i.errors import UserError
from i2i.methods.one_way import OneWaySettings
from i2i.methods.registry import METHODS
from i2i.settings.model import Settings, dotted
from i2i.settings.recipes import NETWORKS, general_defaults, merged, method_defaults
from i2i.settings.text import nested_flag, parse_yaml
from i2i.storage.location import Location

DEMO_DIRECTION = {"source": "summer", "target": "autumn"}
STORED_KEYS = {"preset", "recipe", "windows", "most_rejected", "start_from", "layout", "trackers"}
"""A file with all of these is taken for a sweep's own config.yaml."""


def load_settings(
    config: str | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    values: Mapping[str, Any] | None = None,
    inherit: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None,
    demo_without_data: bool = False,
) -> Settings:
    """Returns the settings of a run, from a YAML file and flags.

    `values` are settings that need no parsing, and come between the two.
    `inherit` takes what the user gave, and returns the settings that a model hands down. Those
    come after the preset and before the file.
    """
    given = _read_yaml(Location.of(config)) if config else {}
    is_stored, stored_effort = given.keys() >= STORED_KEYS, given.get("effort", 1)
    if is_stored:
        given = _with_later_settings(given)
    given = merged(given, values or {})
    for name, value in dotted(flags or {}):
        if value is not None:
            given = merged(given, nested_flag(name, value, Settings))
    if inherit:
        given = merged(inherit(given), given)
    if demo_without_data and given.get("data") is None:
        one_way = [name for name, kind in METHODS.items() if issubclass(kind, OneWaySettings)]
        given = merged({"preset": "demo", **dict.fromkeys(one_way, DEMO_DIRECTION)}, given)
    settings = validated(merged(_defaults(given), given))
    if is_stored and settings.effort != stored_effort:
        raise UserError(f"{config} gives every setting, so --effort has nothing left to choose.")
    settings = settings.model_copy(update={"evaluation": _with_full_paths(settings.evaluation)})
    return settings.without_search() if settings.experiment.variants else settings


def validated(document: Mapping[str, Any]) -> Settings:
    """Returns the settings in a document, or explains what is wrong with it."""
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        raise UserError(_explain(error)) from error


def _defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """What the recipe, the preset and the effort give to the settings that are not given."""
    dials = validated({key: given[key] for key in ("recipe", "preset", "effort") if key in given})
    defaults = general_defaults(dials.recipe, dials.preset)
    for name in METHODS:
        own = section if isinstance(section := given.get(name), dict) else {}
        networks = own.get("networks", NETWORKS[dials.recipe])
        defaults[name] = method_defaults(name, networks, dials.preset, dials.effort)
        if own.get("epochs"):
            defaults[name].pop("steps", None)
    return defaults


def _with_later_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A sweep's config.yaml, with their own defaults for the settings that were added since.

    It gives every setting that its sweep had, so it must take nothing from today's recipes.
    """
    defaults = Settings().model_dump(mode="json")
    sections = {key: defaults[key] for key in ("evaluation", *METHODS) if key in stored}
    return merged(sections, stored)


def _with_full_paths(evaluation: EvaluationSettings) -> EvaluationSettings:
    """Workers run in folders of their own. A segmenter that is no file may be a name on the hub."""
    weights = {name: str(Location.of(file)) for name, file in evaluation.weights.items()}
    segmenter = evaluation.segmenter
    if segmenter and (place := Location.of(segmenter)).is_local and place.exists():
        segmenter = str(place)
    return evaluation.model_copy(update={"weights": weights, "segmenter": segmenter})


def _read_yaml(location: Location) -> dict[str, Any]:
    document = parse_yaml(location.read(), str(location), Settings)
    if not isinstance(document, dict):
        raise UserError(f"{location} must hold `setting: value` lines.")
    return document


def _explain(error: ValidationError) -> str:
    known = list(Settings.default_values())
    lines = []
    for problem in error.errors():
        path = [str(part) for part in problem["loc"]]
        name, message = ".".join(path), problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("tuple_type", "list_type"):
            message = "give a list in brackets, as in '[first, second]'"
        if problem["type"] == "extra_forbidden":
            in_range = [".".join([*path[:-1], field]) for field in Range.model_fields]
            candidates = in_range if "search" in path[:-1] else [*known, *Settings.model_fields]
            same_end = [other for other in candidates if other.endswith(f".{path[-1]}")]
            nearest = same_end or difflib.get_close_matches(name, candidates, n=1, cutoff=0)
            lines.append(f"Unknown setting {name}. Did you mean {' or '.join(nearest)}?")
        elif isinstance(problem["input"], dict):  # A whole section, which may hold a secret.
            lines.append(f"{name}: {message}." if name else f"{message}.")
        else:
            lines.append(f"{name}: {message}, got {problem['input']!r}.")
    return "\n".join(lines)
