"""Checks and shows what a sweep will do."""

from importlib.util import find_spec
from pathlib import Path

from i2i.config import Range, TrackerSettings
from i2i.errors import UserError
from i2i.metrics.custom import custom_score_point
from i2i.metrics.display import HEADINGS
from i2i.metrics.scores import MODES
from i2i.results.records import PlannedStage
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.terminal.output import say, show_table
from i2i.tuning.space import planned_work
from i2i.workflows.planning.directions import one_way_method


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
    if settings.evaluation.refit and any(m.space() for m in settings.methods().values()):
        raise UserError(
            "With evaluation.refit a search would choose on training images. Use `i2i refit SWEEP`."
        )
    if settings.evaluation.refit and settings.evaluation.as_published:
        raise UserError("With evaluation.as_published there are no validation images to refit on.")
    if settings.both_directions:
        one_way_method(settings)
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


def _span(values: Range) -> str:
    if values.choices:
        return ", ".join(map(str, values.choices))
    return f"{values.low:g} to {values.high:g}" + (" (log)" if values.log else "")


def _check_trackers(settings: TrackerSettings) -> None:
    for name in settings.model_dump(exclude_none=True):
        if not find_spec(name):
            raise UserError(f"trackers.{name} needs its package, from i2i's extra `{name}`.")
