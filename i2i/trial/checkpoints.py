"""Takes a trainer's state for a checkpoint, and brings a trainer back from storage."""

import hashlib
from functools import partial

from safetensors.torch import load

from i2i.errors import Damaged
from i2i.methods.base import Tensors
from i2i.models.files import snapshot, starting_weights, write_tensors
from i2i.results.paths import SweepFolder, TrialFolder
from i2i.results.records import TrialRecord
from i2i.training.trainer import Trainer
from i2i.trial.job import TrialJob
from i2i.trial.recorder import StateWrite


def state_of(trainer: Trainer) -> tuple[int, StateWrite]:
    """Returns the trainer's step, and a function that stores a copy of its state at that step."""
    return trainer.step, partial(write_tensors, tensors=snapshot(trainer.state()))


def restore(trainer: Trainer, job: TrialJob, record: TrialRecord) -> tuple[int, list[str]]:
    """Loads the trial's last whole state, or else its parent's, or else the starting model.

    Returns the step of its own state, or 0, and a sentence for each state that was damaged.
    """
    notes: list[str] = []
    for step in sorted(record.states, reverse=True):
        try:
            trainer.restore(_read_state(job.folder, record, step), step)
            return step, notes
        except Damaged as error:
            notes.append(f"goes back a checkpoint, since {error}")
    if parent := job.parent:
        trainer.restore(_read_state(job.sweep.trial(parent.id), parent, parent.step), parent.step)
    elif (start := job.starting_model) and (step := job.settings.steps_done):
        folder = SweepFolder.of_trial_model(start.model).trial(start.card.trial or "")
        trainer.restore(_read_state(folder, folder.record(), step), step)
    elif start:
        weights = starting_weights(start.model, start.card)
        trainer.start_from(weights, start.domain_for(job.task.domains))
    return 0, notes


def _read_state(folder: TrialFolder, record: TrialRecord | None, step: int) -> Tensors:
    if not (record and (file := folder.state(step)).exists()):
        raise Damaged(f"{folder.state(step)} has been deleted.")
    if hashlib.sha256(data := file.read()).hexdigest() != record.states.get(step):
        raise Damaged(f"{file} does not match its checksum.")
    return load(data)
