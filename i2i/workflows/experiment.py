"""Ends an experiment: picks the trial to publish, and stores the table of all variants."""

import statistics
from collections.abc import Collection, Mapping
from typing import Any

from i2i.metrics.scores import Measurement
from i2i.models.card import ModelCard
from i2i.report.experiment_table import ExperimentTable, score_of
from i2i.results.paths import SweepFolder
from i2i.results.records import TrialRecord
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.terminal.output import say, show_table

CRITIC_SCORES = ("d_real", "d_real_deviation", "d_fake", "d_fake_deviation", "gamma")


def store_table(
    settings: Settings, sweep: SweepFolder, cards: Collection[ModelCard]
) -> ExperimentTable:
    """Builds the table from the tested trials' cards, and stores it with the sweep."""
    tests = {
        name: [card.test for card in cards if card.test and card.searched["variant"] == name]
        for name in settings.experiment.variants
    }
    table = ExperimentTable(settings.experiment, tests, _method(settings, list(cards)))
    for name, data in (table.files() | _discrimination(tests)).items():
        (sweep.location / name).write(data)
    return table


def main_trial(
    variants: Mapping[str, Mapping[str, Any]], records: list[TrialRecord]
) -> TrialRecord | None:
    """Returns the first seed of the variant that changes nothing, or else of the first variant."""
    main = min(variants, key=lambda name: bool(variants[name]))
    return next((r for r in records if r.state == "complete" and r.values["variant"] == main), None)


def show_experiment(table: ExperimentTable, folder: Location) -> None:
    """Prints an experiment's table and its notes."""
    headings, *rows = table.grid()
    say(f"\nOn test. table.md, table.csv and table.tex are in {folder}")
    show_table(headings, rows)
    say(table.notes())


def _method(settings: Settings, cards: list[ModelCard]) -> str:
    if not cards or not (test := cards[0].test):
        return "No trial has ended well."
    protocol, steps = test.protocol, sorted({card.step or 0 for card in cards})
    return (
        f"{' and '.join(settings.methods()).upper()} on {cards[0].data_name} "
        f"at {settings.size} × {settings.size}, "
        f"{'final' if settings.evaluation.keeps_final_weights else 'best'} weights, after "
        f"{' or '.join(f'{count:,}' for count in steps)} steps. Mean ± standard deviation over "
        f"seeds. Protocol {protocol.name}: {sum(protocol.source_images.values()):,} "
        f"{protocol.source_split} sources against {sum(protocol.real_images.values()):,} "
        f"{protocol.real_split} images."
    )


def _discrimination(tests: dict[str, list[Measurement]]) -> dict[str, bytes]:
    points = {
        variant: {s: statistics.fmean(score_of(t, s) or 0 for t in own) for s in CRITIC_SCORES}
        for variant, own in tests.items()
        if own and own[0].main.gamma is not None
    }
    if not points:
        return {}
    from i2i.figures.plots import discrimination  # Matplotlib is slow to import.

    return {"discrimination.png": discrimination(points)}
