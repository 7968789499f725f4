"""Descriptions of work that travel from the driver to workers."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from i2i.config import Carved, ComputeSettings, EvaluationSettings, Fit
from i2i.data.dataset.shards import Dataset, Manifest
from i2i.data.dataset.splits import LEAST_IMAGES, Splits
from i2i.data.images.formats import DomainFormat, ImageFormat
from i2i.errors import UserError
from i2i.methods.settings import MethodSettings
from i2i.metrics.scores import Scores
from i2i.models.card import ModelCard
from i2i.results.paths import SweepFolder, TrialFolder
from i2i.results.records import TrialRecord
from i2i.storage.location import Location


@dataclass(frozen=True)
class TimeLimit:
    """How much of a sweep's budget a stage or a trial may spend."""

    seconds: float = math.inf
    """The time of all its GPUs added up, or where there are none, of its workers."""
    deadline: float = math.inf
    """The moment, by `time.time`, at which it must stop."""

    def is_spent(self, seconds: float = 0) -> bool:
        """Returns whether work that has taken so many seconds must stop."""
        return seconds >= self.seconds or time.time() >= self.deadline


@dataclass(frozen=True)
class StartingModel:
    """The model that fine-tuning starts from, or whose trial a longer run goes on from."""

    model: Location
    card: ModelCard

    def domain_for(self, domains: list[str]) -> list[int]:
        """Returns, for each new domain, the number of the model's domain that it starts from.

        That is its namesake, or else the one in its place.
        """
        old = self.card.domains
        return [old.index(name) if name in old else n % len(old) for n, name in enumerate(domains)]


@dataclass(frozen=True)
class Task:
    """The images that a model learns from, and how its outputs are scored."""

    splits: Splits
    size: int
    evaluation: EvaluationSettings
    features: Location
    """The folder in which the real images' features are kept."""
    fit: Fit = "square"

    @property
    def domains(self) -> list[str]:
        """The names of the domains, in the order of their numbers."""
        return self.splits.domains

    @property
    def manifest(self) -> Manifest:
        """The description of the data set."""
        return self.splits.dataset.manifest

    @property
    def formats(self) -> list[DomainFormat]:
        """The format of each domain."""
        return [self.splits.formats[domain] for domain in self.domains]

    @property
    def image_format(self) -> ImageFormat:
        """The format in which the networks see all domains."""
        return ImageFormat.of(self.fit, self.formats)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        domains: list[str],
        size: int,
        evaluation: EvaluationSettings,
        root: Location,
        fit: Fit = "square",
        formats: Mapping[str, DomainFormat] | None = None,
        carved: Carved | None = None,
    ) -> "Task":
        """Splits a data set for these domains. Its features are kept with it, below `root`."""
        manifest = dataset.manifest
        features = root / "datasets" / manifest.name / manifest.fingerprint / "features"
        counts, middle = manifest.counts["train"], evaluation.middle_domain
        if middle and counts.get(middle, 0) < LEAST_IMAGES:
            raise UserError(
                f"evaluation.middle_domain: the data has no images of {middle!r}, "
                f"only of {', '.join(counts)}."
            )
        splits = Splits(dataset, domains, evaluation, formats, carved)
        return cls(splits, size, evaluation, features, fit)


@dataclass(frozen=True)
class TrialJob:
    """A description of one trial, with all that a worker needs to run it.

    The driver builds it once.
    """

    id: str
    method: str
    settings: MethodSettings
    task: Task
    compute: ComputeSettings
    sweep: SweepFolder
    values: dict[str, Any] = field(default_factory=dict)
    """The searched settings, its parent's included."""
    stage: int = 0
    stage_name: str = "train"
    parent: TrialRecord | None = None
    """The trial of the stage before, whose last state this one starts from."""
    starting_model: StartingModel | None = None
    workers: int = 1
    time_limit: TimeLimit = field(default_factory=TimeLimit)
    """Its seconds include those in the trial's record, so that a restart does not renew them."""
    should_prune: Callable[[int, Scores], bool] | None = None
    """Decides, from a validation's step and scores, whether the trial stops there."""

    @property
    def folder(self) -> TrialFolder:
        """Where the trial is stored."""
        return self.sweep.trial(self.id)

    def record(self) -> TrialRecord:
        """Returns the trial's record as it is stored, or a new one."""
        return self.folder.record() or TrialRecord(
            id=self.id,
            method=self.method,
            stage=self.stage_name,
            parent=self.parent.id if self.parent else None,
            values=self.values,
            first_step=self.first_step,
            last_step=self.settings.last_step(self.stage),
        )

    @property
    def first_step(self) -> int:
        """The step that the trial starts at."""
        return self.parent.step if self.parent else self.settings.steps_done

    def evaluation_steps(self) -> list[int]:
        """Returns the steps of its validations.

        A trial with no parent goes through every stage up to its own.
        """
        stages = range(self.stage if self.parent else 0, self.stage + 1)
        return [step for stage in stages for step in self.settings.evaluation_steps(stage)]

    def share_done(self, step: int) -> float:
        """Returns the share of the trial that is done at this step."""
        steps = self.settings.last_step(self.stage) - self.first_step
        return max(step - self.first_step, 0) / max(steps, 1)
