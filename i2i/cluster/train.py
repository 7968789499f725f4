"""Runs a trial on Ray Train, from inside a Tune trial, and starts it again when it is lost."""

import math
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import ray.train
from ray import tune
from ray.tune.integration.ray_train import TuneReportCallback

from i2i.cluster import internals
from i2i.cluster.capacity import waiting_for
from i2i.cluster.cleanup import resource_cleaner
from i2i.cluster.retries import RetryPolicy, is_too_large
from i2i.cluster.train_storage import file_system_for_train
from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.results.logs import stored_log
from i2i.storage.location import Location
from i2i.terminal.log import LOGGER, without_secrets
from i2i.trial.job import TrialJob
from i2i.trial.messages import TrialNote, TrialProgress
from i2i.trial.recorder import TrialRecorder
from i2i.trial.watchdog import LONG, Watchdog
from i2i.tuning.allocation import Allocation

NODE_DEATH_SECONDS = 40  # Ray has noticed a lost node by then.
MESSAGE_KEY = "message"
"""Where a message to the driver travels among the metrics of Train and Tune."""


def train(job: TrialJob, allocation: Allocation, on_cluster: bool) -> None:
    """Runs a trial until it stops. Its record then tells how, unless the budget ended first."""
    record = job.record()
    policy = RetryPolicy(record.step, _lost_nodes())
    while not job.time_limit.is_spent(record.device_seconds):
        patience = {"hang_seconds": job.compute.hang_seconds * policy.patience}
        patient = replace(job, compute=job.compute.model_copy(update=patience))
        if (error := _attempt(patient, allocation, on_cluster)) is None:
            return
        if internals.is_start_up_timeout(error):
            _tell(f"waits {waiting_for(allocation, job.workers)}")
            continue
        # A worker that was killed has left no traceback of its own.
        with stored_log("supervisor", job.folder.logs):
            LOGGER.error("Ray Train lost the workers of %s.", job.id, exc_info=error)
        if (record := job.record()).ended:
            return
        policy.note_crash(record.step, _lost_nodes())
        failures = list(getattr(error, "worker_failures", {}).values()) or [error]
        vanished = any(map(internals.is_vanished_worker, failures))
        if on_cluster and vanished and not policy.allows_retry(_lost_nodes()):
            time.sleep(NODE_DEATH_SECONDS)  # The worker's node may be gone too.
        cause = without_secrets(_cause(error, failures))
        headline = cause.splitlines()[0]
        if not policy.allows_retry(_lost_nodes()):
            too_large = is_too_large(failures, cause)
            cause = f"out of memory: {headline}" if too_large else cause
            TrialRecorder(job).store_crash(cause, is_final=too_large)
            return
        _tell(f"is tried again after: {headline[:300]}")


def run_on_workers(
    work: Callable[[], Any],
    workers: int,
    allocation: Allocation,
    compute: ComputeSettings,
    root: Location,
) -> Any:
    """Runs the work once on each of a group of workers, and returns the main worker's result."""
    folder = root / f".workers-{uuid.uuid4().hex}"
    run = ray.train.RunConfig(
        name=folder.name, storage_path=root.path, storage_filesystem=file_system_for_train(root)
    )
    try:
        return _trainer_for(workers, allocation, compute)(work, run_config=run).fit().return_value
    except ray.train.WorkerGroupError as error:
        raise next(iter(error.worker_failures.values())) from None
    finally:
        folder.delete()


def _trainer_for(
    workers: int, allocation: Allocation, compute: ComputeSettings
) -> Callable[..., Any]:
    """Returns what builds a trainer of Train's for so many workers, joined in a process group."""
    scaling = ray.train.ScalingConfig(
        num_workers=workers,
        use_gpu=bool(allocation.gpus),
        resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
    )
    if workers == 1:  # It needs no process group, and its driver then no torch.
        trainer = internals.without_datasets(internals.trainer_without_torch())
        return partial(trainer, scaling_config=scaling)
    from ray.train.torch import TorchConfig, TorchTrainer

    from i2i.cluster.rendezvous import FileRendezvous

    config = FileRendezvous if ray.util.get_node_ip_address() == "127.0.0.1" else TorchConfig
    # The others wait in a collective while the main worker validates.
    seconds = math.ceil(LONG * compute.hang_seconds)
    group = config("nccl" if allocation.gpus else "gloo", timeout_s=seconds)
    trainer = internals.without_datasets(TorchTrainer)
    return partial(trainer, scaling_config=scaling, torch_config=group)


def _tell(text: str) -> None:
    tune.report({MESSAGE_KEY: TrialNote(text=text).model_dump_json()})


def _attempt(job: TrialJob, allocation: Allocation, on_cluster: bool) -> Exception | None:
    """Runs the trial's workers once, and returns the error that stopped them, if any."""
    # The watchdog cannot see its own process freeze. Train's controller can.
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(job.compute.hang_seconds)
    folder = job.folder.location
    with _without_train_notes(folder):
        trainer = _trainer_for(job.workers, allocation, job.compute)(
            _work,
            train_loop_config={"job": job},
            run_config=ray.train.RunConfig(
                name=folder.name,
                storage_path=folder.parent.path,
                storage_filesystem=file_system_for_train(folder),
                # Train restarts after a drained node by itself. All else comes back to `train`.
                failure_config=ray.train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
                callbacks=[TuneReportCallback()],  # type: ignore[list-item]
            ),
        )
        if on_cluster:
            ray.get(resource_cleaner().note.remote(internals.run_id(trainer)))
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            return error
    return None


@contextmanager
def _without_train_notes(folder: Location) -> Iterator[None]:
    """Deletes Train's own files before and after a run. A trial continues from its record."""
    for file in internals.train_notes(folder):
        file.delete()
    yield
    for file in internals.train_notes(folder):
        file.delete()


def _work(config: dict[str, TrialJob]) -> None:
    import torch  # Only workers import it.

    from i2i.trial.loop import Trial

    job, reported_step = config["job"], 0
    watchdog = Watchdog(job.compute.hang_seconds)
    # Ray has chosen this worker's GPU, but for this thread alone.
    gpu = torch.cuda.current_device() if job.compute.device == "cuda" else -1
    is_main, states = ray.train.get_context().get_world_rank() == 0, job.folder.states

    def report(progress: TrialProgress) -> bool:
        nonlocal reported_step
        checkpoint = None
        if is_main and progress.stored_step > reported_step:
            reported_step = progress.stored_step
            checkpoint = ray.train.Checkpoint(states.path, file_system_for_train(states))
        # Tune's trackers count steps as `timesteps_total`.
        steps = {"step": progress.step, "timesteps_total": progress.step}
        ray.train.report(
            {**progress.metrics, **steps, MESSAGE_KEY: progress.model_dump_json()},
            checkpoint,
            checkpoint_upload_mode=ray.train.CheckpointUploadMode.NO_UPLOAD,  # It is stored.
        )
        return ray.train.get_preemption_info() is not None

    def run() -> None:
        with torch.cuda.device(gpu):
            Trial(job, report, watchdog).run()

    with stored_log(f"worker-{ray.train.get_context().get_world_rank()}", job.folder.logs):
        watchdog.watch(run)


def _cause(error: Exception, failures: list[Exception]) -> str:
    """Returns a message written for users if there is one, or else all that is known."""
    for failure in failures:
        if isinstance(failure, UserError):
            return str(failure)
        if internals.is_frozen_worker(failure):
            return "A worker froze for longer than compute.hang_seconds."
    return f"{type(failures[0]).__name__}: {failures[0]}\n{error}"


def _lost_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())
