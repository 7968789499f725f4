"""The runner that sends work to Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import ray

from i2i.cluster import is_embedded
from i2i.cluster.capacity import Capacity, live_nodes
from i2i.cluster.connect import connect
from i2i.cluster.tasks import TASK_RETRIES, beside_driver, finished, gather, worker_task
from i2i.config import ComputeSettings
from i2i.storage.location import Location
from i2i.storage.prefetch import prefetch, usable_cores
from i2i.tuning.allocation import Allocation
from i2i.tuning.runner import Runner
from i2i.tuning.stage import StageRun


class RayRunner(Runner):
    """Connects when it is first needed, so that a command with nothing left to do starts no Ray."""

    def __init__(self) -> None:
        super().__init__()
        self.is_cluster = ray.is_initialized() or not is_embedded()

    @cached_property
    def capacity(self) -> Capacity:
        """The cluster as it was first found, so that a node that is away is still waited for."""
        connect(self)
        return Capacity.find()

    def allocate(self, compute: ComputeSettings, workers: int, trials: int) -> Allocation:
        return self.capacity.allocate(compute, workers, trials)

    def check_reaches(self, places: Iterable[Location], compute: ComputeSettings) -> None:
        for place in places if self.is_cluster else ():
            self.capacity.check_reaches(place, compute)

    def run_trials(self, run: StageRun) -> None:
        from i2i.cluster.tune import run_on_tune  # Tune is slow to import.

        run_on_tune(run, self.is_cluster)

    def map[Result](
        self,
        function: Callable[..., Result],
        compute: ComputeSettings,
        calls: Sequence[tuple[Any, ...]],
    ) -> Iterator[tuple[int, Result]]:
        allocation = self.allocate(compute, workers=1, trials=len(calls))
        own = allocation.applied_to(compute)

        def numbered(number: int, *arguments: Any) -> tuple[int, Result]:
            return number, function(own, *arguments)

        numbered.__qualname__ = numbered.__name__ = function.__name__  # For Ray's dashboard.
        # The process then ends, and leaves its GPU's memory to the trials.
        task = worker_task(numbered, allocation, reuse=False)
        started = (task.remote(number, *arguments) for number, arguments in enumerate(calls))
        return finished(started, allocation, allocation.trials_at_once)

    def call_together[Result](
        self,
        function: Callable[..., Result],
        compute: ComputeSettings,
        workers: int,
        root: Location,
        *arguments: Any,
    ) -> Result:
        from i2i.cluster.train import run_on_workers  # Train is slow to import.

        allocation = self.allocate(compute, workers, trials=1)
        own = allocation.applied_to(compute)
        return run_on_workers(lambda: function(own, *arguments), workers, allocation, own, root)

    def map_files(
        self, source: Location, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]
    ) -> Iterable[Any]:
        connect(self)
        task: Any = ray.remote(function)
        # Other machines may not see a local path, and no GPU node is started just to read files.
        if not source.is_local and any(node.get("CPU") for node in live_nodes()):
            task = task.options(num_cpus=1, max_retries=TASK_RETRIES)
            at_once = int(sum(node.get("CPU", 0) for node in live_nodes()))
        else:
            task = task.options(num_cpus=0, label_selector=beside_driver())
            at_once = usable_cores()
        return prefetch(lambda call: gather([task.remote(*call)])[0], calls, at_once)
