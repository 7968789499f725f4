"""Runs a method's stages on Ray Tune.

The study is the truth. Tune's own state is thrown away: each launch builds a new Tuner, which is
handed the interrupted trials and then those still missing.
"""

import tempfile
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from typing import Any

from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.search import Searcher
from ray.tune.trainable import wrap_function

from i2i.methods.settings import MethodSettings
from i2i.report.progress import Progress, stage_progress
from i2i.report.text import realism_phrase, say, searched_values
from i2i.results.best import best_to_fork
from i2i.results.records import SweepFolder, TrialRecord
from i2i.settings import Settings
from i2i.stages import is_embedded
from i2i.stages.budget import Allowance, Budget, Purse
from i2i.stages.capacity import Allocation
from i2i.stages.cluster import Cluster, beside_driver, environment
from i2i.stages.jobs import Task, TrialJob
from i2i.stages.space import planned_work, space_of
from i2i.stages.study import Halving, Study, rung_steps
from i2i.stages.trackers import only_asked_trackers, tracker_callbacks
from i2i.stages.train import train
from i2i.stages.worker import prepare_scoring

SLOW_CPU_SIZE = 128
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The newer output prints a banner even when told to be silent.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune would swallow Ctrl-C and return as if the stage had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


class NoTrialLines(TrialProgressCallback):
    """Takes the place of Tune's own, which announces completed trials at any verbosity."""

    def on_trial_complete(self, *arguments: Any, **info: Any) -> None:
        pass


@dataclass(frozen=True)
class StagePlan:
    """All that a Tune trial needs to turn searched values into a run."""

    study: str
    method: str
    stage: int
    base: MethodSettings
    parent: TrialRecord | None
    settings: Settings
    task: Task
    sweep: SweepFolder
    allocation: Allocation
    on_cluster: bool = field(default_factory=lambda: not is_embedded())

    def job(self, trial_id: str, values: dict[str, Any], allowance: Allowance) -> TrialJob:
        own = dict(values)
        variant = self.settings.experiment.variants.get(own.pop("variant", ""))
        settings = self.base.with_values((variant or {}) | own)
        return TrialJob(
            id=trial_id,
            method=self.method,
            settings=settings,
            values=(self.parent.values if self.parent else {}) | values,
            stage=self.stage if variant is None else len(settings.stages()) - 1,
            parent=self.parent,
            task=self.task,
            compute=self.allocation.applied_to(self.settings.compute),
            sweep=self.sweep,
            workers=self.settings.workers,
            allowance=allowance,
        )

    def drive(self, config: dict[str, Any]) -> None:
        job = self.job(config["id"], config["values"], Allowance(*config["allowance"]))
        prunes = self.settings.stages(self.method)[self.stage].prunes
        rungs = rung_steps(job.settings, self.stage, self.settings.rungs if prunes else ())
        halving = Halving(self.sweep.journal, self.study, config["number"], rungs)
        train(job, halving, self.allocation, self.on_cluster)


def _driver(plan: StagePlan) -> type[tune.Trainable]:
    def trial(config: dict[str, Any]) -> None:
        plan.drive(config)

    class TrialDriver(wrap_function(trial)):  # type: ignore[misc]
        def __repr__(self) -> str:
            """Its name in Ray's dashboard."""
            return f"{plan.sweep.location.name} {self.config['id']}"

    return TrialDriver


@dataclass
class Running:
    number: int
    job: TrialJob
    spent_before: float
    stored: int
    warned: list[str] = field(default_factory=list)
    """Without their figures, so that each is said once."""


class StudySearcher(Searcher):
    """Hands the study's trials to Tune, and what they store back to the study."""

    def __init__(
        self,
        study: Study,
        plan: StagePlan,
        wanted: int,
        progress: Progress,
        purse: Purse,
        changed: Callable[[], None],
    ) -> None:
        super().__init__()
        self.study, self.plan, self.progress, self.purse = study, plan, progress, purse
        self.changed = changed
        self.queue = study.to_run(wanted)
        self.running: dict[str, Running] = {}
        self.said: set[str] = set()
        self.crashed: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that is never asked of it.

    def suggest(self, trial_id: str) -> Any:
        if self.purse.offer().is_spent():
            return None if self.running else Searcher.FINISHED  # Those may leave some over.
        number, values = next(self.queue, (None, {}))
        if number is None:
            return Searcher.FINISHED
        allowance = self.purse.grant(trial_id)
        job = self.plan.job(self.study.trial_id(number), values, allowance)
        record = job.record()
        allowance = replace(allowance, seconds=record.device_seconds + allowance.seconds)
        self.running[trial_id] = Running(number, job, record.device_seconds, record.step)
        self.progress.set(job.id, job.share_done(record.step))
        verb = f"continues from step {record.step:,}" if record.step else "starts"
        say(f"  {job.id} {verb}: {searched_values(job.values)}")
        return {"id": job.id, "number": number, "values": values, "allowance": astuple(allowance)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        running = self.running[trial_id]
        job = running.job
        if "note" in result:
            say(f"  {job.id} {result['note']}")
        elif "step" in result:
            for note in result["notes"]:  # Repeated in every report, and by every trial.
                if note not in self.said:
                    self.said.add(note)
                    say(f"  {job.id} {note}")
            warned = [warning.partition(":")[0] for warning in result.get("warnings", ())]
            if warned != running.warned:
                running.warned = warned
                for warning in result["warnings"] or ["has recovered"]:
                    say(f"  {job.id} {warning}")
            self.progress.advance(job.id, job.share_done(result["step"]))
            if result["stored"] != running.stored:
                running.stored = result["stored"]
                self.study.record(running.number, job.record())
                self.changed()

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        running = self.running.pop(trial_id)
        job, record = running.job, running.job.record()
        self.study.record(running.number, record)
        self.purse.settle(trial_id, record.device_seconds - running.spent_before)
        self.progress.set(job.id, 1)
        self.changed()
        if record.state == "crashed" or (error and not record.ended):
            # It stays unfinished in the study, so the next launch tries it again.
            self.crashed.append(job.id)
            say(f"  {job.id} crashed: {record.error or 'its driver was lost'}")
        elif record.state == "failed":
            say(f"  {job.id} failed: {record.error}")
        elif record.state == "running":
            say(f"  {job.id} reached the end of the budget before it could go on")
        else:
            realism = f": {realism_phrase(record.best_scores)}" if record.best_scores else ""
            say(f"  {job.id} {record.state} at step {record.step:,}{realism}")


@dataclass
class Search:
    settings: Settings
    sweep: SweepFolder
    cluster: Cluster
    budget: Budget
    changed: Callable[[], None]
    """Called when a trial has stored something."""
    crashed: list[str] = field(default_factory=list)
    over_budget: bool = False
    stages_begun: int = 0

    def run(self, method: str, task: Task) -> None:
        settings = self.settings
        base, parent = settings.methods()[method], None
        for index, stage in enumerate(settings.stages(method)):
            self.stages_begun += 1
            name = f"{parent.id}-{stage.name}" if parent else method
            study = Study(self.sweep.journal, name, space_of(settings, base, stage))
            study.catch_up(self.sweep)
            wanted, crashed = study.space.trials(settings.trials), len(self.crashed)
            allowance = self.budget.for_stage(method, stage.name, self.sweep.records())
            if study.left(wanted) and not allowance.is_spent():
                allocation = self.cluster.capacity().allocate(
                    settings.compute, settings.workers, wanted
                )
                plan = StagePlan(
                    name, method, index, base, parent, settings, task, self.sweep, allocation
                )
                self._tune(study, plan, wanted, allowance)
            self.over_budget |= study.left(wanted) > len(self.crashed) - crashed
            own = study.catch_up(self.sweep)
            if settings.experiment.variants or not (parent := best_to_fork(own)):
                return
            base = base.with_values(parent.values)

    def _tune(self, study: Study, plan: StagePlan, wanted: int, allowance: Allowance) -> None:
        stages = list(planned_work(self.settings))
        stage = self.settings.stages(plan.method)[plan.stage]
        label = f"[{self.stages_begun}/{len(stages)}] {plan.method} {stage.name}"
        allocation = plan.allocation
        left = study.left(wanted)
        say(
            f"{label}: {left} trial(s), {allocation.trials_at_once} at a time, "
            f"each on {self.settings.workers} × {allocation}"
        )
        is_slow = self.settings.size >= SLOW_CPU_SIZE and not plan.base.is_compact
        if self.stages_begun == 1 and not allocation.gpus and is_slow:
            say(
                "With no GPU, a step of this size takes seconds. `--dry-run` tells how long the "
                "plan would take, and `--recipe fast` is quick enough for a CPU."
            )
        if plan.stage == 0:
            self.cluster.on_worker(prepare_scoring, self.settings.compute, plan.task, plan.base)
        # A trial's driver only waits. With a CPU it would starve its workers on a small machine.
        resources = tune.PlacementGroupFactory(
            [{"memory": 1e6}], bundle_label_selector=[beside_driver()]
        )
        trackers = tracker_callbacks(self.settings.trackers, self.sweep.location.name)
        purse = Purse(allowance, left, allocation.trials_at_once)
        with (
            stage_progress(label, left) as progress,
            tempfile.TemporaryDirectory(prefix="i2i-tune-") as scratch,
            environment(TUNE_ENVIRONMENT),
            only_asked_trackers(),
        ):
            searcher = StudySearcher(study, plan, wanted, progress, purse, self.changed)
            tune.Tuner(
                tune.with_resources(_driver(plan), resources),
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    num_samples=left,
                    max_concurrent_trials=allocation.trials_at_once,
                    trial_name_creator=lambda trial: trial.config["id"],
                    trial_dirname_creator=lambda trial: trial.config["id"],
                ),
                run_config=tune.RunConfig(
                    name="stage",
                    storage_path=scratch,
                    verbose=0,
                    callbacks=[NoTrialLines(), *trackers],
                ),
            ).fit()
        self.crashed += searcher.crashed
