"""What a sweep prints when it ends."""

import os
import shlex
from collections.abc import Mapping

from i2i.metrics.display import show_measurement
from i2i.models.card import ModelCard
from i2i.report.experiment_table import ExperimentTable
from i2i.report.model_card import target_flag
from i2i.report.status import show_trials
from i2i.results.overview import SweepOverview
from i2i.results.paths import SweepFolder
from i2i.storage.location import Location
from i2i.terminal.output import say
from i2i.workflows.experiment import show_experiment


def show_summary(
    sweep: SweepFolder,
    winners: Mapping[str, ModelCard],
    table: ExperimentTable | None,
    demo_inputs: Location | None,
) -> None:
    """Prints the trials, the winners' test scores, and the commands to run next."""
    say()
    show_trials(SweepOverview.read(sweep))
    for name, card in winners.items():
        say(f"{name.upper()} on test. The model and samples.png are in {sweep.best(name)}")
        if card.test:
            show_measurement(card.test)
    if table:
        show_experiment(table, sweep.location)
    say(f"Report: {sweep.report}")
    if winners:
        name, card = next(iter(winners.items()))
        inputs = shlex.quote(str(demo_inputs / card.domains[0])) if demo_inputs else "YOUR_IMAGES"
        say("Next:")
        # Folders named after the sweep, so that a second sweep's files do not meet the first's.
        models, out = (f"{kind}/{sweep.location.name}" for kind in ("models", "translated"))
        say(f"  {program()} pull {shlex.quote(str(sweep.location))} --out {models}")
        say(f"  {program()} translate {models}/{name} {inputs} --out {out} {target_flag(card)}")


def program() -> str:
    """Returns how the user starts i2i. After `uv run`, their shell has no `i2i` on its path."""
    return "uv run i2i" if "UV_RUN_RECURSION_DEPTH" in os.environ else "i2i"
