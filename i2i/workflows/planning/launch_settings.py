"""The settings of a sweep or of a single training, as the commands and Python both give them."""

from collections.abc import Mapping
from typing import Any

from i2i.errors import UserError
from i2i.methods.registry import METHODS
from i2i.settings.loading import load_settings
from i2i.settings.model import Settings
from i2i.settings.recipes import merged
from i2i.storage.location import Location
from i2i.workflows.planning.fine_tuning import inherited
from i2i.workflows.planning.winner import places_for


def launch_settings(
    config: str | None,
    flags: Mapping[str, Any],
    values: Mapping[str, Any] | None = None,
    *,
    searches: bool,
) -> Settings:
    """Returns the settings from a file, Python's values and flags, of which the later win."""
    places = places_for(Location.of(config)) if config else {}
    settings = load_settings(
        config,
        flags,
        values=merged(places, values or {}),
        inherit=inherited,
        demo_without_data=searches,
    )
    if searches:
        return settings
    if settings.data is None or (settings.method == "all" and not settings.start_from):
        raise UserError(f"Say what to train: i2i train --method {'|'.join(METHODS)} --data FOLDER")
    return settings.without_search()
