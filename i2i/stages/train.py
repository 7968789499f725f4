"""A trial as a Ray Train run, started from a Tune trial, and started again when it is lost."""

import functools
import os
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray.train
from ray import tune
from ray.exceptions import RayError
from ray.train.v2._internal.exceptions import (
    RayTrainError,
    WorkerGroupStartupTimeoutError,
    WorkerHealthCheckTimeoutError,
)
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.tune.integration.ray_train import TuneReportCallback

from i2i.errors import UserError
from i2i.stages.capacity import Allocation
from i2i.stages.janitor import hire_janitor
from i2i.stages.jobs import TrialJob
from i2i.stages.study import Halving
from i2i.stages.watchdog import Watchdog

RETRIES = 2  # For crashes in a row. A diverged trial ends in good order, so it is not retried.
NODE_DEATH_SECONDS = 40  # Ray has noticed a lost node by then.
OUT_OF_MEMORY = re.compile(r"out of memory|MemoryError|can't allocate memory|not fit in the memory")
# Ray's words when it ends a worker to save the node. Another process may have taken the memory.
NODE_SHORT_OF_MEMORY = re.compile(r"low on memory|OOM killer", re.IGNORECASE)


def train(job: TrialJob, halving: Halving, allocation: Allocation, on_cluster: bool) -> None:
    """Ends with the trial's record telling how it went, unless the budget ended before it began."""
    record, crashes, lost_before = job.record(), 0, _lost_nodes()
    while not job.allowance.is_spent(record.device_seconds):
        # Each attempt is more patient, in case the last one was only slow.
        patience = {"hang_seconds": job.compute.hang_seconds * 2**crashes}
        patient = replace(job, compute=job.compute.model_copy(update=patience))
        if (error := _attempt(patient, halving, allocation, on_cluster)) is None:
            return
        if isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError):
            tune.report({"note": f"waits {allocation.waiting_for(job.workers)}"})
            continue
        earlier, record = record, job.record()
        if record.ended:
            return
        if record.step > earlier.step:
            crashes, lost_before = 0, _lost_nodes()
        crashes += 1
        failures = list(getattr(error, "worker_failures", {}).values()) or [error]
        vanished = any(isinstance(failure, RayError | RayTrainError) for failure in failures)
        if crashes > RETRIES + _lost_nodes() - lost_before and vanished and on_cluster:
            time.sleep(NODE_DEATH_SECONDS)  # The worker's node may be gone too.
        cause = _cause(error, failures)
        if crashes > RETRIES + _lost_nodes() - lost_before:
            short = is_too_large(cause)
            record.state = "failed" if short else "crashed"
            record.error = f"out of memory: {cause.splitlines()[0]}" if short else cause
            job.sweep.trial(job.id).write_record(record)
            return
        tune.report({"note": f"is tried again after: {cause.splitlines()[0][:300]}"})


def is_too_large(cause: str) -> bool:
    """Whether a crash shows that the trial itself does not fit, so that no retry can help."""
    return bool(OUT_OF_MEMORY.search(cause)) and not NODE_SHORT_OF_MEMORY.search(cause)


def _attempt(
    job: TrialJob, halving: Halving, allocation: Allocation, on_cluster: bool
) -> Exception | None:
    make_trainer: Callable[..., Any] = DataParallelTrainer
    if job.workers > 1:  # One worker needs no process group, and its driver then no torch.
        from ray.train.torch import TorchConfig, TorchTrainer

        from i2i.stages.rendezvous import FileRendezvous

        on_loopback = ray.util.get_node_ip_address() == "127.0.0.1"
        config = FileRendezvous if on_loopback else TorchConfig
        backend = "nccl" if allocation.gpus else "gloo"
        make_trainer = functools.partial(TorchTrainer, torch_config=config(backend))
    # The watchdog cannot see its own process freeze. Train's controller can.
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(job.compute.hang_seconds)
    # Train keeps only its own notes here. Trials store their state themselves, in a form that
    # another launch, a fork or another number of workers can take up.
    with tempfile.TemporaryDirectory(prefix="i2i-train-") as scratch:
        trainer = make_trainer(
            _work,
            train_loop_config={"job": job, "halving": halving},
            scaling_config=ray.train.ScalingConfig(
                num_workers=job.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
            ),
            run_config=ray.train.RunConfig(
                name=job.id,
                storage_path=scratch,
                # Train restarts after a drained node by itself. All else comes back to `train`.
                failure_config=ray.train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
                callbacks=[TuneReportCallback()],  # type: ignore[list-item]
            ),
        )
        if on_cluster:
            ray.get(hire_janitor().note.remote(trainer.train_run_context.run_id))
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            return error
    return None


def _work(config: dict[str, Any]) -> None:
    import torch  # Only workers import it.

    from i2i.stages.trial import Trial

    job: TrialJob = config["job"]
    watchdog = Watchdog(job.compute.hang_seconds)
    # Ray has chosen this worker's GPU, but for this thread alone.
    gpu = torch.cuda.current_device() if job.compute.device == "cuda" else -1

    def report(progress: dict[str, Any]) -> bool:
        if draining := ray.train.get_preemption_info() is not None:
            progress["notes"].append("stores every few seconds, since a node is being drained")
        ray.train.report(progress)
        return draining

    def run() -> None:
        with torch.cuda.device(gpu):
            Trial(job, report, config["halving"], watchdog).run()

    watchdog.watch(run)


def _cause(error: Exception, failures: list[Exception]) -> str:
    """A message written for users, if there is one. Otherwise a headline, and all that is known."""
    for failure in failures:
        if isinstance(failure, UserError):
            return str(failure)
        if isinstance(failure, WorkerHealthCheckTimeoutError):
            return "A worker froze for longer than compute.hang_seconds."
    return f"{type(failures[0]).__name__}: {failures[0]}\n{error}"


def _lost_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())
