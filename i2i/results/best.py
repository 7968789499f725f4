"""Which trial is the best. Publishing, pulling, the status and the report all ask here."""

from collections.abc import Iterable

from i2i.metrics.scores import choose
from i2i.models.card import method_named
from i2i.results.records import TrialRecord

UNSOUND = ("failed", "crashed")


def contenders(records: Iterable[TrialRecord], method: str) -> list[TrialRecord]:
    """Returns the method's trials that can win: those with a score and no failure or crash."""
    return [
        record
        for record in records
        if record.method == method and record.best_step and record.state not in UNSOUND
    ]


def best_so_far(records: list[TrialRecord]) -> dict[str, TrialRecord]:
    """Returns the winner of each method that has a contender, judged at each trial's best step."""
    return {
        method: _winner([(record, record.best_step or 0) for record in own])
        for method in sorted({record.method for record in records})
        if (own := contenders(records, method))
    }


def best_to_fork(records: Iterable[TrialRecord]) -> TrialRecord | None:
    """Returns the complete trial that the next stage starts from.

    It is judged at its last step, since a fork takes up its last state.
    """
    complete = [(record, record.step) for record in records if record.state == "complete"]
    return _winner(complete) if complete else None


def _winner(candidates: list[tuple[TrialRecord, int]]) -> TrialRecord:
    """Each candidate is a trial and the step that it is judged at."""
    scores = {n: record.validations[step].main for n, (record, step) in enumerate(candidates)}
    return candidates[choose(scores, method_named(candidates[0][0].method).tie_break)][0]
