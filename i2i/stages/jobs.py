"""Descriptions of work that travel from the driver to workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from i2i.config import ComputeSettings, EvaluationSettings, Fit
from i2i.data.shards import Dataset
from i2i.data.splits import LEAST_IMAGES, Splits
from i2i.data.tones import Look, Tones
from i2i.errors import UserError
from i2i.methods.settings import MethodSettings
from i2i.results.records import SweepFolder, TrialRecord
from i2i.stages.budget import Allowance
from i2i.stages.start import Start
from i2i.storage import Location


@dataclass(frozen=True)
class Task:
    """What is to be learned, and how it is judged."""

    splits: Splits
    size: int
    evaluation: EvaluationSettings
    features: Location
    fit: Fit = "square"
    start: Start | None = None

    @property
    def tones(self) -> list[Tones]:
        return [self.splits.tones[domain] for domain in self.splits.domains]

    @property
    def look(self) -> Look:
        return Look.of(self.fit, self.tones)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        domains: list[str],
        size: int,
        evaluation: EvaluationSettings,
        root: Location,
        fit: Fit = "square",
        tones: Mapping[str, Tones] | None = None,
        start: Start | None = None,
    ) -> "Task":
        manifest = dataset.manifest
        features = root / "datasets" / manifest.name / manifest.fingerprint / "features"
        counts, middle = manifest.counts["train"], evaluation.middle_domain
        if middle and counts.get(middle, 0) < LEAST_IMAGES:
            raise UserError(
                f"evaluation.middle_domain: the data has no images of {middle!r}, "
                f"only of {', '.join(counts)}."
            )
        splits = Splits(dataset, domains, evaluation, tones)
        return cls(splits, size, evaluation, features, fit, start)


@dataclass(frozen=True)
class TrialJob:
    id: str
    method: str
    settings: MethodSettings
    values: dict[str, Any]
    stage: int
    parent: TrialRecord | None
    task: Task
    compute: ComputeSettings
    sweep: SweepFolder
    workers: int = 1
    allowance: Allowance = field(default_factory=Allowance)
    """Its seconds include those in the trial's record, so that a restart does not renew them."""

    def record(self) -> TrialRecord:
        """As stored, or a new one."""
        return self.sweep.trial(self.id).record() or TrialRecord(
            id=self.id,
            method=self.method,
            stage="experiment"
            if "variant" in self.values
            else self.settings.stages()[self.stage].name,
            parent=self.parent.id if self.parent else None,
            values=self.values,
            first_step=self.first_step,
            last_step=self.settings.last_step(self.stage),
        )

    @property
    def first_step(self) -> int:
        return self.parent.step if self.parent else 0

    def evaluation_steps(self) -> list[int]:
        """A trial with no parent goes through every stage up to its own."""
        stages = range(self.stage if self.parent else 0, self.stage + 1)
        return [step for stage in stages for step in self.settings.evaluation_steps(stage)]

    def share_done(self, step: int) -> float:
        steps = self.settings.last_step(self.stage) - self.first_step
        return max(step - self.first_step, 0) / max(steps, 1)
