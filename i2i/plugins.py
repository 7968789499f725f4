"""Finds the methods and scores that other installed packages register through entry points."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from i2i.errors import UserError

METHOD_GROUP = "i2i.methods"
SCORE_GROUP = "i2i.scores"


def registered(group: str) -> dict[str, EntryPoint]:
    """Returns a group's entry points by name. It imports none of them."""
    return {point.name: point for point in sorted(entry_points(group=group), key=lambda p: p.name)}


def load_plugin(point: EntryPoint) -> Any:
    """Imports the object that an entry point names."""
    try:
        return point.load()
    except Exception as error:  # Another package's code can fail in any way.
        raise UserError(
            f"Cannot load {point.value}, which a package registers as `{point.name}` in "
            f"{point.group}: {type(error).__name__}: {error}. Mend or uninstall that package."
        ) from error
