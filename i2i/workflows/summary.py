"""What a sweep prints when it ends."""

import os
import shlex
from collections.abc import Mapping

from i2i.methods.one_way import OneWaySettings
from i2i.metrics.display import objective_phrase, show_measurement
from i2i.models.card import ModelCard, read_card
from i2i.models.readme import target_flag
from i2i.report.experiment_table import ExperimentTable
from i2i.report.status import show_trials
from i2i.results.overview import SweepOverview
from i2i.results.paths import SweepFolder
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.terminal.output import say
from i2i.workflows.experiment import show_experiment


def show_summary(
    sweep: SweepFolder,
    winners: Mapping[str, ModelCard],
    table: ExperimentTable | None,
    start: ModelCard | None,
) -> None:
    """Prints the trials and the winners' test scores. `start` is the model that it began with."""
    say()
    show_trials(SweepOverview.read(sweep))
    for name, card in winners.items():
        say(f"{name.upper()} on test. The model and samples.png are in {sweep.best(name)}")
        if card.test:
            show_measurement(card.test)
        if start and card.settings.get("steps_done") and not card.evaluation.refit:
            before, now = (each.validation.main for each in (start, card) if each.validation)
            say(f"On validation its {objective_phrase(now)}.")
            say(f"For the model that it started from, {objective_phrase(before)}.")
    if table:
        show_experiment(table, sweep.location)
    say(f"Report: {sweep.report}")


def show_next_steps(sweep: SweepFolder, settings: Settings, demo_inputs: Location | None) -> None:
    """Prints the commands that use a sweep's first winner, and that go on with it."""
    published = sweep.published_models()
    name = next(name for name in settings.methods() if name in published)
    card, place = read_card(published[name]), shlex.quote(str(sweep.location))
    inputs = shlex.quote(str(demo_inputs / card.domains[0])) if demo_inputs else "YOUR_IMAGES"
    # Folders named after the sweep, so that a second sweep's files do not meet the first's.
    models, out = (f"{kind}/{sweep.location.name}" for kind in ("models", "translated"))
    say("Next:")
    say(f"  {program()} pull {place} --out {models}")
    say(f"  {program()} translate {models}/{name} {inputs} --out {out} {target_flag(card)}")
    if settings.experiment.variants:
        return
    method = f" --method {name}" if len(published) > 1 else ""
    further = {"train the winner for longer": f"extend {place}{method}"}
    if not settings.evaluation.keeps_final_weights:
        further["train its settings on the validation images too"] = f"refit {place}{method}"
    is_one_way = any(isinstance(each, OneWaySettings) for each in settings.methods().values())
    if is_one_way and not (settings.both_directions or settings.start_from):
        config = shlex.quote(str(sweep.config))
        further["add the other direction"] = f"sweep --config {config} --both-directions"
    for purpose, command in further.items():
        say(f"To {purpose}:\n  {program()} {command}")


def program() -> str:
    """Returns how the user starts i2i. After `uv run`, their shell has no `i2i` on its path."""
    return "uv run i2i" if "UV_RUN_RECURSION_DEPTH" in os.environ else "i2i"
