"""Folders of unpaired images in, tuned image-to-image models out."""

from typing import TYPE_CHECKING, Any

from i2i.errors import UserError

if TYPE_CHECKING:
    from i2i.api import load

__all__ = ["UserError", "load"]


def __getattr__(name: str) -> Any:
    """`load` brings torch with it, which the quick commands must not wait for."""
    if name != "load":
        raise AttributeError(f"module 'i2i' has no attribute {name!r}")
    from i2i.api import load

    return load
