"""Fine-tuning: the model that a run starts from, and the settings that follow from it."""

from collections.abc import Mapping
from typing import Any

from i2i.errors import UserError
from i2i.methods.one_way import OneWaySettings
from i2i.models.card import WEIGHTS, ModelCard, method_named, read_card, read_verified, settings_of
from i2i.results.paths import SweepFolder
from i2i.results.pull import find_model
from i2i.settings.loading import validated
from i2i.settings.model import Settings, dotted
from i2i.settings.recipes import recipe_of
from i2i.storage.location import Location
from i2i.terminal.output import say
from i2i.terminal.text import searched_values
from i2i.trial.job import StartingModel

DIRECTION = ("source", "target")


def inherited(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that the model of `start_from` hands down to this run."""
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
    handed_down = architecture | _training_settings(card, given)
    return {"recipe": recipe, card.method: handed_down} | card.model_dump(
        include={"method", "size", "fit"}
    )


def _training_settings(card: ModelCard, given: Mapping[str, Any]) -> dict[str, Any]:
    """The model's settings, apart from those that the user decides in another way."""
    trained = settings_of(card)
    own = section if isinstance(section := given.get(card.method), dict) else {}
    left_out = {"search", "steps_done", *DIRECTION}
    if "effort" in given or "preset" in given:
        left_out |= set(trained.scaled_by_effort)
    if own.get("epochs"):
        left_out.add("steps")
    # A value that is set is not searched. These are only where a new search starts.
    space = {k: v.model_dump() for k, v in trained.default_space().items() if k not in own}
    return trained.model_dump(mode="json", exclude=left_out) | {"search": space}


def fitted(settings: Settings, start: StartingModel | None, counts: Mapping[str, int]) -> Settings:
    """Returns the settings for this data, in the starting model's direction if the data has its
    domains.
    """
    if start and isinstance(method := getattr(settings, start.card.method), OneWaySettings):
        direction = {name: start.card.settings.get(name) for name in DIRECTION}
        if set(direction.values()) <= counts.keys() and not (method.source or method.target):
            settings = settings.model_copy(
                update={start.card.method: method.with_values(direction)}
            )
    return settings.for_data(counts)


def starting(settings: Settings) -> tuple[Settings, StartingModel | None]:
    """Returns the model to start from, and the settings for its method alone.

    Settings that the model's weights cannot follow are refused.
    """
    if not settings.start_from:
        for name in (name for name, method in settings.methods().items() if method.steps_done):
            raise UserError(f"{name}.steps_done needs start_from. `i2i extend SWEEP` gives both.")
        return settings, None
    card = read_card(model := _find(settings.start_from, settings.method))
    read_verified(model, card, WEIGHTS)
    method = getattr(settings, card.method)
    fixed = [(f"{card.method}.", method, *each) for each in _architecture(card).items()]
    if not method.takes_any_size:
        fixed.append(("", settings, "size", card.size))
    if settings.experiment.variants and list(settings.methods()) != [card.method]:
        raise UserError(f"{model} is a {card.method} model, so no variant can name another method.")
    varied = [method.search, *settings.experiment.variants.values()]
    for prefix, section, name, value in fixed:
        if getattr(section, name) != value or any(name in each for each in varied):
            raise UserError(f"{model} has {prefix}{name} {value}, which fine-tuning cannot change.")
    tuned = f", among them {searched_values(card.searched)}" if card.searched else ""
    if not method.steps_done:
        say(f"Starting from {model}. Its settings are this run's defaults{tuned}.")
    elif SweepFolder.of_trial_model(model).identity.exists():
        say(f"Going on from step {method.steps_done:,} of {model.parent.parent}")
    else:
        raise UserError(
            f"{card.method}.steps_done needs a trial's training state, and {model} is in no sweep. "
            f"Use `i2i extend SWEEP`, or add --{card.method}.steps-done 0."
        )
    alone = validated(settings.model_dump(exclude_unset=True) | {"method": card.method})
    return alone, StartingModel(model.patiently(), card)


def _find(start_from: str, method: str) -> Location:
    return find_model(Location.of(start_from), None if method == "all" else method)


def _architecture(card: ModelCard) -> dict[str, Any]:
    """The model's settings that its weights' shapes depend on."""
    kind = method_named(card.method)
    return {n: card.settings.get(n, kind.model_fields[n].default) for n in kind.architecture}
