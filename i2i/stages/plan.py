"""What a sweep will do and cost, and which stored sweep it continues."""

import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from i2i.config import Range
from i2i.data.shards import printable
from i2i.errors import UserError
from i2i.metrics.scores import MODES
from i2i.report.text import HEADINGS, say, show_table
from i2i.results.records import Launch, PlannedStage, SweepFolder
from i2i.settings import Settings
from i2i.stages.space import planned_work
from i2i.storage import Location

PACKAGES = ("i2i", "torch", "ray", "optuna", "pillow")


def storage_root(storage: str) -> Location:
    root = Location.of(storage)
    # `ray job submit --working-dir` starts a job in a copy that Ray deletes when it likes.
    if root.is_local and "runtime_resources" in Path(root.path).parts:
        root = Location.of(Path.home() / "i2i" / storage)
        say(f"This job's folder is temporary, so results go to {root}")
    return root


def check_plan(settings: Settings) -> None:
    """What the settings cannot check by themselves."""
    if settings.evaluation.as_published and any(m.space() for m in settings.methods().values()):
        raise UserError(
            "With evaluation.as_published a search would choose on the test images. "
            "Use `i2i train`, or list experiment.variants."
        )
    experiment = settings.experiment
    for variant in experiment.published.keys() - experiment.variants.keys():
        raise UserError(f"experiment.published has {variant}, which is not among the variants.")
    for score in experiment.columns():
        mode, _, name = score.rpartition(".")
        if name not in HEADINGS or mode not in ("", *MODES):
            raise UserError(
                f"experiment: there is no score {score}. There are {', '.join(HEADINGS)}, alone "
                f"or after a mode ({', '.join(MODES)}) and a dot."
            )


def show_plan(settings: Settings) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for work in planned_work(settings):
        searched = "; ".join(f"{key} {_span(values)}" for key, values in work.stage.space.items())
        varied = searched or ", ".join(settings.experiment.variants) or "-"
        rows.append(work._asdict() | {"stage": work.stage.name, "search": varied})
    steps = sum(row["trials"] * row["steps"] for row in rows)
    say(f"Plan: {steps:,} steps at {settings.size} × {settings.size}, less what is pruned or done")
    show_table(list(rows[0]), [list(row.values()) for row in rows])
    return rows


def store_launch(sweep: SweepFolder, settings: Settings, data: Location) -> None:
    text = yaml.safe_dump(settings.document(), sort_keys=False, allow_unicode=True)
    sweep.config.write(text.encode())
    plan = [
        PlannedStage(**work._asdict() | {"stage": work.stage.name})
        for work in planned_work(settings)
    ]
    versions = {"Python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    Launch(started=time.time(), data=printable(str(data)), plan=plan, versions=versions).write(
        sweep.launch
    )


def _span(values: Range) -> str:
    if values.choices:
        return ", ".join(map(str, values.choices))
    return f"{values.low:g} to {values.high:g}" + (" (log)" if values.log else "")
