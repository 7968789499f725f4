"""Scores and pictures, for a trial's validation and for a winner's test."""

import gc
from typing import Any

from torch import nn

from i2i.config import ComputeSettings
from i2i.data.dataset.cache import Images
from i2i.data.dataset.splits import Role
from i2i.errors import is_lack_of_memory
from i2i.figures.grids import before_and_after, comparison, paper_grids, sample_grids
from i2i.inference.model import Model
from i2i.metrics.evaluator import EvaluationResult, Evaluator
from i2i.metrics.reference import ReferenceFeatures
from i2i.metrics.scores import UNTRANSLATED, Measurement
from i2i.results.paths import CHANGED_MOST, COMPARISON, SOURCES
from i2i.results.records import most_changed
from i2i.runtime.device import Execution, use_share
from i2i.storage.parquet import as_parquet
from i2i.trial.job import Task


def make_evaluator(compute: ComputeSettings, task: Task, outputs: int = 0) -> Evaluator:
    """Builds an evaluator for this worker.

    `outputs` is about how many images it will translate in one go.
    """
    use_share(compute)
    if task.image_format.is_16_bit:  # As `i2i translate` runs it.
        compute = compute.model_copy(update={"precision": "float32"})
    return evaluator_for(task, Execution.for_inference(compute, outputs * task.size**2))


def evaluator_for(task: Task, execution: Execution) -> Evaluator:
    """Builds an evaluator that runs in the way given."""
    reference = ReferenceFeatures(
        task.splits, task.size, task.evaluation, task.features, execution.device, task.image_format
    )
    return Evaluator(reference, execution)


def assess(
    evaluator: Evaluator, model: Model, role: Role, critic: nn.Module | None = None
) -> tuple[Measurement, dict[str, bytes]]:
    """Scores a model, and returns its scores and its pictures and tables by file name."""
    result = _measure_within_memory(evaluator, model, role, critic)

    def held_out(domain: int) -> Images:
        return evaluator.reference.images(
            evaluator.source_role(role), domain, model.translator.view
        )

    files = sample_grids(model, held_out)
    if role == "validation":
        files[COMPARISON] = comparison(model, held_out)
    else:
        files[SOURCES] = as_parquet(rows := _source_rows(evaluator, result))
        domain = model.card.domains.index
        cases = [
            (held_out(domain(r["source"])).read(r["number"]), r["target"])
            for r in most_changed(rows)
        ]
        files[CHANGED_MOST] = before_and_after(model, cases)
        if evaluator.settings.figures:
            files |= paper_grids(model, held_out) | _plots(result, model.card.domains)
    return result.measurement, files


def _measure_within_memory(
    evaluator: Evaluator, model: Model, role: Role, critic: nn.Module | None
) -> EvaluationResult:
    """Scores the model, with half as many images at once whenever the device runs out of memory.

    The workspaces that a GPU's libraries will ask for cannot be known beforehand.
    """
    while True:
        try:
            return evaluator.measure(model.translator, role, critic)
        except RuntimeError as error:
            if evaluator.reference.batch == 1 or not is_lack_of_memory(error):
                raise
        evaluator.reference.batch //= 2
        gc.collect()  # The failed attempt's tensors hang on its traceback's cycles.


def _source_rows(evaluator: Evaluator, result: EvaluationResult) -> list[dict[str, Any]]:
    reference, names, rows = evaluator.reference, evaluator.reference.splits.domains, []
    for ((source, target), mode), scores in result.by_source.items():
        paths = reference.sources(evaluator.source_role("test"), source, reference.view).column(
            "path"
        )
        rows += [
            {
                "path": path,
                "number": place,
                "source": names[source],
                "target": names[target],
                "mode": mode,
            }
            | {name: float(values[place]) for name, values in scores.items()}
            for place, path in enumerate(paths)
            if scores
        ]
    return rows


def _plots(result: EvaluationResult, domains: list[str]) -> dict[str, bytes]:
    from i2i.figures import plots  # Matplotlib is slow to import.

    files, measurement = {}, result.measurement
    first = next(iter(result.by_source.values()))
    if {"path_length", "pixel_accuracy"} <= first.keys():
        both = first["path_length"], first["pixel_accuracy"]
        files["path-length.png"] = plots.path_against_accuracy(*both, measurement.main)
    if measurement.main.gamma is not None:
        modes = {m: each.model_dump() for m, each in measurement.modes.items() if m != UNTRANSLATED}
        files["discrimination.png"] = plots.discrimination(modes)
        logits = {domains[domain]: own for domain, own in sorted(result.real_logits.items())}
        files["boundaries.png"] = plots.boundaries(logits)
    return files
