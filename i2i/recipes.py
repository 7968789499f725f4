"""The defaults that a recipe, an effort and a preset give, beneath what the user sets."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any, Literal

import yaml

from i2i.methods import METHODS

Recipe = Literal["fast", "paper"]
NETWORKS: dict[str, str] = {"fast": "compact", "paper": "paper"}
"""The networks that each recipe trains, unless a method's `networks` says otherwise."""


def recipe_of(networks: str) -> str:
    """The recipe whose defaults suit these networks."""
    return "fast" if networks == "compact" else "paper"


def general_defaults(recipe: str, preset: str | None) -> dict[str, Any]:
    """The defaults of all settings that are not a method's."""
    return {key: value for key, value in _read(recipe, preset).items() if key not in METHODS}


def method_defaults(
    method: str, networks: str, preset: str | None, effort: float
) -> dict[str, Any]:
    """The defaults of one method's settings. They follow its networks, whatever the recipe."""
    defaults = _read(recipe_of(networks), preset).get(method, {})
    return defaults | METHODS[method](**defaults).at_effort(effort)


def merged(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Two documents of settings as one, in which `upper` wins."""
    result = dict(lower)
    for key, value in upper.items():
        both = isinstance(value, dict) and isinstance(lower.get(key), dict)
        result[key] = merged(lower[key], value) if both else value
    return result


def _read(recipe: str, preset: str | None) -> dict[str, Any]:
    # The settings' own defaults are the papers', so that recipe needs no file.
    defaults = _file("fast") if recipe == "fast" else {}
    return merged(defaults, _file(f"{preset}-{recipe}")) if preset else defaults


def _file(name: str) -> dict[str, Any]:
    return yaml.safe_load((files("i2i") / "presets" / f"{name}.yaml").read_bytes())
