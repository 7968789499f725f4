"""Where a sweep stands, from its stored records. It needs neither Ray nor torch."""

from typing import Any

from i2i.errors import UserError
from i2i.methods import METHODS
from i2i.report.text import SCORE_HEADINGS, duration, say, score_cells, searched_values, show_table
from i2i.stages.records import SweepFolder, best_so_far
from i2i.storage import Location


def show_status(location: Location) -> dict[str, Any]:
    """Of a sweep, or of each sweep in a storage root."""
    if (sweep := SweepFolder(location)).config.exists():
        return _show_sweep(sweep)
    folders = (SweepFolder(location / "sweeps" / name) for name in (location / "sweeps").children())
    if sweeps := [_show_sweep(sweep) for sweep in folders if sweep.config.exists()]:
        return {"sweeps": sweeps}
    raise UserError(f"{location} is no sweep and holds none. Give ROOT/sweeps/NAME, or ROOT.")


def _show_sweep(sweep: SweepFolder) -> dict[str, Any]:
    records = sweep.records()
    best = {method: record.id for method, record in best_so_far(records).items()}
    published = [name for name in METHODS if sweep.pointer(name).exists()]
    gpu_seconds = sum(record.gpu_seconds for record in records)

    say(f"{sweep.location}, as of each trial's last checkpoint. A star marks the best so far.")
    show_table(
        ("trial", "searched", "state", "step", "time", "left", *SCORE_HEADINGS),
        [
            (
                record.id + " *" * (record.id in best.values()),
                searched_values(record.values) if record.values else "-",
                record.state,
                f"{record.step:,} of {record.last_step:,}",
                duration(record.seconds),
                duration(record.seconds_left) if record.seconds_left else "-",
                *score_cells(record.best_scores),
            )
            for record in records
        ],
    )
    for record in records:
        if record.error:
            say(f"{record.id} {record.state}: {record.error}")
    say(f"GPU-hours spent: {gpu_seconds / 3600:.2f}. Published: {', '.join(published) or 'none'}.")
    return {
        "uri": str(sweep.location),
        "trials": [
            record.model_dump(exclude={"format", "validations", "states"})
            | {"scores": record.best_scores and record.best_scores.model_dump()}
            for record in records
        ],
        "best": best,
        "published": published,
        "gpu_hours": gpu_seconds / 3600,
    }
