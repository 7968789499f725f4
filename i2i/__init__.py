"""Folders of unpaired images in, tuned image-to-image models out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from i2i.errors import UserError

if TYPE_CHECKING:
    from i2i.api.models import LoadedModel, load
    from i2i.api.sweeps import BestModel, Sweep, open_sweep, sweep, train

__all__ = ["BestModel", "LoadedModel", "Sweep", "UserError", "load", "open_sweep", "sweep", "train"]


def __getattr__(name: str) -> Any:
    """Imports a name when it is first used, since the quick commands must not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'i2i' has no attribute {name!r}")
    module = "models" if name in ("load", "LoadedModel") else "sweeps"
    return getattr(import_module(f"i2i.api.{module}"), name)
