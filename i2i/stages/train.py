"""A trial as a Ray Train run, started from a Tune trial."""

import functools
from collections.abc import Callable
from typing import Any

import pyarrow.fs
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.tune.integration.ray_train import TuneReportCallback

from i2i.stages.cluster import Allocation
from i2i.stages.jobs import TrialJob
from i2i.stages.study import Halving

RETRIES = 2  # For crashes. A diverged trial ends in good order, so it is not retried.


def train(job: TrialJob, halving: Halving, workers: int, allocation: Allocation) -> str | None:
    """Returns the error if the run kept crashing."""
    make_trainer: Callable[..., Any] = DataParallelTrainer
    if workers > 1:  # One worker needs no process group, and its driver then no torch.
        from ray.train.torch import TorchConfig, TorchTrainer

        from i2i.stages.rendezvous import FileRendezvous

        config = FileRendezvous if allocation.embedded else TorchConfig
        backend = "nccl" if allocation.gpus else "gloo"
        make_trainer = functools.partial(TorchTrainer, torch_config=config(backend))
    # Ray only checks that the workers share this folder. Trials store their own state, in a
    # form that another launch, a fork or another number of workers can take up.
    scratch = job.sweep.trial(job.id).location / "ray"
    filesystem = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(scratch.fs))
    trainer = make_trainer(
        _work,
        train_loop_config={"job": job, "halving": halving},
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers,
            use_gpu=bool(allocation.gpus),
            resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
        ),
        run_config=ray.train.RunConfig(
            name=job.id,
            storage_path=scratch.path,
            storage_filesystem=None if scratch.is_local else filesystem,
            failure_config=ray.train.FailureConfig(max_failures=RETRIES),
            callbacks=[TuneReportCallback()],  # type: ignore[list-item]
        ),
    )
    try:
        trainer.fit()
    except ray.train.TrainingFailedError as error:
        causes = getattr(error, "worker_failures", {}).values()
        return str(next(iter(causes), error)).strip()
    finally:
        scratch.delete()
    return None


def _work(config: dict[str, Any]) -> None:
    from i2i.stages.trial import Trial  # Only workers import torch.

    Trial(config["job"], ray.train.report, config["halving"]).run()
