"""Gives back what a job held once its driver has gone, however it went.

Ray Train leaves behind a placement group that was still waiting, which later takes a node and keeps
it; a request to the autoscaler; and its own cleaner. None has a public way to be found.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

import ray
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup

from i2i.stages.capacity import HEAD

NAME = "i2i-janitor"
POLL_SECONDS = 1
ROUNDS = 5  # A dying controller may ask once more.


class Janitor:
    def __init__(self, job: str) -> None:
        self.job = job
        self.runs: list[str] = []
        self.itself = ray.get_runtime_context().current_actor
        threading.Thread(target=self._watch, daemon=True).start()

    def note(self, run: str) -> None:
        self.runs.append(run)

    def _watch(self) -> None:
        state = ray._private.state
        try:
            while not any(job["JobID"] == self.job and job["IsDead"] for job in state.jobs()):
                time.sleep(POLL_SECONDS)
            for _ in range(ROUNDS):
                table = state.state._connect_and_get_accessor().get_placement_group_table()
                for group in map(PlacementGroupTableData.FromString, table):
                    if group.creator_job_id.hex() == self.job and group.state != group.REMOVED:
                        own = ray.PlacementGroupID(group.placement_group_id)
                        ray.util.remove_placement_group(PlacementGroup(own))
                with suppress(ValueError):  # No run has begun yet.
                    coordinator = ray.get_actor("AutoscalingCoordinator", "AutoscalingCoordinator")
                    ray.get([coordinator.cancel_request.remote(f"train-{r}") for r in self.runs])
                time.sleep(POLL_SECONDS)
            for actor in state.actors(job_id=ray.JobID.from_hex(self.job)).values():
                # It runs on the head, as this does, and no handle to it can be had.
                if (actor["ActorClassName"], actor["State"]) == ("PlacementGroupCleaner", "ALIVE"):
                    with suppress(ProcessLookupError):
                        os.kill(actor["Pid"], signal.SIGKILL)
        finally:
            ray.kill(self.itself)


def hire_janitor() -> Any:
    """The job's janitor, which its first trial starts."""
    actor: Any = ray.remote(Janitor)
    options = {"num_cpus": 0, "resources": {HEAD: 0.001}, "lifetime": "detached"}
    options["scheduling_strategy"] = "DEFAULT"  # Not in the placement group of the trial.
    job = ray.get_runtime_context().get_job_id()
    return actor.options(
        name=f"{NAME}-{job}", namespace=NAME, get_if_exists=True, **options
    ).remote(job)
