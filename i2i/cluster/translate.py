"""Translates a prefix on the cluster's workers."""

import functools

import ray

from i2i.cluster.runner import RayRunner
from i2i.cluster.tasks import finished, worker_task
from i2i.config import ComputeSettings
from i2i.data.dataset.shards import Rejected
from i2i.inference.model import Model
from i2i.inference.request import TranslationRequest
from i2i.inference.targets import Targets
from i2i.inference.translate import translate_files
from i2i.runtime.device import use_share
from i2i.storage.prefetch import in_batches
from i2i.terminal.progress import StageProgress

TASK_FILES = 256
FILES_FOR_A_GPU = 20_000  # It does fewer in less time than another node takes to start.


def translate_on_cluster(
    request: TranslationRequest, targets: Targets, compute: ComputeSettings
) -> list[Rejected]:
    """Translates the files on the cluster's workers, and returns those that could not be read."""
    parts = [dict(part) for part in in_batches(targets.items(), TASK_FILES)]
    with RayRunner() as runner:
        allocation = runner.allocate(compute, workers=1, trials=len(parts))
        wanted = -(-len(targets) // FILES_FOR_A_GPU) if allocation.gpus else len(parts)
        workers = min(wanted, allocation.trials_at_once)
        task, compute = (
            worker_task(_translate, allocation, reuse=True),
            allocation.applied_to(compute),
        )
        shared, each = ray.put(request), len(targets) // workers
        tasks = (task.remote(shared, compute, each, part) for part in parts)
        rejected: list[Rejected] = []
        with StageProgress("translate", 1, scope="") as progress:
            for done, own in enumerate(finished(tasks, allocation, workers), start=1):
                rejected += own
                progress.advance_to("all", done / len(parts))
    return sorted(rejected, key=lambda file: file.path)


def _translate(
    request: TranslationRequest, compute: ComputeSettings, images: int, part: Targets
) -> list[Rejected]:
    return translate_files(_loaded(request, compute, images), request, part, compute)


@functools.lru_cache(1)
def _loaded(request: TranslationRequest, compute: ComputeSettings, images: int) -> Model:
    use_share(compute)
    return request.load(compute, images)
