"""Every method by its name: i2i's own, and then those of other packages. It needs no torch."""

import re
from typing import Any

from pydantic import create_model

from i2i.config import Section
from i2i.errors import UserError
from i2i.methods.cut.settings import CutSettings
from i2i.methods.santa.settings import SantaSettings
from i2i.methods.settings import MethodSettings
from i2i.methods.srit.settings import SritSettings
from i2i.plugins import METHOD_GROUP, load_plugin, registered

BUILT_IN: dict[str, type[MethodSettings]] = {
    "santa": SantaSettings,
    "srit": SritSettings,
    "cut": CutSettings,
}


def _plugged_in() -> dict[str, type[MethodSettings]]:
    methods = {}
    for name, point in registered(METHOD_GROUP).items():
        methods[name] = kind = load_plugin(point)
        if not (isinstance(kind, type) and issubclass(kind, MethodSettings)):
            raise UserError(f"The method `{name}` is {point.value}, which is no MethodSettings.")
        if name in (*BUILT_IN, "all") or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise UserError(
                f"{point.value} cannot be registered as `{name}`. A method needs a name of its "
                "own, in lower-case letters, digits and underscores."
            )
    return methods


METHODS = BUILT_IN | _plugged_in()


def method_sections() -> type[Section]:
    """Builds a settings class that has a section for each method."""
    fields: dict[str, Any] = {name: (kind, kind()) for name, kind in METHODS.items()}
    return create_model("MethodSections", __base__=Section, **fields)
