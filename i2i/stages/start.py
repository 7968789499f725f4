"""Fine-tuning: the model that a run starts from, and the settings that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from i2i.errors import UserError
from i2i.inference.card import WEIGHTS, ModelCard, read_card, read_verified
from i2i.methods import METHODS
from i2i.recipes import recipe_of
from i2i.settings import Settings, dotted, validated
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


def inherited(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the model of `start_from` hands down, beneath those that are given."""
    if not isinstance(start := given.get("start_from"), str) or not start:
        return {}
    card = read_card(_find(start, given.get("method", "all")))
    architecture = _architecture(card)
    recipe = recipe_of(architecture["networks"])
    names_networks = f"{card.method}.networks" in dict(dotted(given))
    if given.get("recipe", recipe) != recipe and not names_networks:
        raise UserError(
            f"{start} has the {recipe} recipe's networks, which fine-tuning cannot change. "
            "Leave out --recipe."
        )
    return {"recipe": recipe, card.method: architecture} | card.model_dump(
        include={"method", "size", "fit"}
    )


def starting(settings: Settings) -> tuple[Settings, Start | None]:
    """The model to start from, and the settings for its method alone.

    Settings that the model's weights cannot follow are refused.
    """
    if not settings.start_from:
        return settings, None
    card = read_card(model := _find(settings.start_from, settings.method))
    read_verified(model, card, WEIGHTS)
    method = getattr(settings, card.method)
    fixed = [(f"{card.method}.", method, *each) for each in _architecture(card).items()]
    if not method.takes_any_size:
        fixed.append(("", settings, "size", card.size))
    varied = [method.search, *settings.experiment.variants.values()]
    for prefix, section, name, value in fixed:
        if getattr(section, name) != value or any(name in each for each in varied):
            raise UserError(f"{model} has {prefix}{name} {value}, which fine-tuning cannot change.")
    alone = validated(settings.model_dump(exclude_unset=True) | {"method": card.method})
    return alone, Start(model.patiently(), card)


def _find(start_from: str, method: str) -> Location:
    return find_model(Location.of(start_from), None if method == "all" else method)


def _architecture(card: ModelCard) -> dict[str, Any]:
    """The model's settings that its weights' shapes depend on."""
    kind = METHODS[card.method]
    return {n: card.settings.get(n, kind.model_fields[n].default) for n in kind.architecture}
