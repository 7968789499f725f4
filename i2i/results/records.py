"""What a sweep keeps in storage about itself and its trials. Reading it needs no Ray or torch."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from i2i.config import Value
from i2i.data.ahead import ahead, threads_for
from i2i.inference.card import WEIGHTS, FileName, read_card
from i2i.metrics.scores import Measurement, Scores
from i2i.storage import Damaged, Location, Stored

SAMPLES = "samples.png"
COMPARISON = "comparison.png"
README = "README.md"
SOURCES = "sources.parquet"
CHANGED_MOST = "changed-most.png"
CASES_SHOWN = 6


class PlannedStage(BaseModel):
    method: str
    stage: str
    trials: int
    steps: int
    batch: int


class Launch(Stored):
    """The latest."""

    started: float
    data: str
    plan: list[PlannedStage]
    versions: dict[str, str]


class Identity(Stored):
    settings: dict[str, Any]


class Pointer(Stored):
    model: FileName
    """A folder in the sweep's `models/`, whose weights never change."""


class TrialRecord(Stored):
    """Written after the files that it names, so they are always whole."""

    id: str
    method: FileName
    stage: str
    parent: str | None = None
    values: dict[str, Value | None]
    state: Literal["running", "paused", "crashed", "complete", "pruned", "failed"] = "running"
    """The next launch continues a trial in one of the first three. The budget pauses trials."""
    error: str | None = None
    step: int = 0
    """Of the stored training state. 0 before there is one."""
    failed_at: int | None = None
    """The step at which training diverged."""
    states: dict[int, str] = Field(default_factory=dict)
    """The SHA-256 of each stored training state, by step."""
    first_step: int = 0
    last_step: int = 0
    seconds: float = 0
    gpu_seconds: float = 0
    cpu_worker_seconds: float = 0
    validations: dict[int, Measurement] = Field(default_factory=dict)
    best_step: int | None = None
    warnings: list[str] = Field(default_factory=list)
    """What was going wrong at the last validation."""

    def order(self) -> tuple[str, int, str]:
        return self.method, len(self.id), self.id

    @property
    def ended(self) -> bool:
        return self.state in ("complete", "pruned", "failed")

    @property
    def reached(self) -> int:
        """How far training came."""
        return self.failed_at or self.step

    @property
    def device_seconds(self) -> float:
        return self.gpu_seconds + self.cpu_worker_seconds

    @property
    def best_scores(self) -> Scores | None:
        return self.validations[self.best_step].main if self.best_step else None


class Pulse(Stored):
    """A running trial's sign of life between checkpoints. Nothing continues from it."""

    at: float
    record: TrialRecord


def most_changed(sources: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of the rows of `SOURCES`, those whose structure changed most, each image once."""
    rising = sorted(
        (r for r in sources if r.get("structure") is not None), key=lambda r: r["structure"]
    )
    worst = {(row["source"], row["number"]): row for row in rising}
    return sorted(worst.values(), key=lambda row: -row["structure"])[:CASES_SHOWN]


@dataclass(frozen=True)
class TrialFolder:
    location: Location

    @property
    def record_file(self) -> Location:
        return self.location / "trial.json"

    @property
    def losses(self) -> Location:
        return self.location / "losses.parquet"

    @property
    def spare_file(self) -> Location:
        return self.location / "trial.spare.json"

    def record(self) -> TrialRecord | None:
        """The trial's record, from its spare copy if need be. None before its first checkpoint."""
        damage = None
        for file in (self.record_file, self.spare_file):
            try:
                return TrialRecord.read(file)
            except FileNotFoundError:
                continue
            except Damaged as error:
                damage = damage or error
        if damage:
            raise Damaged(f"{damage}. {self.remedy}")
        return None

    @property
    def remedy(self) -> str:
        """What to do if the record is lost."""
        return (
            f"Restore it from a backup. Or move {self.location} and the sweep's journal folder "
            "elsewhere, and the sweep's command trains that trial again."
        )

    def write_record(self, record: TrialRecord) -> None:
        for file in (self.record_file, self.spare_file):
            record.write(file)

    @property
    def pulse_file(self) -> Location:
        return self.location / "pulse.json"

    def pulse(self) -> Pulse | None:
        try:
            return Pulse.read(self.pulse_file)
        except (FileNotFoundError, Damaged):
            return None

    def samples(self, step: int) -> Location:
        return self.location / "samples" / f"{step}.png"

    def comparison(self, step: int) -> Location:
        return self.location / "samples" / f"{step}-{COMPARISON}"

    def state(self, step: int) -> Location:
        return self.location / "state" / f"{step}.safetensors"

    def model(self, step: int) -> Location:
        return self.location / "models" / str(step)

    def tidy(self, record: TrialRecord) -> None:
        """Removes older states and, once the trial has ended, all models but its best."""
        for name in (self.location / "state").children():
            if name not in [self.state(step).name for step in record.states]:
                (self.location / "state" / name).delete()
        if record.ended:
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
    def launch(self) -> Location:
        return self.location / "launch.json"

    @property
    def report(self) -> Location:
        return self.location / "report.html"

    @property
    def compiled(self) -> Location:
        return self.location / "compiled"

    @property
    def journal(self) -> Location:
        return self.location / "journal"

    def trial(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.location / "trials" / trial_id)

    def trial_ids(self) -> list[str]:
        names = (self.location / "trials").children()
        return [name for name in names if not name.startswith(".")]

    def records(self) -> list[TrialRecord]:
        folders = map(self.trial, self.trial_ids())
        records = ahead(TrialFolder.record, folders, threads_for(self.location))
        return sorted(filter(None, records), key=TrialRecord.order)

    def pointer(self, method: str) -> Location:
        return self.location / "models" / f"{method}.json"

    def published(self, name: str) -> Location:
        return self.location / "models" / name

    def best_model(self, record: TrialRecord) -> Location:
        """The trial's own copy of the model at its best step."""
        return self.trial(record.id).model(record.best_step or 0)

    def tested_model(self, record: TrialRecord) -> Location:
        """Where that model is kept with its test scores, if it is tested."""
        checksum = read_card(self.best_model(record)).checksums[WEIGHTS]
        return self.published(f"{record.id}-{checksum[:12]}")

    def best(self, method: str) -> Location:
        return self.location / "best" / method
