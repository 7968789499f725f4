"""One stage's Optuna study. It outlives every launch, and says which trials are still to run."""

import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.trial import TrialState

from i2i.errors import Damaged
from i2i.metrics.display import MAIN_SCORES, SCORE_NAMES
from i2i.results.paths import SAMPLES, SweepFolder
from i2i.results.records import TrialRecord
from i2i.storage.location import Location
from i2i.tuning.journal import open_journal
from i2i.tuning.space import SPREAD_TRIALS, SearchSpace


class Study:
    """The Optuna study of one stage."""

    def __init__(self, journal: Location, name: str, space: SearchSpace) -> None:
        self.name, self.space = name, space
        self.study = optuna.create_study(
            study_name=name,
            storage=open_journal(journal),
            direction="minimize",
            load_if_exists=True,
        )

    def trial_id(self, number: int) -> str:
        """Returns the id of the trial with this number."""
        return f"{self.name}-{number}"

    def unfinished(self) -> list[int]:
        """Returns the numbers of the trials that have started and not ended."""
        return [trial.number for trial in self._trials(TrialState.RUNNING)]

    def started(self) -> int:
        """Returns how many trials have started."""
        return len(self._trials()) - len(self._trials(TrialState.WAITING))

    def left(self, wanted: int) -> int:
        """Returns how many trials are still to run, the interrupted ones included."""
        return len(self.unfinished()) + max(wanted - self.started(), 0)

    def to_run(self, wanted: int) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields the interrupted trials and then new ones.

        Each new one's values are chosen only when it can start.
        """
        for number in self.unfinished():
            yield number, self.space.values(self._live(number))
        while (number := self.started()) < wanted:
            yield number, self._start(number, self.space.fixed(number))

    def _start(self, number: int, fixed: dict[str, Any]) -> dict[str, Any]:
        if not self._trials(TrialState.WAITING):
            self.study.enqueue_trial(fixed)
        # Seeded by the number, or a relaunch would draw the same values again.
        self.study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=SPREAD_TRIALS // 2, seed=number
        )
        return self.space.values(self.study.ask())

    def catch_up(self, sweep: SweepFolder) -> list[TrialRecord]:
        """Brings the study up to its trials' records, and returns those.

        The last driver may have died just after a trial, or the journal may have been lost.
        """
        own = re.compile(rf"{re.escape(self.name)}-(\d+)")
        records = {int(found[1]): r for r in sweep.records() if (found := own.fullmatch(r.id))}
        for number in range(self.started(), max(records, default=-1) + 1):
            stored = records[number].values if number in records else None
            self._start(number, self.space.fixed(number, stored))
        unfinished = self.unfinished()
        for number in range(self.started()):
            folder = sweep.trial(self.trial_id(number))
            if record := records.get(number):
                if number in unfinished:
                    self.record(number, record)
                    folder.tidy(record)
            elif number not in unfinished:
                raise Damaged(f"{folder.record_file} is missing. {folder.remedy}")
        return list(records.values())

    def record(self, number: int, record: TrialRecord) -> None:
        """Brings the study up to what the trial has stored."""
        known = self._trials()[number]
        if known.state.is_finished():
            return
        for step, measurement in record.validations.items():
            if step not in known.intermediate_values:
                self._live(number).report(measurement.main.objective, step)
        self._describe(known, record)
        if record.state == "complete" and record.best_step:
            self.study.tell(number, record.validations[record.best_step].main.objective)
        elif record.state == "pruned":
            self.study.tell(number, state=TrialState.PRUNED)
        elif record.state == "failed":
            self.study.tell(number, state=TrialState.FAIL)

    def _describe(self, known: optuna.trial.FrozenTrial, record: TrialRecord) -> None:
        """For optuna-dashboard. Each change is an object in the journal, so none is repeated."""
        live, scores = self._live(known.number), record.best_scores
        described = {
            "trial": record.id,
            "error": record.error,
            "warnings": "; ".join(record.warnings),
        }
        if scores and record.ended:
            described |= scores.model_dump(include=set(MAIN_SCORES))
        if scores and not self.study.metric_names:
            with warnings.catch_warnings(action="ignore"):  # Optuna calls this experimental.
                self.study.set_metric_names(
                    [scores.custom_name or SCORE_NAMES[scores.objective_name]]
                )
        for key, value in described.items():
            if (value or None) != (known.user_attrs.get(key) or None):
                live.set_user_attr(key, value)
        name = record.id.encode().hex()
        if scores and f"artifacts:{name}" not in known.system_attrs:
            grid = {
                "artifact_id": name,
                "filename": SAMPLES,
                "mimetype": "image/png",
                "encoding": None,
            }
            live.storage.set_trial_system_attr(
                known._trial_id, f"artifacts:{name}", json.dumps(grid)
            )

    def _trials(self, *states: TrialState) -> list[optuna.trial.FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    def _live(self, number: int) -> optuna.Trial:
        # Optuna has no public way back to a running trial.
        return optuna.Trial(self.study, self._trials()[number]._trial_id)
