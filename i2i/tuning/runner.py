"""The interface to wherever work runs, and its implementation for this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.results.logs import stored_log
from i2i.storage.location import Location
from i2i.storage.prefetch import prefetch, threads_for
from i2i.trial.messages import TrialProgress
from i2i.trial.watchdog import Watchdog
from i2i.tuning.allocation import Allocation
from i2i.tuning.stage import StageRun


class Runner(ExitStack, ABC):
    """Runs trials and other heavy work. As a context manager, it gives back what it holds."""

    is_cluster: bool = False
    """Whether the work goes to a cluster that runs apart from this command."""

    @abstractmethod
    def allocate(self, compute: ComputeSettings, workers: int, trials: int) -> Allocation:
        """Returns each worker's share of the hardware, or refuses if a trial cannot fit."""

    @abstractmethod
    def run_trials(self, run: StageRun) -> None:
        """Runs the stage's jobs, and passes their messages back to it."""

    @abstractmethod
    def map[Result](
        self,
        function: Callable[..., Result],
        compute: ComputeSettings,
        calls: Sequence[tuple[Any, ...]],
    ) -> Iterator[tuple[int, Result]]:
        """Runs `function(compute, *call)` for each call, where a trial would run.

        Each result comes with its call's number, as soon as it is ready.
        """

    def call[Result](
        self, function: Callable[..., Result], compute: ComputeSettings, *arguments: Any
    ) -> Result:
        """Runs `function(compute, *arguments)` where a trial would run."""
        return next(self.map(function, compute, [arguments]))[1]

    def call_together[Result](
        self,
        function: Callable[..., Result],
        compute: ComputeSettings,
        workers: int,
        root: Location,
        *arguments: Any,
    ) -> Result:
        """Runs `function(compute, *arguments)` on workers that are joined as a trial's are.

        It returns the main worker's result. Temporary files go below `root`.
        """
        self.allocate(compute, workers, trials=1)
        return self.call(function, compute, *arguments)

    def check_reaches(self, places: Iterable[Location], compute: ComputeSettings) -> None:
        """Refuses places that a worker could not read."""

    def map_files(
        self, source: Location, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]
    ) -> Iterable[Any]:
        """Runs `function(*call)` in order, for calls that read many files of `source`."""
        return prefetch(lambda call: function(*call), calls, threads_for(source))


class LocalRunner(Runner):
    """Runs one trial after another in this process, where a debugger can follow it."""

    def allocate(self, compute: ComputeSettings, workers: int, trials: int) -> Allocation:
        import torch  # The driver of a Ray runner never imports it.

        from i2i.runtime.device import choose_device

        if workers > 1:
            raise UserError("With I2I_RUNNER=process a trial has one worker. Leave out --workers.")
        on_gpu = choose_device(compute.device).type == "cuda"
        gpus = (compute.gpus_per_worker or 1) if on_gpu else 0
        return Allocation(compute.cpus_per_worker or torch.get_num_threads(), gpus, 1)

    def run_trials(self, run: StageRun) -> None:
        from i2i.trial.loop import Trial

        def report(trial_id: str, progress: TrialProgress) -> bool:
            run.receive(trial_id, progress)
            return False

        while job := run.start_next():
            with stored_log("worker", job.folder.logs):
                Trial(job, partial(report, job.id), Watchdog(job.compute.hang_seconds)).run()
            run.finish(job.id)

    def map[Result](
        self,
        function: Callable[..., Result],
        compute: ComputeSettings,
        calls: Sequence[tuple[Any, ...]],
    ) -> Iterator[tuple[int, Result]]:
        return enumerate(function(compute, *arguments) for arguments in calls)
