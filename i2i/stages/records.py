"""What a sweep keeps in storage about itself and its trials. Reading it needs no Ray or torch."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from i2i.config import Value
from i2i.metrics.scores import Measurement, Scores
from i2i.storage import Location, Stored


class Identity(Stored):
    settings: dict[str, Any]


class Pointer(Stored):
    model: str
    """A folder in the sweep's `models/`, whose weights never change."""


class TrialRecord(Stored):
    """Written after the files that it names, so they are always whole."""

    id: str
    method: str
    stage: str
    parent: str | None = None
    values: dict[str, Value | None]
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    error: str | None = None
    step: int = 0
    """Of the stored training state. 0 before there is one."""
    first_step: int = 0
    last_step: int = 0
    seconds: float = 0
    gpus: float = 0
    """Of all its workers together."""
    validations: dict[int, Measurement] = Field(default_factory=dict)
    best_step: int | None = None

    @property
    def best_scores(self) -> Scores | None:
        return self.validations[self.best_step].main if self.best_step else None

    @property
    def seconds_left(self) -> float | None:
        done = self.step - self.first_step
        running = self.state == "running" and done > 0
        return self.seconds * (self.last_step - self.step) / done if running else None


@dataclass(frozen=True)
class TrialFolder:
    location: Location

    @property
    def record_file(self) -> Location:
        return self.location / "trial.json"

    @property
    def losses(self) -> Location:
        return self.location / "losses.parquet"

    def record(self) -> TrialRecord | None:
        return TrialRecord.read(self.record_file) if self.record_file.exists() else None

    def state(self, step: int) -> Location:
        return self.location / "state" / f"{step}.safetensors"

    def model(self, step: int) -> Location:
        return self.location / "models" / str(step)

    def tidy(self, record: TrialRecord) -> None:
        """Removes older states and, once the trial has ended, all models but its best."""
        for name in (self.location / "state").children():
            if name != self.state(record.step).name:
                (self.location / "state" / name).delete()
        if record.state != "running":
            for name in (self.location / "models").children():
                if name != str(record.best_step):
                    (self.location / "models" / name).delete()


@dataclass(frozen=True)
class SweepFolder:
    location: Location

    @property
    def identity(self) -> Location:
        return self.location / "identity.json"

    @property
    def config(self) -> Location:
        return self.location / "config.yaml"

    @property
    def compiled(self) -> Location:
        return self.location / "compiled"

    @property
    def journal(self) -> Location:
        return self.location / "journal"

    def trial(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.location / "trials" / trial_id)

    def records(self) -> list[TrialRecord]:
        records = (self.trial(name).record() for name in (self.location / "trials").children())
        return sorted(filter(None, records), key=lambda r: (r.method, len(r.id), r.id))

    def pointer(self, method: str) -> Location:
        return self.location / "models" / f"{method}.json"

    def published(self, name: str) -> Location:
        return self.location / "models" / name

    def best(self, method: str) -> Location:
        return self.location / "best" / method
