"""Finds the quickest form of a trainer's step that works here, by steps that change nothing."""

import gc
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from i2i.errors import OutOfMemory, is_lack_of_memory
from i2i.methods.base import Tensors
from i2i.runtime.device import Execution
from i2i.runtime.memory import cpu_training_samples, inference_bytes
from i2i.terminal.log import LOGGER

if TYPE_CHECKING:
    from i2i.training.trainer import Trainer

Losses = dict[str, float]
"""A step's terms and gradient norms, as `LossTracker.drain` names them."""
# These catch a wrong kernel. They are far above bfloat16's rounding, which must not slow a trial.
RELATIVE_TOLERANCE = 0.25
ABSOLUTE_TOLERANCE = 0.05


class Disagreement(Exception):
    """Two forms of a step gave different numbers."""


def check_agreement(found: Losses, expected: Losses) -> None:
    """Raises `Disagreement` for the first number that is far from what was expected."""
    for name, right in expected.items():
        own = found.get(name, math.nan)
        if not math.isclose(own, right, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE):
            raise Disagreement(f"{name} is {own:.4g} where {right:.4g} is right")


def rehearse(trainer: "Trainer", batch: Tensors) -> list[str]:
    """Leaves the trainer in the first form that runs and agrees with the eager step.

    Returns a note on each form that it gave up.
    """
    *tuned, plain = trainer.execution.simpler_forms()
    notes: list[str] = []
    compiler_works = True
    expected = _plain_losses(trainer, plain, batch) if tuned else {}
    for form in tuned:
        if form.compile and not compiler_works:
            continue
        try:
            check_agreement(_fit_in_memory(trainer, form, batch), expected)
            return notes
        except Exception as error:  # The compiler and the driver can fail in any way.
            LOGGER.exception("The step failed as %s.", form.form_name)
            compiler_works &= not isinstance(error, torch._dynamo.exc.TorchDynamoException)
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            notes.append(f"goes on in a simpler form than {form.form_name}, after {cause}")
        _release(trainer)
    _fit_in_memory(trainer, plain, batch)
    return notes


def _plain_losses(trainer: "Trainer", plain: Execution, batch: Tensors) -> Losses:
    """Returns the eager step's numbers, or none if only a compiled step fits in memory."""
    # One sample at a time needs the least memory, and its shapes are not worth autotuning.
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        samples = len(next(iter(batch.values())))
        return _if_it_fits(lambda: trainer.try_form(plain, samples, batch), trainer) or {}
    finally:
        torch.backends.cudnn.benchmark = before


def _fit_in_memory(trainer: "Trainer", form: Execution, batch: Tensors) -> Losses:
    """Rehearses the step with the batch in the fewest parts that fit, and returns its losses."""
    samples, device = len(next(iter(batch.values()))), form.device
    most = form.micro_batch or samples
    if device.type == "cpu" and not form.micro_batch:
        numbers = trainer.settings.training_numbers(trainer.size)
        most = max(cpu_training_samples(numbers, form.precision), 1)
    # A validation works on a copy of the averaged networks.
    copy_bytes = sum(tensor.nbytes for tensor in trainer.average.state_dict().values())
    reserve = inference_bytes(device) + copy_bytes if device.type == "cuda" else 0

    def beside_reserve(parts: int) -> Losses:
        _for_validation = torch.empty(reserve, dtype=torch.uint8, device=device)
        return trainer.try_form(form, parts, batch)

    for at_once in range(min(most, samples), 0, -1):
        if samples % at_once == 0:
            losses = _if_it_fits(lambda n=at_once: beside_reserve(samples // n), trainer)  # type: ignore[misc]
            if losses is not None:
                return losses
    raise OutOfMemory(
        f"Even one sample of {trainer.size} × {trainer.size} does not fit in the memory of {form}. "
        "Lower --size or the method's width, or give the trial more of a GPU or a larger one."
    )


def _if_it_fits(attempt: Callable[[], Losses], trainer: "Trainer") -> Losses | None:
    """Returns the attempt's losses, or None if it ran out of memory."""
    try:
        losses = attempt()
    except RuntimeError as error:
        if not is_lack_of_memory(error):
            raise
    else:
        torch.cuda.empty_cache()  # Other trials may share the GPU.
        return losses
    _release(trainer)
    return None


def _release(trainer: "Trainer") -> None:
    """Gives back the memory of a form that failed."""
    trainer.routines = []
    gc.collect()  # The failed step's tensors hang on its traceback's cycles.
    torch.cuda.empty_cache()
