"""Fine-tuning: the model that a run starts from, and the settings that follow from it."""

from dataclasses import dataclass
from typing import Any

from i2i.errors import UserError
from i2i.inference.card import WEIGHTS, ModelCard, read_card, read_verified
from i2i.methods import METHODS
from i2i.settings import Settings, validated
from i2i.stages.pull import find_model
from i2i.storage import Location


@dataclass(frozen=True)
class Start:
    model: Location
    card: ModelCard

    def domain_for(self, domains: list[str]) -> list[int]:
        """Each domain carries on from its namesake, and a new one from the one in its place."""
        old = self.card.domains
        return [old.index(name) if name in old else n % len(old) for n, name in enumerate(domains)]


def starting(settings: Settings) -> tuple[Settings, Start | None]:
    """The model's method and widths, and unless they were given its size and fit."""
    if not settings.start_from:
        return settings, None
    wanted = None if settings.method == "all" else settings.method
    card = read_card(model := find_model(Location.of(settings.start_from), wanted))
    read_verified(model, card, WEIGHTS)
    given, kind = settings.model_dump(exclude_unset=True), METHODS[card.method]
    own: dict[str, Any] = given.setdefault(card.method, {})
    fixed = [(own, f"{card.method}.", name, card.settings[name]) for name in kind.architecture]
    for section, prefix, name, value in fixed + [(given, "", "size", card.size)] * (
        not kind.any_size
    ):
        varied = [own.get("search", {}), *settings.experiment.variants.values()]
        if section.setdefault(name, value) != value or any(name in each for each in varied):
            raise UserError(f"{model} has {prefix}{name} {value}, which fine-tuning cannot change.")
    inherited = {"size": card.size, "fit": card.fit} | given | {"method": card.method}
    return validated(inherited), Start(model.patiently(), card)
