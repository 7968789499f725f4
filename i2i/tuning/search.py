"""Runs a method's stages one after another.

The study says what is left to do. Each launch hands the runner the interrupted trials, and then
those that are still missing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from i2i.methods.settings import MethodSettings
from i2i.results.best import best_to_fork
from i2i.results.paths import SweepFolder
from i2i.settings.model import Settings
from i2i.terminal.output import say
from i2i.terminal.progress import StageProgress
from i2i.trial.job import StartingModel, Task, TimeLimit
from i2i.trial.tasks import gpu_memory, prepare_scoring
from i2i.tuning.allocation import Allocation, trials_per_gpu
from i2i.tuning.budget import Budget
from i2i.tuning.runner import Runner
from i2i.tuning.space import planned_work, space_of
from i2i.tuning.stage import StagePlan, StageRun
from i2i.tuning.study import Study

SLOW_CPU_SIZE = 128


@dataclass
class Search:
    """One launch's search over all of a sweep's methods."""

    settings: Settings
    sweep: SweepFolder
    runner: Runner
    budget: Budget
    on_change: Callable[[], None]
    """Called when a trial has stored something."""
    starting_model: StartingModel | None = None
    crashed: list[str] = field(default_factory=list)
    over_budget: bool = False
    stages_begun: int = 0

    def run(self, method: str, task: Task) -> None:
        """Runs the method's stages. Each later one forks the best trial of the one before."""
        settings, sweep = self.settings, self.sweep
        base, parent = settings.methods()[method], None
        for index, stage in enumerate(settings.stages(method)):
            self.stages_begun += 1
            name = f"{parent.id}-{stage.name}" if parent else method
            study = Study(sweep.journal, name, space_of(settings, method, base, stage))
            study.catch_up(sweep)
            wanted, crashed = study.space.trials(settings.trials), []
            time_limit = self.budget.for_stage(method, stage.name, sweep.records())
            if study.left(wanted) and not time_limit.is_spent():
                allocation = self._allocate(base, wanted)
                start = self.starting_model
                plan = StagePlan(
                    settings, method, index, base, parent, task, start, sweep, allocation
                )
                crashed = self._run_stage(plan, study, wanted, time_limit)
            self.crashed += crashed
            self.over_budget |= study.left(wanted) > len(crashed)
            own = study.catch_up(sweep)
            if settings.experiment.variants or not (parent := best_to_fork(own)):
                return
            base = base.with_values(parent.values)

    def _allocate(self, method: MethodSettings, trials: int) -> Allocation:
        """Returns each worker's hardware. Unless told otherwise, trials that would wait for a GPU
        share one, if it is large enough.
        """
        settings, compute = self.settings, self.settings.compute
        whole = self.runner.allocate(compute, settings.workers, trials)
        may_share = whole.gpus and compute.gpus_per_worker is None and settings.workers == 1
        if not (may_share and method.is_compact and whole.trials_at_once < trials):
            return whole
        wanted = math.ceil(trials / whole.trials_at_once)
        count = trials_per_gpu(method, settings.size, self.runner.call(gpu_memory, compute), wanted)
        share = compute.model_copy(update={"gpus_per_worker": math.floor(100 / count) / 100})
        shared = self.runner.allocate(share, settings.workers, trials)
        return shared if shared.trials_at_once > whole.trials_at_once else whole

    def _run_stage(
        self, plan: StagePlan, study: Study, wanted: int, time_limit: TimeLimit
    ) -> list[str]:
        """Returns the trials that crashed."""
        settings, allocation, left = self.settings, plan.allocation, study.left(wanted)
        place = f"[{self.stages_begun}/{len(list(planned_work(settings)))}]"
        label = f"{place} {plan.method} {settings.stages(plan.method)[plan.stage].name}"
        say(
            f"{label}: {left} trial(s), {allocation.trials_at_once} at a time, "
            f"each on {settings.workers} × {allocation}"
        )
        is_slow = settings.size >= SLOW_CPU_SIZE and not plan.base.is_compact
        if self.stages_begun == 1 and not allocation.gpus and is_slow:
            say(
                "With no GPU, a step of this size takes seconds. `--dry-run` tells how long the "
                "plan would take. The compact networks of `--recipe fast` suit a CPU."
            )
        if plan.stage == 0:
            say("  Measuring the real images that outputs are compared with")
            self.runner.call(prepare_scoring, settings.compute, plan.task, plan.base)
        with StageProgress(label, left) as progress:
            run = StageRun(plan, study, wanted, time_limit, progress, self.on_change)
            self.runner.run_trials(run)
        return run.crashed
