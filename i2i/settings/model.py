"""All settings of a run, and the checks between them."""

import difflib
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator

from i2i.config import (
    BudgetSettings,
    ComputeSettings,
    EvaluationSettings,
    ExperimentSettings,
    Fit,
    Fraction,
    LayoutSettings,
    Section,
    TrackerSettings,
)
from i2i.data.images.formats import Window
from i2i.errors import UserError
from i2i.methods.registry import METHODS, method_sections
from i2i.methods.settings import MethodSettings, Stage
from i2i.settings.recipes import Recipe
from i2i.storage.weights import Weights

LEAST_LPIPS_SIZE = 32


# Which methods there are is known only once the other packages' entry points have been read.
if TYPE_CHECKING:
    MethodSections = Section
else:
    MethodSections = method_sections()


class Settings(MethodSections):
    """The general settings, and a section for each method."""

    data: str | None = None
    """Folder, archive or URI of the images, `public:NAME`, or an ingested set. Else the demo's."""
    storage: str = Field(default_factory=lambda: os.environ.get("I2I_STORAGE") or "runs")
    """Folder or URI for all results. By default `$I2I_STORAGE`, then `./runs`."""
    name: str | None = None
    """The sweep's name. By default it is made from the data and the settings."""
    preset: Literal["demo"] | None = None
    """A named set of smaller defaults. `demo` applies by itself only when there is no `data`."""
    recipe: Recipe = "fast"
    """Compact networks that learn in minutes, or the papers' own networks and settings."""
    effort: Annotated[float, Field(ge=0.01, le=1000)] = 1
    """Multiplies the cost of training. It picks the steps, batch and width that are not given."""
    method: str = "all"
    """One of the methods below, or `all` for those that run by default."""
    size: Annotated[int, Field(gt=0, le=4096)] = 256
    """The side, in pixels, at which images are trained on and scored."""
    fit: Fit = "square"
    """Images are squeezed to a square, or scaled by their short side or not at all, and cropped."""
    windows: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Black and white for a domain of over 8 bits. By default its training images' range."""
    most_rejected: Fraction = 0.2
    """A larger share of unusable files, in all or in one domain, stops the run before training."""
    start_from: str | None = None
    """A model or a sweep, whose weights training starts from."""
    both_directions: bool = False
    """Also train a one-way method from its target to its source, as the sweep NAME-reverse."""
    trials: PositiveInt = 4
    """Trials in each stage of the search."""
    rungs: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.5, 0.75)
    """Shares of the schedule at which trailing trials are stopped. `[]` stops none."""
    workers: PositiveInt = 1
    """Workers for each trial. It must divide the batch size."""
    layout: LayoutSettings = LayoutSettings()
    experiment: ExperimentSettings = ExperimentSettings()
    budget: BudgetSettings = BudgetSettings()
    compute: ComputeSettings = ComputeSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    trackers: TrackerSettings = TrackerSettings()

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str | None) -> str | None:
        name = name and unicodedata.normalize("NFC", name)
        # Many scripts write vowels as combining marks, which Python does not count as letters.
        letters = "".join("a" if unicodedata.category(c)[0] == "M" else c for c in name or "")
        if name is not None and not re.fullmatch(r"\w[\w.+-]{0,99}", letters):
            raise ValueError("use up to 100 letters, digits and . _ + -, with no spaces")
        return name

    @field_validator("windows")
    @classmethod
    def _windows_rise(cls, windows: dict[str, Window]) -> dict[str, Window]:
        if any(low >= high for low, high in windows.values()):
            raise ValueError("each window is [black, white], with white the greater")
        return windows

    @model_validator(mode="after")
    def _methods_can_run(self) -> Self:
        if self.method != "all" and self.method not in METHODS:
            raise ValueError(f"method must be {', '.join(METHODS)} or all, not {self.method!r}")
        for variant, values in self.experiment.variants.items():
            if "method" in values and values["method"] not in list(METHODS):
                raise ValueError(
                    f"experiment.variants.{variant}.method must be {' or '.join(METHODS)}"
                )
        if self.experiment.variants and self.method == "all":
            raise ValueError(
                f"an experiment has one method, unless a variant names another: "
                f"{' or '.join(METHODS)}"
            )
        if self.evaluation.lpips and self.size < LEAST_LPIPS_SIZE:
            raise ValueError(f"LPIPS needs a size of at least {LEAST_LPIPS_SIZE}")
        for name, method in self.methods().items():
            method.check_size(self.size)
            for form in self._each_form(name, method):
                if form.batch_size % self.workers:
                    raise ValueError(
                        f"{self.workers} workers cannot share a batch of {form.batch_size}: "
                        f"set --{name}.batch-size to a multiple of {self.workers}, search it with "
                        "`choices` that are, or use fewer workers"
                    )
        return self

    def methods(self) -> dict[str, MethodSettings]:
        """Returns the settings of each method that is to run."""
        if self.experiment.variants:
            names = [name for name in METHODS if self.variants(name)]
        elif self.method == "all":
            names = [name for name, kind in METHODS.items() if kind.runs_by_default]
        else:
            names = [self.method]
        return {name: getattr(self, name) for name in names}

    def variants(self, method: str) -> dict[str, dict[str, Any]]:
        """Returns the experiment's variants of this method, with the settings that each changes."""
        return {
            name: {key: value for key, value in values.items() if key != "method"}
            for name, values in self.experiment.variants.items()
            if values.get("method", self.method) == method
        }

    def _each_form(self, name: str, method: MethodSettings) -> Iterator[MethodSettings]:
        yield method
        yield from _extremes(name, method)
        for variant, values in self.variants(name).items():
            where = f"experiment.variants.{variant}"
            _check_changeable(where, method, values)
            if "seed" in values:
                raise ValueError(f"{where}: seeds come from experiment.seeds")
            try:
                yield method.with_values(values)
            except ValidationError as error:
                first = error.errors()[0]
                raise ValueError(f"{where}.{first['loc'][0]}: {first['msg']}") from None

    def stages(self, method: str) -> list[Stage]:
        """Returns a method's stages. An experiment has only one."""
        if self.experiment.variants:
            return [Stage("experiment", {}, prunes=False)]
        return self.methods()[method].stages()

    def pretrained(self) -> set[Weights]:
        """Returns the pretrained weights that any trial may load."""
        forms = (
            f for name, method in self.methods().items() for f in self._each_form(name, method)
        )
        return {weights for form in forms for weights in form.pretrained()}

    def for_data(self, counts: Mapping[str, int]) -> Self:
        """Returns the settings with what depends on the data filled in."""
        fitted = {name: method.for_data(name, counts) for name, method in self.methods().items()}
        return self.model_copy(update=fitted)

    def without_search(self) -> Self:
        """Returns the settings with nothing left to search."""
        fixed = {
            name: method.with_values({"search": dict.fromkeys(method.default_space())})
            for name, method in self.methods().items()
        }
        return self.model_copy(update=fixed)

    def document(self) -> dict[str, Any]:
        """Returns every setting in force that can be stored.

        Read back, it describes the same run.
        """
        document = self.model_dump(mode="json", exclude=set(METHODS))
        document["trackers"] = self.trackers.harmless()
        for name, method in self.methods().items():
            space = {k: v.model_dump(exclude_defaults=True) for k, v in method.space().items()}
            document[name] = method.model_dump(mode="json") | {"search": space}
        return document

    @classmethod
    def default_values(cls) -> dict[str, Any]:
        """Returns each setting's own default, before any recipe, by dotted name."""
        return dict(dotted(cls().model_dump(mode="json")))

    def identity(self) -> dict[str, Any]:
        """Returns the settings that change results, by dotted name."""
        results = {"size", "fit", "windows", "method", "rungs", "evaluation", *METHODS}
        document = {key: value for key, value in self.document().items() if key in results}
        # Weights are told by their hashes, wherever their files lie.
        document["evaluation"] |= {"weights": {}, "segmenter": bool(self.evaluation.segmenter)}
        document["experiment.variants"] = [list(v) for v in self.experiment.variants.items()]
        return dict(dotted(document), **{"compute.precision": self.compute.precision})


for _name, _kind in METHODS.items():
    if not isinstance(Settings.model_fields[_name].default, _kind):
        raise UserError(f"A package registers a method as `{_name}`, which is a setting's name.")


def dotted(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of a nested document with its dotted name."""
    for key, value in document.items():
        if isinstance(value, dict) and value:
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _check_changeable(where: str, method: MethodSettings, fields: Iterable[str]) -> None:
    searchable = [field for field in type(method).model_fields if field not in method.unsearchable]
    for field in set(fields) - set(searchable):
        nearest = difflib.get_close_matches(field, searchable, n=1, cutoff=0)[0]
        raise ValueError(f"{where}: {field} is no setting to vary. The nearest is {nearest}")


def _extremes(name: str, method: MethodSettings) -> Iterator[MethodSettings]:
    """The method at each end of each range, so that a bad range fails before any trial."""
    _check_changeable(f"{name}.search", method, method.search)
    for field, values in method.space().items():
        tried: list[Any] = list(values.choices or (values.low, values.high))
        if values.low is not None and isinstance(getattr(method, field), int):
            tried.append(values.low + 1)  # Ends can be multiples of a number where this is not.
        for value in tried:
            try:
                variant = method.with_values({field: value})
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
                raise ValueError(f"{name}.search.{field} includes {value}: {cause}") from None
            if len(variant.stages()) != len(method.stages()):
                raise ValueError(
                    f"{name}.search.{field} includes {value}, which changes the stages"
                )
            yield variant
