"""`i2i status`. It needs neither Ray nor torch."""

from typing import Any

from i2i.errors import UserError
from i2i.metrics.display import score_cell, score_cells, score_headings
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


def show_status(location: Location) -> dict[str, Any]:
    """Prints the status of a sweep, or of each sweep in a storage root, and returns it for
    `--json`.
    """
    if (sweep := SweepFolder(location)).launch.exists():
        overview = SweepOverview.read(sweep)
        say(f"{location}\n{overview.headline()}")
        show_trials(overview)
        published = ", ".join(overview.published) or "none"
        say(f"GPU-hours spent: {overview.gpu_hours:.2f}. Published: {published}.")
        return _described(overview)
    folders = (SweepFolder(location / "sweeps" / name) for name in (location / "sweeps").children())
    if not (overviews := [SweepOverview.read(sweep) for sweep in folders if sweep.launch.exists()]):
        raise UserError(f"{location} is no sweep and holds none. Give ROOT/sweeps/NAME, or ROOT.")
    show_table(
        ("sweep", "trials", "warnings", "GPU-hours", "best", "state"),
        [
            (
                *(each.sweep.location.name, len(each.records)),
                *(sum(len(record.warnings) for record in each.records), f"{each.gpu_hours:.2f}"),
                *(", ".join(record.id for record in each.best.values()) or "-", each.headline()),
            )
            for each in overviews
        ],
    )
    return {"sweeps": list(map(_described, overviews))}


def show_trials(overview: SweepOverview) -> None:
    """Prints the table of trials, with their errors and warnings."""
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
        "stopped" if record.state == "running" and overview.stopped else record.state,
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
