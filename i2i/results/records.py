"""The documents that a sweep stores about itself and its trials."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from i2i.config import Carved, Value
from i2i.metrics.scores import Measurement, Scores
from i2i.models.card import FileName
from i2i.storage.documents import Stored

CASES_SHOWN = 6


class PlannedStage(BaseModel):
    """A stage of a sweep's plan."""

    method: str
    stage: str
    trials: int
    steps: int
    batch: int


class Launch(Stored):
    """The plan and the versions of a sweep's latest launch."""

    started: float
    data: str
    plan: list[PlannedStage]
    versions: dict[str, str]
    directions: dict[str, str] = Field(default_factory=dict)
    reverse: Annotated[str, Field(pattern=r"^[^/.][^/]*$")] | None = None
    """The name of the sweep that trains the other direction."""
    stop_reason: str | None = None
    """Why the launch ended before the sweep did."""


class HeldOut(Stored):
    """The images that a sweep holds out because an earlier one did."""

    images: Carved


class Identity(Stored):
    """The data and the settings that a sweep's results depend on."""

    settings: dict[str, Any]


class Pointer(Stored):
    """The name of a method's published model."""

    model: FileName
    """A folder in the sweep's `models/`, whose weights never change."""


class TrialRecord(Stored):
    """The state and the scores of a trial. It is written after the files that it names, so those
    are always whole.
    """

    id: str
    method: FileName
    stage: str
    parent: str | None = None
    values: dict[str, Value | None]
    state: Literal["running", "paused", "crashed", "complete", "pruned", "failed"] = "running"
    """The next launch continues a trial in one of the first three. The budget pauses trials."""
    error: str | None = None
    step: int = 0
    """The step of the stored training state, or 0 before there is one."""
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
        """Returns a key that sorts trials by method, stage and number."""
        return self.method, len(self.id), self.id

    @property
    def ended(self) -> bool:
        """Whether no later launch will continue the trial."""
        return self.state in ("complete", "pruned", "failed")

    @property
    def reached(self) -> int:
        """How far training came."""
        return self.failed_at or self.step

    @property
    def device_seconds(self) -> float:
        """The time that counts against a budget."""
        return self.gpu_seconds + self.cpu_worker_seconds

    @property
    def best_scores(self) -> Scores | None:
        """The validation scores of its best step, if it has any."""
        return self.validations[self.best_step].main if self.best_step else None


class Heartbeat(Stored):
    """A running trial's sign of life between checkpoints. Nothing continues from it."""

    at: float
    record: TrialRecord
    starting: bool = False
    """Whether it is the driver's note that the trial waits for its workers or prepares its step."""


def most_changed(sources: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the rows of sources.parquet whose structure changed most, each image once."""
    rising = sorted(
        (r for r in sources if r.get("structure") is not None), key=lambda r: r["structure"]
    )
    worst = {(row["source"], row["number"]): row for row in rising}
    return sorted(worst.values(), key=lambda row: -row["structure"])[:CASES_SHOWN]
