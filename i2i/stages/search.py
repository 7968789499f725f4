"""Runs a method's stages on Ray Tune.

The study is the truth. Tune's own state is thrown away: each launch builds a new Tuner, which is
handed the interrupted trials and then those still missing.
"""

import tempfile
from dataclasses import dataclass, field
from typing import Any

from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.search import Searcher

from i2i.methods.settings import MethodSettings
from i2i.metrics.scores import choose
from i2i.report.progress import Progress, stage_progress
from i2i.report.text import say, score_cells, searched_values
from i2i.settings import Settings
from i2i.stages.cluster import Allocation, Cluster, beside_driver, environment, on_worker
from i2i.stages.jobs import Task, TrialJob
from i2i.stages.records import SweepFolder, TrialRecord
from i2i.stages.space import Space
from i2i.stages.study import Halving, Study, rung_steps
from i2i.stages.train import train
from i2i.stages.worker import store_real_features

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

    def job(self, trial_id: str, values: dict[str, Any]) -> TrialJob:
        return TrialJob(
            id=trial_id,
            method=self.method,
            settings=self.base.with_values(values),
            values=(self.parent.values if self.parent else {}) | values,
            stage=self.stage,
            parent=self.parent,
            task=self.task,
            compute=self.allocation.applied_to(self.settings.compute),
            sweep=self.sweep,
        )

    def drive(self, config: dict[str, Any]) -> dict[str, Any]:
        job = self.job(config["id"], config["values"])
        rungs = rung_steps(job.settings, self.stage, self.settings.rungs)
        halving = Halving(self.sweep.journal, self.study, config["number"], rungs)
        return {"crash": train(job, halving, self.settings.workers, self.allocation)}


class StudySearcher(Searcher):
    """Hands the study's trials to Tune, and what they store back to the study."""

    def __init__(
        self,
        study: Study,
        plan: StagePlan,
        wanted: int,
        progress: Progress,
        crashes: dict[str, str],
    ) -> None:
        super().__init__()
        self.study, self.plan, self.progress, self.crashes = study, plan, progress, crashes
        self.queue = study.to_run(wanted)
        self.running: dict[str, tuple[int, TrialJob]] = {}
        self.stored: dict[str, int] = {}
        self.executions: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that is never asked of it.

    def suggest(self, trial_id: str) -> Any:
        number, values = next(self.queue, (None, {}))
        if number is None:
            return Searcher.FINISHED
        job = self.plan.job(self.study.trial_id(number), values)
        self.running[trial_id] = number, job
        record = job.sweep.trial(job.id).record()
        self.progress.set(job.id, job.share_done(record.step if record else 0))
        verb = f"continues from step {record.step:,}" if record else "starts"
        say(f"  {job.id} {verb}: {searched_values(job.values)}")
        return {"id": job.id, "number": number, "values": values}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        _, job = self.running[trial_id]
        if "step" in result:
            if result["execution"] not in self.executions:
                self.executions.add(result["execution"])
                say(f"  {job.id} trains on {result['execution']}")
            self.progress.advance(job.id, job.share_done(result["step"]))
            if result["stored"] != self.stored.get(job.id):
                self.stored[job.id] = result["stored"]
                self._catch_up(trial_id)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        _, job = self.running[trial_id]
        record = self._catch_up(trial_id)
        self.progress.set(job.id, 1)
        if record is None or record.state == "running":
            # It stays unfinished in the study, so the next launch tries it again.
            self.crashes[job.id] = (result or {}).get("crash") or "its driver was lost"
            say(f"  {job.id} crashed: {self.crashes[job.id]}")
        elif record.state == "failed":
            say(f"  {job.id} failed: {record.error}")
        else:
            kid = score_cells(record.best_scores)[1]
            say(f"  {job.id} {record.state} at step {record.step:,}: KID × 1000 is {kid}")

    def _catch_up(self, trial_id: str) -> TrialRecord | None:
        number, job = self.running[trial_id]
        if record := job.sweep.trial(job.id).record():
            self.study.record(number, record)
        return record


@dataclass
class Search:
    settings: Settings
    sweep: SweepFolder
    cluster: Cluster
    crashes: dict[str, str] = field(default_factory=dict)
    stages_begun: int = 0

    def run(self, method: str, task: Task) -> None:
        base, parent = self.settings.methods()[method], None
        for index, stage in enumerate(base.stages()):
            self.stages_begun += 1
            name = f"{parent.id}-{stage.name}" if parent else method
            study = Study(self.sweep.journal, name, Space(base, stage.space))
            for number in study.unfinished():  # The last driver may have died just after a trial.
                folder = self.sweep.trial(study.trial_id(number))
                if record := folder.record():
                    study.record(number, record)
                    folder.tidy(record)
            wanted = study.space.trials(self.settings.trials)
            if study.unfinished() or study.started() < wanted:
                self.cluster.connect()
                allocation = Allocation.plan(self.settings.compute, self.settings.workers, wanted)
                plan = StagePlan(
                    name, method, index, base, parent, self.settings, task, self.sweep, allocation
                )
                self._tune(study, plan, wanted)
            # A fork starts from a trial's last state, so that is the one to compare.
            records = [self.sweep.trial(study.trial_id(n)).record() for n in range(study.started())]
            complete = {r.id: r for r in records if r and r.state == "complete"}
            if not complete:
                return
            last = {name: r.validations[r.step].main for name, r in complete.items()}
            parent = complete[choose(last, base.tie_break)]
            base = base.with_values(parent.values)

    def _tune(self, study: Study, plan: StagePlan, wanted: int) -> None:
        stages = sum(len(method.stages()) for method in self.settings.methods().values())
        label = (
            f"[{self.stages_begun}/{stages}] {plan.method} {plan.base.stages()[plan.stage].name}"
        )
        allocation = plan.allocation
        left = len(study.unfinished()) + max(wanted - study.started(), 0)
        say(
            f"{label}: {left} trial(s), {allocation.trials_at_once} at a time, "
            f"each on {self.settings.workers} × "
            + (f"{allocation.gpus:g} GPU" if allocation.gpus else f"{allocation.cpus} CPU core(s)")
        )
        if plan.stage == 0:
            on_worker(store_real_features, self.settings.compute, plan.task, plan.base)
        # A trial's driver only waits. With a CPU it would starve its workers on a small machine.
        resources = tune.PlacementGroupFactory([{"memory": 1e6, **beside_driver()}])
        with (
            stage_progress(label, left) as progress,
            tempfile.TemporaryDirectory(prefix="i2i-tune-") as scratch,
            environment(TUNE_ENVIRONMENT),
        ):
            tune.Tuner(
                tune.with_resources(lambda config: plan.drive(config), resources),
                tune_config=tune.TuneConfig(
                    search_alg=StudySearcher(study, plan, wanted, progress, self.crashes),
                    num_samples=left,
                    max_concurrent_trials=allocation.trials_at_once,
                    trial_name_creator=lambda trial: trial.config["id"],
                    trial_dirname_creator=lambda trial: trial.config["id"],
                ),
                run_config=tune.RunConfig(
                    name="stage", storage_path=scratch, verbose=0, callbacks=[NoTrialLines()]
                ),
            ).fit()
