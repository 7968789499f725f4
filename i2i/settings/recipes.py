"""The defaults that a recipe, an effort and a preset give, beneath what the user sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import yaml

from i2i.methods.registry import METHODS

Recipe = Literal["fast", "paper"]
NETWORKS: dict[str, str] = {"fast": "compact", "paper": "paper"}
"""The networks that each recipe trains, unless a method's `networks` says otherwise."""


def recipe_of(networks: str) -> str:
    """Returns the recipe whose defaults suit these networks."""
    return "fast" if networks == "compact" else "paper"


def general_defaults(recipe: str, preset: str | None) -> dict[str, Any]:
    """Returns the defaults of all settings that are not a method's."""
    return _read(Path(__file__).with_name("presets.yaml"), recipe, preset)


def method_defaults(
    method: str, networks: str, preset: str | None, effort: float
) -> dict[str, Any]:
    """Returns the defaults of one method's settings, which follow its networks."""
    kind = METHODS[method]
    defaults = _read(kind.presets_file, recipe_of(networks), preset) if kind.presets_file else {}
    return defaults | kind(**defaults).at_effort(effort)


def merged(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two documents of settings. Where both give a value, `upper` wins."""
    result = dict(lower)
    for key, value in upper.items():
        both = isinstance(value, dict) and isinstance(lower.get(key), dict)
        result[key] = merged(lower[key], value) if both else value
    return result


def _read(file: Path, recipe: str, preset: str | None) -> dict[str, Any]:
    # The settings' own defaults are the papers', so no file has a part for that recipe.
    parts = yaml.safe_load(file.read_bytes())
    return merged(parts.get(recipe, {}), parts.get(f"{preset}-{recipe}", {}))
