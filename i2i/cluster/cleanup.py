"""Gives back what a job held once its driver has gone, however it went.

Ray Train leaves behind a placement group that was still waiting, which later takes a node and keeps
it; a request to the autoscaler; and its own cleaner. None has a public way to be found.
"""

import threading
import time
from typing import Any

import ray

from i2i.cluster.internals import (
    HEAD,
    cancel_node_requests,
    end_train_cleaners,
    has_ended,
    remove_placement_groups,
)

NAME = "i2i-cleaner"
POLL_SECONDS = 1
ROUNDS = 5  # A dying controller may ask once more.


class ResourceCleaner:
    """An actor on the head that waits for a job to end, and then releases what it held."""

    def __init__(self, job: str) -> None:
        self.job = job
        self.runs: list[str] = []
        self.itself = ray.get_runtime_context().current_actor
        threading.Thread(target=self._watch, daemon=True).start()

    def note(self, run: str) -> None:
        """Remembers a Train run, whose request for nodes is to be withdrawn."""
        self.runs.append(run)

    def _watch(self) -> None:
        try:
            while not has_ended(self.job):
                time.sleep(POLL_SECONDS)
            for _ in range(ROUNDS):
                remove_placement_groups(self.job)
                cancel_node_requests(self.runs)
                time.sleep(POLL_SECONDS)
            end_train_cleaners(self.job)
        finally:
            ray.kill(self.itself)


def resource_cleaner() -> Any:
    """Returns the job's cleaner, and starts it if this is the first call."""
    actor: Any = ray.remote(ResourceCleaner)
    options = {"num_cpus": 0, "resources": {HEAD: 0.001}, "lifetime": "detached"}
    options["scheduling_strategy"] = "DEFAULT"  # Not in the placement group of the trial.
    job = ray.get_runtime_context().get_job_id()
    return actor.options(
        name=f"{NAME}-{job}", namespace=NAME, get_if_exists=True, **options
    ).remote(job)
