"""The second sweep of `both_directions`, which goes from the target to the source."""

from i2i.errors import UserError
from i2i.methods.one_way import OneWaySettings
from i2i.settings.model import Settings

LONGEST_STEM = 92  # A sweep's name has at most 100 characters.


def reverse_name(name: str) -> str:
    """Returns the name of a sweep's reverse."""
    return f"{name[:LONGEST_STEM]}-reverse"


def one_way_method(settings: Settings) -> tuple[str, OneWaySettings]:
    """Returns the method that is to be reversed, or refuses settings that have none."""
    if settings.experiment.variants or settings.start_from:
        raise UserError("both_directions goes with neither an experiment nor start_from.")
    for name, method in settings.methods().items():
        if isinstance(method, OneWaySettings):
            return name, method
    raise UserError(f"{settings.method.upper()} learns every direction. Leave out both_directions.")


def reversed_settings(settings: Settings, sweep_name: str) -> Settings:
    """Returns the settings of a sweep's reverse. The sweep's direction must be filled in."""
    name, method = one_way_method(settings)
    swapped = method.with_values({"source": method.target, "target": method.source})
    changes = {"name": reverse_name(sweep_name), "both_directions": False, "method": name}
    return settings.model_copy(update=changes | {name: swapped})
