"""Finds the score that another package registers for `evaluation.objective`.

It is a function of a batch of inputs and a batch of their outputs, both laid out as (image,
channel, height, width) from -1 to 1. It returns one number for each image, and lower is better.
"""

from importlib.metadata import EntryPoint

from i2i.errors import UserError
from i2i.plugins import SCORE_GROUP, registered


def custom_score_point(name: str) -> EntryPoint:
    """Returns the entry point of a registered score, without importing it."""
    if name not in (points := registered(SCORE_GROUP)):
        raise UserError(
            f"evaluation.objective: no installed package registers a score `{name}` in "
            f"{SCORE_GROUP}. Registered: {', '.join(points) or 'none'}."
        )
    return points[name]
