"""The registry of methods. Importing it does not import torch."""

from i2i.config import Section
from i2i.methods.santa.settings import SantaSettings
from i2i.methods.settings import MethodSettings
from i2i.methods.srit.settings import SritSettings


class MethodSections(Section):
    santa: SantaSettings = SantaSettings()
    srit: SritSettings = SritSettings()


METHODS: dict[str, type[MethodSettings]] = {
    name: type(field.default) for name, field in MethodSections.model_fields.items()
}
