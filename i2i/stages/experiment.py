"""Ends an experiment: tests every variant and seed, and stores the table."""

import statistics

from i2i.inference.card import ModelCard
from i2i.metrics.scores import Measurement
from i2i.report.experiment_table import ExperimentTable, score_of
from i2i.report.text import say, show_table
from i2i.results.records import TrialRecord
from i2i.settings import Settings
from i2i.stages.publish import Publisher
from i2i.storage import Location

CRITIC_SCORES = ("d_real", "d_real_deviation", "d_fake", "d_fake_deviation", "gamma")


def conclude(
    publisher: Publisher, settings: Settings, records: list[TrialRecord]
) -> tuple[dict[str, ModelCard], ExperimentTable]:
    """Returns each complete trial's card. No seed is picked: the first is the one published."""
    experiment = settings.experiment
    cards = publisher.tested([record for record in records if record.state == "complete"])
    tests = {
        name: [c.test for c in cards.values() if c.test and c.searched["variant"] == name]
        for name in experiment.variants
    }
    table = ExperimentTable(experiment, tests, _method(settings, list(cards.values())))
    for name, data in (table.files() | _discrimination(tests)).items():
        (publisher.sweep.location / name).write(data)
    return cards, table


def main_trial(settings: Settings, records: list[TrialRecord]) -> TrialRecord | None:
    """The first seed of the variant that changes nothing, or else of the first variant."""
    variants = settings.experiment.variants
    main = min(variants, key=lambda name: bool(variants[name]))
    return next((r for r in records if r.state == "complete" and r.values["variant"] == main), None)


def show_experiment(table: ExperimentTable, folder: Location) -> None:
    headings, *rows = table.grid()
    say(f"\nOn test. table.md, table.csv and table.tex are in {folder}")
    show_table(headings, rows)
    say(table.notes())


def _method(settings: Settings, cards: list[ModelCard]) -> str:
    if not cards or not (test := cards[0].test):
        return "No trial has ended well."
    protocol, steps = test.protocol, sorted({card.step or 0 for card in cards})
    return (
        f"{settings.method.upper()} on {cards[0].data_name} at {settings.size} × {settings.size}, "
        f"{'final' if settings.evaluation.as_published else 'best'} weights, after "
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
    from i2i.report.plots import discrimination  # Matplotlib is slow to import.

    return {"discrimination.png": discrimination(points)}
