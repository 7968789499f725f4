"""Times a training step as a trial takes it: the batch is drawn and cropped, then trained on."""

import statistics
import time

import numpy as np
import torch

from i2i.data.cache import Images
from i2i.data.images import View
from i2i.methods.settings import MethodSettings
from i2i.training.device import Execution
from i2i.training.trainer import Trainer

DOMAINS = 3
IMAGES = 16
LEAST_ROUNDS = 3


def time_step(settings: MethodSettings, size: int, execution: Execution, seconds: float) -> float:
    """The median milliseconds of a step, after compilation and capture."""

    def noise(view: View) -> list[Images]:
        shape = (IMAGES, view.size, view.size, 3)
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        return [Images(pixels, np.arange(IMAGES))] * DOMAINS

    trainer = Trainer(settings, size, DOMAINS, noise, execution)
    on_gpu = execution.device.type == "cuda"
    steps = 10 if on_gpu else 1  # The host runs ahead of a GPU, as it does in a trial.

    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(steps):
            trainer.train(trainer.draw())
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    one_round()
    times: list[float] = []
    while len(times) < LEAST_ROUNDS or sum(times) * steps < seconds:
        times.append(one_round())
    trainer.ledger.check(patience=LEAST_ROUNDS)  # A skipped update would be timed as a quick one.
    return 1000 * statistics.median(times)
