"""Scores and sample grids, for a trial's validation and for a winner's test."""

import torch

from i2i.config import ComputeSettings
from i2i.data.splits import Role
from i2i.inference.model import Model
from i2i.metrics.evaluator import Evaluator
from i2i.metrics.scores import Measurement
from i2i.report.grids import sample_grids
from i2i.stages.jobs import Task
from i2i.training.device import Execution


def use_cores(compute: ComputeSettings) -> None:
    if compute.cpus_per_worker:
        torch.set_num_threads(compute.cpus_per_worker)


def make_evaluator(compute: ComputeSettings, task: Task, outputs: int = 0) -> Evaluator:
    """`outputs` is about how many images it will be asked to translate in one go."""
    use_cores(compute)
    execution = Execution.for_inference(compute, outputs * task.size**2)
    return Evaluator(task.splits, task.size, task.evaluation, task.features, execution)


def assess(evaluator: Evaluator, model: Model, role: Role) -> tuple[Measurement, dict[str, bytes]]:
    """A model's scores, and its sample grids by file name."""
    measurement, view = evaluator.measure(model.translator, role), model.translator.view
    return measurement, sample_grids(model, lambda domain: evaluator.held_out(role, domain, view))
