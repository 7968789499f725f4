"""A sweep's limit in GPU-hours or wall time, shared among its stages and then among trials."""

import math
import time
from dataclasses import dataclass, field

from i2i.results.records import TrialRecord
from i2i.settings.model import Settings
from i2i.trial.job import TimeLimit
from i2i.tuning.space import planned_work


@dataclass(frozen=True)
class Budget:
    """A launch's limits in GPU-hours and wall time."""

    settings: Settings
    started: float = field(default_factory=time.time)
    part: float = 1
    """The part of the limits that this sweep gets. The two directions get half each."""

    def for_stage(self, method: str, stage: str, records: list[TrialRecord]) -> TimeLimit:
        """Returns a stage's share of the budget that is left.

        The share is in proportion to the samples that the stage has yet to train on. What it does
        not use goes to the later stages.
        """
        work = self._work_left(records)
        own_and_later = list(work.values())[list(work).index((method, stage)) :]
        share = max(own_and_later[0], 1) / max(sum(own_and_later), 1)
        limits, now = self.settings.budget, time.time()
        hour = 3600 * self.part
        seconds = hour * (limits.gpu_hours or math.inf) - sum(r.device_seconds for r in records)
        end = self.started + hour * (limits.hours or math.inf)
        return TimeLimit(share * seconds, now + share * (end - now))

    def _work_left(self, records: list[TrialRecord]) -> dict[tuple[str, str], int]:
        """In samples, which cost the methods about the same."""
        work = {}
        for method, stage, trials, steps, batch in planned_work(self.settings):
            done = sum(
                steps if record.ended else max(record.step - record.first_step, 0)
                for record in records
                if (record.method, record.stage) == (method, stage.name)
            )
            work[method, stage.name] = max(trials * steps - done, 0) * batch
        return work


class BudgetAllocator:
    """Shares a stage's time among its trials.

    Earlier trials are served first, so that some are finished.
    """

    def __init__(self, time_limit: TimeLimit, trials: int, at_once: int) -> None:
        self.left, self.deadline = time_limit.seconds, time_limit.deadline
        self.waiting, self.at_once = trials, at_once
        self.granted: dict[str, float] = {}

    def offer(self) -> TimeLimit:
        """Returns what the next trial would get."""
        starting = max(min(self.at_once - len(self.granted), self.waiting), 1)
        free = self.left - sum(self.granted.values()) if self.left < math.inf else math.inf
        return TimeLimit(free / starting, self.deadline)

    def grant(self, trial: str) -> TimeLimit:
        """Sets that time aside for a trial, and returns it."""
        offer = self.offer()
        self.granted[trial] = offer.seconds
        self.waiting -= 1
        return offer

    def settle(self, trial: str, spent: float) -> None:
        """Takes back what a trial was granted, less what it spent."""
        del self.granted[trial]
        self.left -= spent
