"""Scores and pictures, for a trial's validation and for a winner's test."""

from typing import Any

import torch
from torch import nn

from i2i.config import ComputeSettings
from i2i.data.cache import Images
from i2i.data.splits import Role
from i2i.inference.model import Model
from i2i.metrics.evaluator import Evaluator, Findings
from i2i.metrics.scores import UNTRANSLATED, Measurement
from i2i.metrics.yardsticks import Yardsticks
from i2i.report.grids import before_and_after, comparison, paper_grids, sample_grids
from i2i.results.records import CHANGED_MOST, COMPARISON, SOURCES, most_changed
from i2i.stages.jobs import Task
from i2i.stages.tables import as_parquet
from i2i.training.device import Execution


def use_cores(compute: ComputeSettings) -> None:
    if compute.cpus_per_worker:
        torch.set_num_threads(compute.cpus_per_worker)


def make_evaluator(compute: ComputeSettings, task: Task, outputs: int = 0) -> Evaluator:
    """`outputs` is about how many images it will be asked to translate in one go."""
    use_cores(compute)
    if task.look.deep:  # As `i2i translate` runs it.
        compute = compute.model_copy(update={"precision": "float32"})
    return evaluator_for(task, Execution.for_inference(compute, outputs * task.size**2))


def evaluator_for(task: Task, execution: Execution) -> Evaluator:
    sticks = Yardsticks(
        task.splits, task.size, task.evaluation, task.features, execution.device, task.look
    )
    return Evaluator(sticks, execution)


def assess(
    evaluator: Evaluator, model: Model, role: Role, critic: nn.Module | None = None
) -> tuple[Measurement, dict[str, bytes]]:
    """A model's scores, and its pictures and tables by file name."""
    findings = evaluator.measure(model.translator, role, critic)

    def held_out(domain: int) -> Images:
        return evaluator.sticks.images(evaluator.source_role(role), domain, model.translator.view)

    files = sample_grids(model, held_out)
    if role == "validation":
        files[COMPARISON] = comparison(model, held_out)
    else:
        files[SOURCES] = as_parquet(rows := _source_rows(evaluator, findings))
        domain = model.card.domains.index
        cases = [
            (held_out(domain(r["source"])).read(r["number"]), r["target"])
            for r in most_changed(rows)
        ]
        files[CHANGED_MOST] = before_and_after(model, cases)
        if evaluator.settings.figures:
            files |= paper_grids(model, held_out) | _plots(findings, model.card.domains)
    return findings.measurement, files


def _source_rows(evaluator: Evaluator, findings: Findings) -> list[dict[str, Any]]:
    sticks, names, rows = evaluator.sticks, evaluator.sticks.splits.domains, []
    for ((source, target), mode), scores in findings.by_source.items():
        paths = sticks.sources(evaluator.source_role("test"), source, sticks.view).column("path")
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


def _plots(findings: Findings, domains: list[str]) -> dict[str, bytes]:
    from i2i.report import plots  # Matplotlib is slow to import.

    files, measurement = {}, findings.measurement
    first = next(iter(findings.by_source.values()))
    if {"path_length", "pixel_accuracy"} <= first.keys():
        both = first["path_length"], first["pixel_accuracy"]
        files["path-length.png"] = plots.path_against_accuracy(*both, measurement.main)
    if measurement.main.gamma is not None:
        modes = {m: each.model_dump() for m, each in measurement.modes.items() if m != UNTRANSLATED}
        files["discrimination.png"] = plots.discrimination(modes)
        logits = {domains[domain]: own for domain, own in sorted(findings.real_logits.items())}
        files["boundaries.png"] = plots.boundaries(logits)
    return files
