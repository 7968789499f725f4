"""All use of Ray's private interfaces. A new release of Ray needs this module checked.

Train and Tune are imported within the functions, since ingest and translation need neither.
"""

import os
import secrets
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
import yaml
from ray.util.placement_group import PlacementGroup

from i2i.storage.location import Location

AUTOSCALER_FLAG = "--autoscaling-config="
HEAD = "node:__internal_head__"


def autoscaler_config() -> dict[str, Any] | None:
    """Returns the cluster's autoscaling limits, from the file that its monitor was given."""
    cluster = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        for argument in arguments if cluster in arguments else []:
            if argument.startswith(AUTOSCALER_FLAG):
                path = (
                    Path(process.cwd()) / Path(argument.removeprefix(AUTOSCALER_FLAG)).expanduser()
                )
                return yaml.safe_load(path.read_bytes())
    return None


def process_token() -> str:
    """Returns the token that Ray has for this process, after making one if it has none.

    Ray remembers a token for the life of a process, so each Ray that it starts must have that one.
    """
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    loader = AuthenticationTokenLoader.instance()
    if not loader.has_token(ignore_auth_mode=True):
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        loader.reset_cache()
    return loader.get_raw_token(ignore_auth_mode=True)


def on_loopback_alone() -> AbstractContextManager[object]:
    """Applies what the package sets in the environment, in case Ray was imported before it."""
    return patch.multiple(
        "ray._private.ray_constants", ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False
    )


def worker_output_to(write: Callable[[str], object]) -> AbstractContextManager[object]:
    """Hands over each line that Ray would print for its workers and its own processes."""

    def hand_over(batch: dict[str, Any], ignore_prefix: bool) -> None:
        name = batch.get("actor_name") or batch.get("task_name") or ""
        origin = f"{name} pid={batch.get('pid')}".strip()
        for line in batch["lines"]:
            write(f"({origin}) {line}")

    return patch("ray._private.worker.print_to_stdstream", hand_over)


def quiet_tune_callback() -> Any:
    """Returns a stand-in for the callback of Tune's that announces trials at any verbosity."""
    from ray.tune.progress_reporter import TrialProgressCallback

    class NoTrialLines(TrialProgressCallback):
        def on_trial_complete(self, *arguments: Any, **info: Any) -> None:
            pass

    return NoTrialLines()


def named_trainable(function: Callable[[dict[str, Any]], None], prefix: str) -> type:
    """Returns a Tune trainable that Ray's dashboard shows as the prefix and the trial's id."""
    from ray.tune.trainable import wrap_function

    class TrialDriver(wrap_function(function)):  # type: ignore[misc]
        def __repr__(self) -> str:
            return f"{prefix} {self.config['id']}"

    return TrialDriver


def only_asked_trackers() -> AbstractContextManager[object]:
    """Keeps Tune from counting its callbacks for Ray's usage report.

    To count them it imports every installed tracker, and those write files as they load.
    """
    return patch("ray.air._internal.usage.tag_callbacks")


def trainer_without_torch() -> Callable[..., Any]:
    """Returns the base class of Train's trainers, which starts no process group."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer


def without_datasets(trainer: Any) -> Callable[..., Any]:
    """Returns a class of Train's trainers that starts no actor to manage Ray Data's datasets.

    Workers read their own batches, and that actor would cost each trial a process on the head.
    """
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback

    class TrainerWithoutDatasets(trainer):
        def _create_default_callbacks(self) -> list[object]:
            callbacks = super()._create_default_callbacks()
            return [each for each in callbacks if not isinstance(each, DatasetsCallback)]

    return TrainerWithoutDatasets


def run_id(trainer: Any) -> str:
    """Returns the id under which a trainer asks the autoscaler for nodes."""
    return trainer.train_run_context.run_id


def train_notes(folder: Location) -> list[Location]:
    """Returns the files that Train keeps in a run's folder."""
    from ray.train.v2._internal import constants

    names = (
        constants.VALIDATE_STORAGE_MARKER_FILENAME,
        constants.CHECKPOINT_MANAGER_SNAPSHOT_FILENAME,
    )
    return [folder / name for name in names]


def is_start_up_timeout(error: Exception) -> bool:
    """Returns whether a run failed only because its workers have no nodes yet."""
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def is_frozen_worker(failure: Exception) -> bool:
    """Returns whether Train gave up on a worker that did not answer."""
    from ray.train.v2._internal.exceptions import WorkerHealthCheckTimeoutError

    return isinstance(failure, WorkerHealthCheckTimeoutError)


def is_vanished_worker(failure: Exception) -> bool:
    """Returns whether a worker was lost, as opposed to having raised an error of its own."""
    from ray.train.v2._internal.exceptions import RayTrainError

    return isinstance(failure, ray.exceptions.RayError | RayTrainError)


def has_ended(job: str) -> bool:
    """Returns whether a job's driver has gone."""
    return any(each["JobID"] == job and each["IsDead"] for each in ray._private.state.jobs())


def remove_placement_groups(job: str) -> None:
    """Removes a job's placement groups, also those that are still waiting for nodes."""
    from ray.core.generated import gcs_pb2

    table = ray._private.state.state._connect_and_get_accessor().get_placement_group_table()
    for group in map(gcs_pb2.PlacementGroupTableData.FromString, table):  # type: ignore[attr-defined]
        if group.creator_job_id.hex() == job and group.state != group.REMOVED:
            own = ray.PlacementGroupID(group.placement_group_id)
            ray.util.remove_placement_group(PlacementGroup(own))


def cancel_node_requests(runs: list[str]) -> None:
    """Withdraws what these Train runs have asked of the autoscaler."""
    with suppress(ValueError):  # No run has begun yet.
        coordinator = ray.get_actor("AutoscalingCoordinator", "AutoscalingCoordinator")
        ray.get([coordinator.cancel_request.remote(f"train-{run}") for run in runs])


def end_train_cleaners(job: str) -> None:
    """Ends the helper actors that Train leaves on the head. No handle to them can be had."""
    for actor in ray._private.state.actors(job_id=ray.JobID.from_hex(job)).values():
        if (actor["ActorClassName"], actor["State"]) == ("PlacementGroupCleaner", "ALIVE"):
            with suppress(ProcessLookupError):
                os.kill(actor["Pid"], signal.SIGKILL)
