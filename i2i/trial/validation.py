"""Scores a trial's averaged weights, and prepares them to be stored as a model."""

import copy
from functools import partial

from i2i.inference.model import Model
from i2i.inference.optimise import optimise_for_inference
from i2i.metrics.scores import Measurement
from i2i.models.card import CRITIC, WEIGHTS, ModelCard
from i2i.models.files import snapshot, write_model
from i2i.results.paths import COMPARISON, SAMPLES
from i2i.training.trainer import Trainer
from i2i.trial.background import Write
from i2i.trial.job import TrialJob
from i2i.trial.scoring import assess, make_evaluator


class Validator:
    """Validates one trial. It keeps the scoring networks between validations."""

    def __init__(self, job: TrialJob) -> None:
        self.job = job
        # A validation is too short to repay compiling.
        self.evaluator = make_evaluator(job.compute.model_copy(update={"compile": False}), job.task)

    def validate(self, trainer: Trainer) -> tuple[Measurement, list[Write]]:
        """Returns the scores, and the writes that store the model and its pictures."""
        card, execution, step = self._card(trainer.step), self.evaluator.execution, trainer.step
        translator = optimise_for_inference(copy.deepcopy(trainer.average), execution)
        card.validation, grids = assess(
            self.evaluator, Model(card, translator, execution), "validation"
        )

        folder = self.job.folder
        networks = {WEIGHTS: translator, CRITIC: trainer.method.critic}
        weights = {name: snapshot(network.state_dict()) for name, network in networks.items()}
        # These two outlast the model, to show the same samples over time.
        files = {
            folder.comparison(step): grids.pop(COMPARISON),
            folder.samples(step): grids[SAMPLES],
        }
        files |= {folder.model(step) / name: data for name, data in grids.items()}
        pictures = [partial(file.write, data) for file, data in files.items()]
        return card.validation, [*pictures, partial(write_model, folder.model(step), card, weights)]

    def _card(self, step: int) -> ModelCard:
        job, task, start = self.job, self.job.task, self.job.starting_model
        return ModelCard(
            method=job.method,
            size=task.size,
            fit=task.fit,
            domains=task.domains,
            tones=task.formats,
            started_from=start.card.checksums[WEIGHTS] if start else None,
            settings=job.settings.model_dump(mode="json", exclude={"search"}),
            data_name=task.manifest.name,
            data_fingerprint=task.manifest.fingerprint,
            held_out_digest=task.splits.held_out_digest,
            carved=task.splits.carved,
            trial=job.id,
            step=step,
            searched=job.values,
            evaluation=task.evaluation.without_local_paths(),
        )
