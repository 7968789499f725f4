"""All settings of a run, and their sources: defaults < recipe < preset < YAML < flags."""

import difflib
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator

from i2i.config import (
    BudgetSettings,
    ComputeSettings,
    EvaluationSettings,
    ExperimentSettings,
    Fit,
    Fraction,
    LayoutSettings,
    Range,
    TrackerSettings,
)
from i2i.data.tones import Window
from i2i.errors import UserError
from i2i.methods import METHODS, MethodSections
from i2i.methods.settings import MethodSettings, Stage
from i2i.recipes import NETWORKS, Recipe, general_defaults, merged, method_defaults
from i2i.settings_text import nested_flag, parse_yaml
from i2i.storage import Location
from i2i.weights import Weights

DEMO_DIRECTION = {"santa": {"source": "summer", "target": "autumn"}}
LEAST_LPIPS_SIZE = 32
STORED_KEYS = {"preset", "recipe", "windows", "most_rejected", "start_from", "layout", "trackers"}
"""A file with all of these is taken for a sweep's own config.yaml."""


class Settings(MethodSections):
    data: str | None = None
    """Folder, archive or URI of the images, `public:NAME`, or an ingested set. Else the demo's."""
    storage: str = Field(default_factory=lambda: os.environ.get("I2I_STORAGE") or "runs")
    """Folder or URI for all results. By default `$I2I_STORAGE`, then `./runs`."""
    name: str | None = None
    """Of the sweep. By default made from the data and the settings that change results."""
    preset: Literal["demo"] | None = None
    """A named set of smaller defaults. `demo` applies by itself only when there is no `data`."""
    recipe: Recipe = "fast"
    """Compact networks that learn in minutes, or the papers' own networks and settings."""
    effort: Annotated[float, Field(ge=0.01, le=1000)] = 1
    """Multiplies the cost of training. It picks the steps, batch and width that are not given."""
    method: str = "all"
    """`santa`, `srit` or `all`."""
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
        if self.experiment.variants and self.method == "all":
            raise ValueError(f"an experiment has one method: {' or '.join(METHODS)}")
        if self.evaluation.lpips and self.size < LEAST_LPIPS_SIZE:
            raise ValueError(f"LPIPS needs a size of at least {LEAST_LPIPS_SIZE}")
        for name, method in self.methods().items():
            method.check_size(self.size)
            for variant in self._each_form(name, method):
                if variant.batch_size % self.workers:
                    raise ValueError(
                        f"{self.workers} workers cannot share a batch of {variant.batch_size}: "
                        f"set --{name}.batch-size to a multiple of {self.workers}, search it with "
                        "`choices` that are, or use fewer workers"
                    )
        return self

    def methods(self) -> dict[str, MethodSettings]:
        return {name: getattr(self, name) for name in METHODS if self.method in (name, "all")}

    def _each_form(self, name: str, method: MethodSettings) -> Iterator[MethodSettings]:
        yield method
        yield from _extremes(name, method)
        for variant, values in self.experiment.variants.items():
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
        if self.experiment.variants:
            return [Stage("experiment", {}, prunes=False)]
        return self.methods()[method].stages()

    def pretrained(self) -> set[Weights]:
        """All that any trial may load."""
        forms = (
            f for name, method in self.methods().items() for f in self._each_form(name, method)
        )
        return {weights for form in forms for weights in form.pretrained()}

    def for_data(self, counts: Mapping[str, int]) -> Self:
        fitted = {name: method.for_data(counts) for name, method in self.methods().items()}
        return self.model_copy(update=fitted)

    def without_search(self) -> Self:
        fixed = {
            name: method.with_values({"search": dict.fromkeys(method.default_space())})
            for name, method in self.methods().items()
        }
        return self.model_copy(update=fixed)

    def document(self) -> dict[str, Any]:
        """Every setting in force that can be stored. Read back, it describes the same run."""
        document = self.model_dump(mode="json", exclude=set(METHODS))
        document["trackers"] = self.trackers.harmless()
        for name, method in self.methods().items():
            space = {k: v.model_dump(exclude_defaults=True) for k, v in method.space().items()}
            document[name] = method.model_dump(mode="json") | {"search": space}
        return document

    @classmethod
    def default_values(cls) -> dict[str, Any]:
        """Each setting's own default, before any recipe, by dotted name."""
        return dict(dotted(cls().model_dump(mode="json")))

    def identity(self) -> dict[str, Any]:
        """The settings that change results, by dotted name."""
        results = {"size", "fit", "windows", "method", "rungs", "evaluation", *METHODS}
        document = {key: value for key, value in self.document().items() if key in results}
        # Weights are told by their hashes, wherever their files lie.
        document["evaluation"] |= {"weights": {}, "segmenter": bool(self.evaluation.segmenter)}
        document["experiment.variants"] = [list(v) for v in self.experiment.variants.items()]
        return dict(dotted(document), **{"compute.precision": self.compute.precision})


def load_settings(
    config: str | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    inherit: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None,
    demo_without_data: bool = False,
) -> Settings:
    """The settings of a run, from a YAML file and flags.

    `inherit` takes what the user gave, and returns the settings that a model hands down. Those
    come after the preset and before the file.
    """
    given = _read_yaml(Location.of(config)) if config else {}
    is_stored, stored_effort = given.keys() >= STORED_KEYS, given.get("effort", 1)
    if is_stored:
        given = _with_later_settings(given)
    for name, value in dotted(flags or {}):
        if value is not None:
            given = merged(given, nested_flag(name, value, Settings))
    if inherit:
        given = merged(inherit(given), given)
    if demo_without_data and given.get("data") is None:
        given = merged(DEMO_DIRECTION | {"preset": "demo"}, given)
    settings = validated(merged(_defaults(given), given))
    if is_stored and settings.effort != stored_effort:
        raise UserError(f"{config} gives every setting, so --effort has nothing left to choose.")
    settings = settings.model_copy(update={"evaluation": _with_full_paths(settings.evaluation)})
    return settings.without_search() if settings.experiment.variants else settings


def validated(document: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        raise UserError(_explain(error)) from error


def _defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """What the recipe, the preset and the effort give to the settings that are not given."""
    dials = validated({key: given[key] for key in ("recipe", "preset", "effort") if key in given})
    defaults = general_defaults(dials.recipe, dials.preset)
    for name in METHODS:
        own = section if isinstance(section := given.get(name), dict) else {}
        networks = own.get("networks", NETWORKS[dials.recipe])
        defaults[name] = method_defaults(name, networks, dials.preset, dials.effort)
        if own.get("epochs"):
            defaults[name].pop("steps", None)
    return defaults


def _with_later_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A sweep's config.yaml, with their own defaults for the settings that were added since.

    It gives every setting that its sweep had, so it must take nothing from today's recipes.
    """
    defaults = Settings().model_dump(mode="json")
    sections = {key: defaults[key] for key in ("evaluation", *METHODS) if key in stored}
    return merged(sections, stored)


def _with_full_paths(evaluation: EvaluationSettings) -> EvaluationSettings:
    """Workers run in folders of their own. A segmenter that is no file may be a name on the hub."""
    weights = {name: str(Location.of(file)) for name, file in evaluation.weights.items()}
    segmenter = evaluation.segmenter
    if segmenter and (place := Location.of(segmenter)).is_local and place.exists():
        segmenter = str(place)
    return evaluation.model_copy(update={"weights": weights, "segmenter": segmenter})


def dotted(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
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


def _read_yaml(location: Location) -> dict[str, Any]:
    document = parse_yaml(location.read(), str(location), Settings)
    if not isinstance(document, dict):
        raise UserError(f"{location} must hold `setting: value` lines.")
    return document


def _explain(error: ValidationError) -> str:
    known = list(Settings.default_values())
    lines = []
    for problem in error.errors():
        path = [str(part) for part in problem["loc"]]
        name, message = ".".join(path), problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("tuple_type", "list_type"):
            message = "give a list in brackets, as in '[first, second]'"
        if problem["type"] == "extra_forbidden":
            in_range = [".".join([*path[:-1], field]) for field in Range.model_fields]
            candidates = in_range if "search" in path[:-1] else [*known, *Settings.model_fields]
            same_end = [other for other in candidates if other.endswith(f".{path[-1]}")]
            nearest = same_end or difflib.get_close_matches(name, candidates, n=1, cutoff=0)
            lines.append(f"Unknown setting {name}. Did you mean {' or '.join(nearest)}?")
        elif isinstance(problem["input"], dict):  # A whole section, which may hold a secret.
            lines.append(f"{name}: {message}." if name else f"{message}.")
        else:
            lines.append(f"{name}: {message}, got {problem['input']!r}.")
    return "\n".join(lines)
