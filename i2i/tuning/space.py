"""A stage's search space in Optuna's terms, and the values of its first trials."""

import itertools
import math
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import optuna

from i2i.config import MOST_SEEDS, Range
from i2i.methods.settings import MethodSettings, Stage
from i2i.settings.model import Settings

SPREAD_TRIALS = 4
STRIDES = [(math.sqrt(5) - 1) / 2, *(math.sqrt(prime) % 1 for prime in (2, 3, 7, 11, 13, 17, 19))]


class Choices:
    """An axis of a search space that is a list of values."""

    def __init__(self, name: str, choices: list[Any]) -> None:
        self.name = name
        # Optuna stores only scalars.
        self.values = {_scalar(choice): choice for choice in choices}

    def position(self, value: Any) -> float | None:
        """Returns where a value lies, from 0 to 1, or None if it is not a choice."""
        keys = list(self.values)
        return (keys.index(_scalar(value)) + 0.5) / len(keys) if _scalar(value) in keys else None

    def at(self, position: float) -> Any:
        """Returns the choice at a position from 0 to 1."""
        return list(self.values)[int(position * len(self.values))]

    def suggest(self, trial: optuna.Trial) -> Any:
        """Asks Optuna for the trial's value."""
        return self.values[trial.suggest_categorical(self.name, list(self.values))]


class Interval:
    """An axis of a search space that is a range of numbers."""

    def __init__(self, name: str, low: float, high: float, log: bool) -> None:
        self.name, self.low, self.high, self.log = name, low, high, log
        self.scale = math.log if log else float

    def position(self, value: float | None) -> float | None:
        """Returns where a value lies, from 0 to 1, or None if it is outside."""
        if value is None or not self.low <= value <= self.high:
            return None
        low, high = self.scale(self.low), self.scale(self.high)
        return (self.scale(value) - low) / (high - low)

    def at(self, position: float) -> float:
        """Returns the value at a position from 0 to 1."""
        value = (1 - position) * self.scale(self.low) + position * self.scale(self.high)
        value = math.exp(value) if self.log else value
        if isinstance(self.low, int):
            return round(value)
        return min(max(float(f"{value:.3g}"), self.low), self.high)

    def suggest(self, trial: optuna.Trial) -> float:
        """Asks Optuna for the trial's value."""
        if isinstance(self.low, int):
            return trial.suggest_int(self.name, self.low, int(self.high), log=self.log)
        return trial.suggest_float(self.name, self.low, self.high, log=self.log)


class SearchSpace:
    """The values that a stage tries.

    Trial 0 has the settings as they are given, even where they lie outside the ranges.
    """

    def __init__(self, settings: MethodSettings, ranges: Mapping[str, Range]) -> None:
        self.given = {name: getattr(settings, name) for name in ranges}
        self.axes = [_axis(settings, name, values) for name, values in ranges.items()]
        self.choices = [axis.values for axis in self.axes if isinstance(axis, Choices)]
        self.is_grid = len(self.choices) == len(self.axes)

    def _grid(self) -> Iterator[dict[str, Any]]:
        """The given settings and then every other combination. There may be billions."""
        yield (first := {name: _scalar(value) for name, value in self.given.items()})
        for keys in itertools.product(*self.choices):
            if (point := dict(zip(first, keys, strict=True))) != first:
                yield point

    def trials(self, wanted: int) -> int:
        """Returns how many trials to run: those wanted, or all combinations if there are fewer."""
        return sum(1 for _ in itertools.islice(self._grid(), wanted)) if self.is_grid else wanted

    def fixed(self, number: int, stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Returns the values of a trial that are not left to Optuna's sampler.

        A trial that has run keeps its `stored` values.
        Steps of an irrational share of each range cover it evenly however many are taken.
        """
        if number == 0:
            return {axis.name: _scalar(self.given[axis.name]) for axis in self._holding_given()}
        if stored:
            return {axis.name: _scalar(stored[axis.name]) for axis in self.axes}
        if self.is_grid:
            return next(itertools.islice(self._grid(), number, None))
        if number >= SPREAD_TRIALS:
            return {}
        return {
            axis.name: axis.at(((axis.position(self.given[axis.name]) or 0) + number * stride) % 1)
            for axis, stride in zip(self.axes, itertools.cycle(STRIDES))
        }

    def values(self, trial: optuna.Trial) -> dict[str, Any]:
        """Returns all of a trial's searched values."""
        axes = self.axes if trial.number else self._holding_given()
        return self.given | {axis.name: axis.suggest(trial) for axis in axes}

    def _holding_given(self) -> list[Choices | Interval]:
        return [axis for axis in self.axes if axis.position(self.given[axis.name]) is not None]


class Variants(SearchSpace):
    """An experiment's trials: every variant with one seed, then the next, so seeds can be added."""

    def __init__(self, settings: MethodSettings, names: list[str], seeds: int) -> None:
        self.names, self.seeds = names, seeds
        self.first_seed = settings.seed

    def trials(self, wanted: int) -> int:
        return len(self.names) * self.seeds

    def fixed(self, number: int, stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        later, place = divmod(number, len(self.names))
        return {"variant": self.names[place], "seed": self.first_seed + later}

    def values(self, trial: optuna.Trial) -> dict[str, Any]:
        return {
            "variant": trial.suggest_categorical("variant", self.names),
            "seed": trial.suggest_int("seed", self.first_seed, self.first_seed + MOST_SEEDS),
        }


def space_of(settings: Settings, name: str, method: MethodSettings, stage: Stage) -> SearchSpace:
    """Returns what a method's stage tries: an experiment's variants, or ranges around `method`."""
    if variants := settings.variants(name):
        return Variants(method, list(variants), settings.experiment.seeds)
    return SearchSpace(method, stage.space)


class PlannedWork(NamedTuple):
    """The trials and steps of one stage."""

    method: str
    stage: Stage
    trials: int
    steps: int
    """The steps of each trial. For an experiment, the mean over its variants."""
    batch: int


def planned_work(settings: Settings) -> Iterator[PlannedWork]:
    """Yields the work of each stage of each method, in the order in which they run."""
    for name, method in settings.methods().items():
        variants = list(map(method.with_values, settings.variants(name).values()))
        for index, stage in enumerate(settings.stages(name)):
            lengths = [
                each.last_step(len(each.stages()) - 1) - each.steps_done for each in variants
            ]
            steps = fmean(lengths or [method.last_step(index) - method.first_step(index)])
            trials = space_of(settings, name, method, stage).trials(settings.trials)
            yield PlannedWork(name, stage, trials, round(steps), method.batch_size)


def _axis(settings: MethodSettings, name: str, values: Range) -> Choices | Interval:
    def typed(value: Any) -> Any:
        return getattr(settings.with_values({name: value}), name)

    if values.choices:
        return Choices(name, [typed(choice) for choice in values.choices])
    return Interval(name, typed(values.low), typed(values.high), values.log)


def _scalar(value: Any) -> Any:
    return str(tuple(value)) if isinstance(value, tuple | list) else value
