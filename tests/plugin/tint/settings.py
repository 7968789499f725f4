from i2i.config import Range
from i2i.methods.one_way import OneWaySettings


class TintSettings(OneWaySettings):
    """Learns one colour to add to every pixel."""

    strength: float = 1
    """How much of the colour is added."""

    def implementation(self):
        from tint.method import Tint

        return Tint

    def default_space(self):
        return {"strength": Range(choices=[1, 0.01])}
