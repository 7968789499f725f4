"""Times a training step as a trial takes it."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from i2i.data.dataset.cache import Images
from i2i.data.images.transforms import View
from i2i.methods.settings import MethodSettings
from i2i.runtime.device import Execution
from i2i.terminal.output import say
from i2i.training.trainer import Trainer

DOMAINS = 3
IMAGES = 16


class Timing(NamedTuple):
    """The time and the memory that a piece of work took."""

    ms: float
    peak_gpu_bytes: int | None = None
    gradient_bytes: int | None = None
    """What each worker would have averaged with the others."""


def noise(count: int, size: int) -> np.ndarray:
    """Returns images of random pixels."""
    return np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def median_ms(work: Callable[[], object], seconds: float) -> float:
    """Returns the work's median time over as many rounds as fill the seconds.

    The caller warms up.
    """
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def trainer_on_noise(settings: MethodSettings, size: int, execution: Execution) -> Trainer:
    """Builds a trainer whose images are random pixels."""

    def images(view: View) -> list[Images]:
        return [Images(IMAGES, noise(IMAGES, view.size).__getitem__)] * DOMAINS

    return Trainer(settings, size, DOMAINS, images, execution)


def time_step(settings: MethodSettings, size: int, execution: Execution, seconds: float) -> Timing:
    """Times a step with the reading and cropping of its batch, after compilation and capture."""
    on_gpu = execution.device.type == "cuda"
    # The host runs ahead of a GPU, as it does in a trial. Each round has its share of lazy steps.
    steps = (10 if on_gpu else 1) * settings.regularise_every
    trainer = trainer_on_noise(settings, size, execution)
    batches = trainer.batches()
    trainer.prepare(next(batches))
    for note in trainer.notes:
        say(f"The step {note}")
    if on_gpu:  # Now, since autotuning tries workspaces that the step will not use.
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def one_round() -> None:
        for _ in range(steps):
            trainer.train(next(batches))
        if on_gpu:
            torch.cuda.synchronize()

    ms = median_ms(one_round, seconds) / steps
    trainer.loss_tracker.check(patience=1)  # A skipped update would be timed as a quick one.
    sent = sum(o.gradient.nbytes * int(o.updates) for o in trainer.optimisers.values())
    # Reserved, because a graph's replay allocates nothing: it works in memory that it has kept.
    return Timing(ms, torch.cuda.max_memory_reserved() if on_gpu else None, sent // trainer.step)
