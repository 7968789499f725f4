"""The trials of one stage, as a runner sees them: jobs go out, and messages come back."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from i2i.methods.settings import MethodSettings
from i2i.metrics.display import objective_phrase
from i2i.results.paths import SweepFolder
from i2i.results.records import Heartbeat, TrialRecord
from i2i.settings.model import Settings
from i2i.terminal.output import say
from i2i.terminal.progress import StageProgress
from i2i.terminal.text import searched_values
from i2i.trial.job import StartingModel, Task, TimeLimit, TrialJob
from i2i.trial.messages import Message, TrialNote
from i2i.tuning.allocation import Allocation
from i2i.tuning.budget import BudgetAllocator
from i2i.tuning.pruner import HalvingPruner, PruningCheck, rung_steps
from i2i.tuning.study import Study


@dataclass(frozen=True)
class StagePlan:
    """What the trials of a stage have in common."""

    settings: Settings
    method: str
    stage: int
    base: MethodSettings
    """The method's settings before a trial's own values."""
    parent: TrialRecord | None
    task: Task
    starting_model: StartingModel | None
    sweep: SweepFolder
    allocation: Allocation

    def job(self, study: Study, number: int, values: dict[str, Any]) -> TrialJob:
        """Builds the job of a trial with these searched values."""
        own, stage = dict(values), self.settings.stages(self.method)[self.stage]
        variant = self.settings.variants(self.method).get(own.pop("variant", ""))
        settings = self.base.with_values((variant or {}) | own)
        rungs = rung_steps(settings, self.stage, self.settings.rungs if stage.prunes else ())
        return TrialJob(
            id=study.trial_id(number),
            method=self.method,
            settings=settings,
            task=self.task,
            compute=self.allocation.applied_to(self.settings.compute),
            sweep=self.sweep,
            values=(self.parent.values if self.parent else {}) | values,
            # A variant goes through all of its method's stages as one trial.
            stage=self.stage if variant is None else len(settings.stages()) - 1,
            stage_name=stage.name,
            parent=self.parent,
            starting_model=self.starting_model,
            workers=self.settings.workers,
            should_prune=PruningCheck(HalvingPruner(rungs), self.sweep.journal, study.name, number),
        )


@dataclass
class RunningTrial:
    """What the driver remembers of a trial while it runs."""

    number: int
    job: TrialJob
    spent_before: float
    stored_step: int
    problems: list[str] = field(default_factory=list)
    """Those of its symptoms that have been printed."""


class StageRun:
    """Hands out a stage's jobs, and keeps the study, the budget and the user up to date."""

    def __init__(
        self,
        plan: StagePlan,
        study: Study,
        wanted: int,
        time_limit: TimeLimit,
        progress: StageProgress,
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called whenever a trial has stored something."""
        self.plan, self.study, self.progress, self.on_change = plan, study, progress, on_change
        self.trials_left = study.left(wanted)
        self.allocator = BudgetAllocator(
            time_limit, self.trials_left, plan.allocation.trials_at_once
        )
        self.queue = study.to_run(wanted)
        self.running: dict[str, RunningTrial] = {}
        self.printed_notes: set[str] = set()
        self.crashed: list[str] = []

    def must_wait(self) -> bool:
        """Returns whether the budget is given out, to running trials that may leave some over."""
        return bool(self.running) and self.allocator.offer().is_spent()

    def start_next(self) -> TrialJob | None:
        """Returns the next trial's job, or None if the trials or the budget have run out."""
        if self.allocator.offer().is_spent() or (trial := next(self.queue, None)) is None:
            return None
        number, values = trial
        job = self.plan.job(self.study, number, values)
        record, granted = job.record(), self.allocator.grant(job.id)
        time_limit = replace(granted, seconds=record.device_seconds + granted.seconds)
        job = replace(job, time_limit=time_limit)
        self.running[job.id] = RunningTrial(number, job, record.device_seconds, record.step)
        self.progress.skip_to(job.id, job.share_done(record.step))
        Heartbeat(at=time.time(), record=record, starting=True).write(job.folder.heartbeat_file)
        verb = f"continues from step {record.step:,}" if record.step else "starts"
        say(f"  {job.id} {verb}: {searched_values(job.values)}")
        return job

    def receive(self, trial_id: str, message: Message) -> None:
        """Acts on a message from a running trial."""
        if isinstance(message, TrialNote):
            say(f"  {trial_id} {message.text}")
            return
        running = self.running[trial_id]
        for note in message.notes:
            if note not in self.printed_notes:
                self.printed_notes.add(note)
                say(f"  {trial_id} {note}")
        problems = [symptom.problem for symptom in message.symptoms or ()]
        if message.symptoms is not None and problems != running.problems:
            running.problems = problems
            for line in list(map(str, message.symptoms)) or ["has recovered"]:
                say(f"  {trial_id} {line}")
        self.progress.advance_to(trial_id, running.job.share_done(message.step))
        if message.stored_step != running.stored_step:
            running.stored_step = message.stored_step
            self.study.record(running.number, running.job.record())
            self.on_change()

    def finish(self, trial_id: str, *, lost: bool = False) -> None:
        """Notes that a trial has stopped. `lost` means that the process that drove it died."""
        running = self.running.pop(trial_id)
        record, heartbeat = running.job.record(), running.job.folder.heartbeat()
        if heartbeat and heartbeat.starting:
            running.job.folder.heartbeat_file.delete()
        self.study.record(running.number, record)
        self.allocator.settle(trial_id, record.device_seconds - running.spent_before)
        self.progress.skip_to(trial_id, 1)
        self.on_change()
        if record.state == "crashed" or (lost and not record.ended):
            # It stays unfinished in the study, so the next launch tries it again.
            self.crashed.append(trial_id)
            say(f"  {trial_id} crashed: {record.error or 'its driver was lost'}")
        elif record.state == "failed":
            say(f"  {trial_id} failed: {record.error}")
        elif record.state == "running":
            say(f"  {trial_id} reached the end of the budget before it could go on")
        else:
            score = f": {objective_phrase(record.best_scores)}" if record.best_scores else ""
            say(f"  {trial_id} {record.state} at step {record.step:,}{score}")
