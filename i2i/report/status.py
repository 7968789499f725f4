"""`i2i status`. It needs neither Ray nor torch."""

from collections.abc import Sequence
from typing import Any

from i2i.errors import UserError
from i2i.metrics.display import score_cell, score_cells, score_headings
from i2i.report.comparison import show_comparison
from i2i.results.overview import SweepOverview
from i2i.results.paths import SweepFolder
from i2i.results.records import TrialRecord
from i2i.storage.location import Location
from i2i.terminal.output import say, show_table
from i2i.terminal.text import duration, searched_values

TRIALS_NOTE = (
    "Each trial has the validation scores of its best step. A star marks the best trial, and an "
    "arrow the way in which a score is better."
)


def show_status(locations: Sequence[Location]) -> dict[str, Any]:
    """Prints the status of one sweep, or a comparison of several, and returns it for `--json`.

    A storage root stands for all of its sweeps.
    """
    overviews = [SweepOverview.read(sweep) for place in locations for sweep in _sweeps_at(place)]
    if [overview.sweep.location for overview in overviews] != list(locations[:1]):
        return {"sweeps": list(map(_described, overviews)), "rows": show_comparison(overviews)}
    (overview,) = overviews
    say(f"{locations[0]}\n{overview.headline()}")
    show_trials(overview)
    published = ", ".join(overview.published) or "none"
    say(f"GPU-hours spent: {overview.gpu_hours:.2f}. Published: {published}.")
    if overview.launch.stop_reason or any(record.error for record in overview.records):
        say("`i2i logs` has the details, and with --trial those of one trial.")
    return _described(overview)


def _sweeps_at(place: Location) -> list[SweepFolder]:
    below = (place / "sweeps" / name for name in (place / "sweeps").children())
    sweeps = [sweep for sweep in map(SweepFolder, (place, *below)) if sweep.launch.exists()]
    if not sweeps:
        raise UserError(f"{place} is no sweep and holds none. Give ROOT/sweeps/NAME, or ROOT.")
    return sweeps


def show_trials(overview: SweepOverview) -> None:
    """Prints the table of trials, with their errors and warnings."""
    if not overview.records:
        say("No trial has started yet.")
        return
    say(TRIALS_NOTE)
    headings, *rows = trial_grid(overview)
    show_table(headings, rows)
    for record in overview.records:
        for remark in remarks(record):
            say(f"{record.id} {remark}")


def trial_grid(overview: SweepOverview) -> list[list[str]]:
    """Returns the headings, and then a row for each trial."""
    scored = [record.best_scores for record in overview.records if record.best_scores]
    custom = next((scores.custom_name for scores in scored), None)
    headings = ["trial", "searched", "state", "step", "time", "best at", *score_headings()]
    rows = [_trial_cells(overview, record) for record in overview.records]
    if custom:
        headings.append(f"{custom} ↓")
        for row, record in zip(rows, overview.records, strict=True):
            row.append(score_cell(record.best_scores, "custom") if record.best_scores else "-")
    return [headings, *rows]


def _trial_cells(overview: SweepOverview, record: TrialRecord) -> list[str]:
    is_best = any(record.id == best.id for best in overview.best.values())
    return [
        f"{record.id} *" if is_best else record.id,
        searched_values(record.values) if record.values else "-",
        overview.state_of(record),
        f"{record.reached:,} of {record.last_step:,}",
        duration(record.seconds),
        f"{record.best_step:,}" if record.best_step else "-",
        *score_cells(record.best_scores),
    ]


def remarks(record: TrialRecord) -> list[str]:
    """Returns a trial's error and warnings."""
    errors = [f"{record.state}: {record.error}"] if record.error else []
    return errors + record.warnings


def _described(overview: SweepOverview) -> dict[str, Any]:
    seconds, unknown = overview.seconds_left()
    return {
        "uri": str(overview.sweep.location),
        "stage": overview.stage(),
        "running": not overview.stopped,
        "stop_reason": overview.launch.stop_reason,
        "starting": [] if overview.stopped else sorted(overview.starting),
        "progress": overview.share_done(),
        "seconds_left": None if unknown or overview.stopped else seconds,
        "trials": [
            record.model_dump(exclude={"format", "validations", "states"})
            | {"scores": record.best_scores and record.best_scores.model_dump(exclude_none=True)}
            for record in overview.records
        ],
        "best": {method: record.id for method, record in overview.best.items()},
        "published": list(overview.published),
        "gpu_hours": overview.gpu_hours,
    }
