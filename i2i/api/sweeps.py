"""`i2i.sweep`, `i2i.train` and `i2i.open_sweep`: sweeps from Python, and their results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from i2i.models.card import ModelCard, read_card
from i2i.results.overview import SweepOverview, sweep_at
from i2i.results.paths import README
from i2i.results.table import result_rows
from i2i.storage.location import Location
from i2i.storage.parquet import as_table

if TYPE_CHECKING:
    from i2i.api.models import LoadedModel

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class BestModel:
    """A method's winner, or until that is published its best model so far."""

    uri: str
    card: ModelCard = field(repr=False)
    """Its settings, and its scores in `validation` and `test`."""

    def load(
        self,
        *,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        precision: Literal["auto", "bfloat16", "float32"] = "auto",
    ) -> "LoadedModel":
        """Loads the model, as `i2i.load` does."""
        from i2i.api.models import load  # It brings torch with it.

        return load(self.uri, device=device, precision=precision)


@dataclass(frozen=True)
class Sweep:
    """The result of a sweep, as it is stored."""

    uri: str
    status: str
    """A sentence on where it stands."""
    finished: bool
    trials: pa.Table = field(repr=False)
    """A row for each trial. docs/python.md lists the columns."""
    best: dict[str, BestModel]
    """By method."""
    report: str
    errors: list[str] = field(default_factory=list)
    """What went wrong in the launch that gave this result."""
    reverse: "Sweep | None" = None
    """With `both_directions`, the sweep that goes the other way."""


def open_sweep(uri: PathLike) -> Sweep:
    """Reads a stored sweep, which may still be running. It needs neither Ray nor torch."""
    folder = sweep_at(Location.of(os.fspath(uri)))
    overview = SweepOverview.read(folder)
    places = {method: folder.best_model(record) for method, record in overview.best.items()}
    models = places | overview.published_folders
    copies = (folder.published(name) for name in (folder.location / "models").children())
    cards = [read_card(copy) for copy in copies if (copy / README).exists()]
    best_steps = {(record.id, record.best_step) for record in overview.records}
    tested = {card.trial or "": card for card in cards if (card.trial, card.step) in best_steps}
    winners = [card.trial for card in overview.published.values()]
    reverse = folder.reverse()
    return Sweep(
        uri=str(folder.location),
        status=overview.headline(),
        finished=overview.stage() == "finished",
        trials=as_table(result_rows(overview.records, tested, winners)),
        best={name: BestModel(str(place), read_card(place)) for name, place in models.items()},
        report=str(folder.report),
        reverse=open_sweep(str(reverse.location)) if reverse else None,
    )


def sweep(
    data: PathLike | None = None, *, config: PathLike | None = None, **settings: Any
) -> Sweep:
    """Ingests, searches, tests and publishes, as `i2i sweep` does. Call it again to continue.

    The keywords are the settings of docs/settings.md, with a dictionary for each section.
    """
    return _run(data, config, settings, searches=True)


def train(
    data: PathLike | None = None, *, config: PathLike | None = None, **settings: Any
) -> Sweep:
    """Trains, tests and publishes one model, as `i2i train` does. It takes what `sweep` takes."""
    return _run(data, config, settings, searches=False)


def _run(
    data: PathLike | None, config: PathLike | None, settings: dict[str, Any], *, searches: bool
) -> Sweep:
    from i2i.workflows.planning.launch_settings import launch_settings
    from i2i.workflows.sweep import run_sweep

    values = _plain(settings | ({} if data is None else {"data": data}))
    result = run_sweep(launch_settings(_plain(config), {}, values, searches=searches))
    return replace(open_sweep(result.uri), errors=result.errors)


def _plain(value: Any) -> Any:
    """The value with its paths as text."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
