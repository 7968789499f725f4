"""Takes a method's first steps in some form, so that two forms can be compared."""

import gc
import itertools
from typing import Literal, NamedTuple

import numpy as np
import torch

from i2i.methods.settings import MethodSettings
from i2i.runtime.device import Execution
from i2i.training.bench import trainer_on_noise
from i2i.training.rehearsal import Disagreement, Losses, check_agreement

STEPS = 2  # The first has the occasional regularisers, and the second does not.
SAMPLED_NUMBERS = 100_000  # Of each network, which keeps a result small enough to send.
# Unrelated vectors have a cosine near 0. Adam's first updates magnify any rounding.
LEAST_COSINES = {"gradients": 0.8, "updates": 0.5}


class StepResult(NamedTuple):
    """A form's losses, with a sample of each network's gradients or of its weights' updates."""

    losses: Losses
    kind: Literal["gradients", "updates"]
    vectors: dict[str, np.ndarray]


class FirstSteps(NamedTuple):
    """What a method's first steps gave."""

    untrained: StepResult
    """The gradients at the initial weights, which compare between precisions."""
    trained: StepResult


def take_first_steps(settings: MethodSettings, size: int, execution: Execution) -> FirstSteps:
    """Trains on random pixels in exactly this form, or raises `Disagreement` if it cannot."""
    gc.collect()  # An earlier trainer may still hold the device's memory.
    trainer = trainer_on_noise(settings.for_comparing_forms(), size, execution)
    trainer.prepare(next(trainer.batches()))
    if trainer.notes:
        raise Disagreement(f"a trial {trainer.notes[0]}")
    optimisers = trainer.optimisers.items()
    gradients = {name: _sample(each.gradient) for name, each in optimisers}
    before = {name: _sample(each.flat) for name, each in optimisers}
    for batch in itertools.islice(trainer.batches(), STEPS):
        trainer.train(batch)
    trainer.loss_tracker.check(patience=1)
    trainer.check_workers_agree()
    updates = {name: _sample(each.flat) - before[name] for name, each in optimisers}
    return FirstSteps(
        StepResult(trainer.rehearsed_losses, "gradients", gradients),
        StepResult(trainer.loss_tracker.drain(), "updates", updates),
    )


def lowest_cosine(found: StepResult, expected: StepResult) -> float:
    """Returns the lowest of the networks' cosines, or raises `Disagreement`."""
    check_agreement(found.losses, expected.losses)
    cosines = {name: _cosine(found.vectors[name], each) for name, each in expected.vectors.items()}
    for name, cosine in cosines.items():
        if not cosine >= LEAST_COSINES[found.kind]:
            raise Disagreement(f"the {name}'s {found.kind} have a cosine of only {cosine:.2f}")
    return min(cosines.values())


def _sample(flat: torch.Tensor) -> np.ndarray:
    places = np.random.default_rng(0).integers(len(flat), size=SAMPLED_NUMBERS)
    return flat[torch.from_numpy(places)].double().cpu().numpy()


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    if np.array_equal(first, second):  # Also where a network has no gradient yet.
        return 1
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300))
