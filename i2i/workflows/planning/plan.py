"""Checks, shows and stores what a sweep will do."""

import platform
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import yaml

from i2i.config import Range, TrackerSettings
from i2i.data.dataset.shards import printable
from i2i.errors import UserError
from i2i.metrics.custom import custom_score_point
from i2i.metrics.display import HEADINGS
from i2i.metrics.scores import MODES
from i2i.results.paths import SweepFolder
from i2i.results.records import Launch, PlannedStage
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.terminal.output import say, show_table
from i2i.tuning.space import planned_work

PACKAGES = ("i2i", "torch", "ray", "optuna", "pillow")


def storage_root(storage: str) -> Location:
    """Returns the folder for results.

    Under `--working-dir`, a local one is moved out of the job's temporary folder.
    """
    root = Location.of(storage)
    # `ray job submit --working-dir` starts a job in a copy that Ray deletes when it likes.
    if root.is_local and "runtime_resources" in Path(root.path).parts:
        root = Location.of(Path.home() / "i2i" / storage)
        say(f"This job's folder is temporary, so results go to {root}")
    return root


def check_plan(settings: Settings) -> None:
    """Refuses the mistakes that the settings cannot find by themselves."""
    if settings.evaluation.as_published and any(m.space() for m in settings.methods().values()):
        raise UserError(
            "With evaluation.as_published a search would choose on the test images. "
            "Use `i2i train`, or list experiment.variants."
        )
    _check_trackers(settings.trackers)
    if settings.evaluation.objective:
        custom_score_point(settings.evaluation.objective)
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


class PlanRow(PlannedStage):
    """A stage of the plan, as it is shown."""

    search: str


def show_plan(settings: Settings) -> list[PlanRow]:
    """Prints the stages that a sweep will run, and returns them."""
    rows = []
    for work in planned_work(settings):
        searched = "; ".join(f"{key} {_span(values)}" for key, values in work.stage.space.items())
        varied = searched or ", ".join(settings.variants(work.method)) or "-"
        rows.append(PlanRow(**work._asdict() | {"stage": work.stage.name, "search": varied}))
    steps = sum(row.trials * row.steps for row in rows)
    say(f"Plan: {steps:,} steps at {settings.size} × {settings.size}, less what is pruned or done")
    show_table(list(PlanRow.model_fields), [list(row.model_dump().values()) for row in rows])
    return rows


def store_launch(sweep: SweepFolder, settings: Settings, data: Location) -> None:
    """Stores the settings, the plan and the versions of this launch."""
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


def _check_trackers(settings: TrackerSettings) -> None:
    for name in settings.model_dump(exclude_none=True):
        if not find_spec(name):
            raise UserError(f"trackers.{name} needs its package, from i2i's extra `{name}`.")
