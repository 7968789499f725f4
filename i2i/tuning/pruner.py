"""Successive halving, as an Optuna pruner that allows for the noise in a score."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import optuna
from optuna.trial import FrozenTrial

from i2i.methods.settings import MethodSettings
from i2i.metrics.scores import Scores
from i2i.storage.location import Location
from i2i.tuning.journal import open_journal

NOISE_ERRORS = 2
ERROR_KEY = "standard_error"


class HalvingPruner(optuna.pruners.BasePruner):
    """Stops a trial at a rung if it is in the worse half, and behind the best by more than noise.

    Trial 0 has the settings as they were given, and is never stopped.
    """

    def __init__(self, rungs: Collection[int]) -> None:
        self.rungs = rungs

    def applies(self, number: int, step: int | None) -> bool:
        """Returns whether this trial can be stopped at this step."""
        return number > 0 and step in self.rungs

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if (step := trial.last_step) is None or not self.applies(trial.number, step):
            return False
        value, error = trial.intermediate_values[step], trial.user_attrs.get(ERROR_KEY, 0)
        others = [
            other.intermediate_values[step]
            for other in study.get_trials(deepcopy=False)
            if other.number != trial.number and step in other.intermediate_values
        ]
        better = [each for each in others if each < value]
        in_worse_half = len(better) >= math.ceil((len(others) + 1) / 2)
        return in_worse_half and value - min(better) > NOISE_ERRORS * error


@dataclass(frozen=True)
class PruningCheck:
    """Lets a trial's worker ask the pruner, so that the trial can end with a checkpoint."""

    pruner: HalvingPruner
    journal: Location
    study: str
    number: int

    def __call__(self, step: int, scores: Scores) -> bool:
        if not self.pruner.applies(self.number, step):
            return False
        study = optuna.load_study(study_name=self.study, storage=open_journal(self.journal))
        # Only the driver writes to the journal, so the new score goes into a copy of the trial.
        trial = study.trials[self.number]
        trial.intermediate_values = {step: scores.objective}
        trial.set_user_attr(ERROR_KEY, scores.objective_error)
        return self.pruner.prune(study, trial)


def rung_steps(settings: MethodSettings, stage: int, shares: Sequence[float]) -> frozenset[int]:
    """Returns the first validation at or after each share of the schedule."""
    if not settings.stages()[stage].prunes:
        return frozenset()
    steps = settings.evaluation_steps(stage)
    first, length = settings.steps_done, steps[-1] - settings.steps_done
    return frozenset(min(s for s in steps if s - first >= share * length) for share in shares)
