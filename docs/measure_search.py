"""Measures what the searched settings do to the papers' networks, on the demo's flat scenes.

It prints a JSON line for each run. docs/quality.md has the means. About an hour on one CPU core.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from i2i.data.demo import scenes
from i2i.data.images.tensors import from_pixels, to_pixels
from i2i.data.ingest.sources import survey
from i2i.inference.optimise import optimise_for_inference
from i2i.methods.translator import Conditioning, Translator
from i2i.runtime.device import Execution
from i2i.settings.loading import load_settings
from i2i.storage.location import Location
from i2i.training.trainer import Trainer
from i2i.trial.job import Task
from i2i.trial.scoring import make_evaluator
from i2i.workflows.demo import draw_demo
from i2i.workflows.ingest import ingest
from i2i.workflows.runner import open_runner

SEEDS = (0, 1, 2)
EPSILONS = (0, 0.8, 2)
RUNS: list[tuple[str, dict[str, Any]]] = [
    *(("santa", {"lambda_path": weight}) for weight in (0, 0.02, 0.1, 0.5, 2.5)),
    *(("srit", {"npmi": "softmax", "lambda_npmi": weight}) for weight in (0, 0.1, 10, 1000)),
    *(("srit", {"npmi": "authors", "lambda_npmi": weight}) for weight in (0.01, 0.1, 1)),
]
FORKED = {"npmi": "softmax", "lambda_npmi": 0.1}
SAMPLES = {"evaluation.validation_images": 12, "evaluation.real_images": 96}
SETTINGS = load_settings(None, SAMPLES | {"recipe": "paper"}, demo_without_data=True)


def true_error(translator: Translator, domains: list[str]) -> float:
    """The mean absolute error in grey levels, over all pairs of domains and all test scenes."""
    errors = []
    for source, target in translator.pairs:
        maps = [scenes.scene("test", domains[source], n) for n in range(scenes.COUNTS["test"])]
        inputs, truth = (
            torch.tensor(
                np.stack([translator.view.pixels(np.asarray(scenes.paint(s, name))) for s in maps])
            )
            for name in (domains[source], domains[target])
        )
        latents = np.random.RandomState(0).standard_normal((len(maps), translator.latent_size))
        conditioning = Conditioning(target, latents=torch.tensor(latents).float())
        outputs = to_pixels(translator(from_pixels(inputs), conditioning))
        errors.append((outputs.float() - truth).abs().mean().item())
    return float(np.mean(errors))


def trained(
    task: Task, method: str, values: dict[str, Any], parent: Trainer | None = None
) -> Trainer:
    settings = SETTINGS.methods()[method].with_values(values)
    images, execution = task.splits.training_images, Execution.choose(SETTINGS.compute)
    trainer = Trainer(settings, task.size, len(task.splits.domains), images, execution)
    if parent:
        trainer.restore(parent.state(), parent.step)
    last = settings.last_step(1 if parent else 0)
    for batch in itertools.islice(trainer.batches(), last - trainer.step):
        trainer.train(batch)
    return trainer


def measure(root: Location) -> Iterator[dict[str, Any]]:
    source = draw_demo(root, SETTINGS)
    with open_runner() as runner:
        dataset = ingest(survey(str(source), SETTINGS.layout, root), runner)
    for seed, (method, values) in itertools.product(SEEDS, RUNS):
        domains = SETTINGS.methods()[method].domains(list(scenes.PALETTES))
        task = Task.of(dataset, domains, SETTINGS.size, SETTINGS.evaluation, root)
        evaluator = make_evaluator(SETTINGS.compute, task)
        given = values | {"seed": seed}
        runs = [(given, parent := trained(task, method, given))]
        for fork in [given | {"epsilon": epsilon} for epsilon in EPSILONS if values == FORKED]:
            runs.append((fork, trained(task, method, fork, parent)))
        for shown, trainer in runs:
            translator = optimise_for_inference(deepcopy(trainer.average), evaluator.execution)
            scores = evaluator.measure(translator, "validation").measurement.main.model_dump(
                exclude_none=True
            )
            yield {"method": method, **shown, "error": true_error(translator, domains), **scores}


if __name__ == "__main__":
    for row in measure(Location.of(sys.argv[1])):
        print(json.dumps(row), flush=True)
