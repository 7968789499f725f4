"""The only code that changes and stores a trial's record. It needs no torch."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from i2i.errors import Diverged
from i2i.metrics.health import Symptom
from i2i.metrics.scores import Measurement, choose, tied
from i2i.results.records import Heartbeat, TrialRecord
from i2i.storage.location import Location
from i2i.trial.background import BackgroundWriter, Write
from i2i.trial.job import TrialJob

MOST_WAITING = 2  # Each checkpoint holds a copy of the training state in the host's memory.
StateWrite = Callable[[Location], str]
"""Writes a training state to a file, and returns the file's SHA-256."""


class TrialRecorder:
    """Keeps a trial's record, and stores it after the files that it names."""

    def __init__(self, job: TrialJob, devices: float = 0, on_gpu: bool = False) -> None:
        """`devices` is how many GPUs, or else workers, the trial's time is charged for."""
        self.job, self.devices, self.on_gpu = job, devices, on_gpu
        self.record = job.record()
        self.stored = self.record.model_copy(deep=True)
        """The last record that is wholly stored."""
        self.stored_at = time.monotonic()
        self.writer = BackgroundWriter()

    def resume_at(self, step: int) -> None:
        """Marks the trial as running, and forgets what it had done after this step."""
        record = self.record
        record.state, record.error, record.step = "running", None, step
        record.states = {at: sha256 for at, sha256 in record.states.items() if at <= step}
        record.validations = {at: scores for at, scores in record.validations.items() if at <= step}
        self._choose_best()
        self.stored = record.model_copy(deep=True)

    def add_validation(self, step: int, measurement: Measurement, found: list[Symptom]) -> None:
        """Notes a validation's scores and what is going wrong."""
        self.record.validations[step] = measurement
        self.record.warnings = list(map(str, found))
        self._choose_best()

    def stop(self, state: Literal["complete", "pruned", "paused"]) -> None:
        """Notes that the trial has stopped in good order."""
        self.record.state = state

    def diverge(self, step: int, error: Diverged) -> None:
        """Notes that the trial has failed for good."""
        self.record.state, self.record.error = "failed", f"at step {step}, {error}"
        self.record.failed_at = step

    def store_crash(self, cause: str, *, is_final: bool) -> None:
        """Stores why a trial whose workers are gone could not go on."""
        self.record.state, self.record.error = "failed" if is_final else "crashed", cause
        self.job.folder.write_record(self.record)

    def is_over_budget(self) -> bool:
        """Returns whether the trial has spent its time."""
        unstored = (time.monotonic() - self.stored_at) * self.devices
        return self.job.time_limit.is_spent(self.record.device_seconds + unstored)

    def store(self, writes: Sequence[Write], state: tuple[int, StateWrite] | None = None) -> None:
        """Stores a checkpoint in the background: `writes`, the state, and then the record."""
        self.stored_at = self._charge(self.record)
        if state:
            self.record.step = state[0]
        self.writer.wait(MOST_WAITING - 1)
        record, folder = self.record.model_copy(deep=True), self.job.folder

        def write_state_and_record() -> None:
            states = dict(self.stored.states)
            if state:
                step, write_state = state
                states[step] = write_state(folder.state(step))
            # While there is training to lose, the state before stands in for a damaged last one.
            record.states = dict(sorted(states.items())[-1 if record.ended else -2 :])
            folder.write_record(record)
            self.stored = record
            folder.tidy(record)

        self.writer.add([*writes, write_state_and_record])

    def store_heartbeat(self, step: int, writes: Sequence[Write]) -> None:
        """Stores a sign of life in the background, after `writes`."""
        record = self.record.model_copy(update={"step": step, "validations": {}})
        self._charge(record)
        heartbeat = Heartbeat(at=time.time(), record=record)
        self.writer.add([*writes, partial(heartbeat.write, self.job.folder.heartbeat_file)])

    def _charge(self, record: TrialRecord) -> float:
        """Adds the time since the last checkpoint to a record, and returns the time now."""
        seconds = (now := time.monotonic()) - self.stored_at
        record.seconds += seconds
        if self.on_gpu:
            record.gpu_seconds += seconds * self.devices
        else:
            record.cpu_worker_seconds += seconds * self.devices
        return now

    def _choose_best(self) -> None:
        scores = {step: measurement.main for step, measurement in self.record.validations.items()}
        settings = self.job.settings
        if self.job.task.evaluation.keeps_final_weights or not scores:
            self.record.best_step = max(scores, default=None)
        elif settings.is_compact and settings.tie_break == "structure":
            # These networks start as a copy, so structure would favour the least trained step.
            self.record.best_step = max(tied(scores))
        else:
            self.record.best_step = choose(scores, settings.tie_break)
