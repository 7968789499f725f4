"""Keeps the images that an earlier sweep held out apart from training, when the data has grown."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from i2i.config import Carved, EvaluationSettings
from i2i.data.dataset.shards import Dataset, find_dataset
from i2i.data.dataset.splits import carved_after, carved_images
from i2i.errors import UserError
from i2i.results.paths import SweepFolder
from i2i.results.records import HeldOut, Identity, Launch
from i2i.storage.location import Location
from i2i.terminal.output import say
from i2i.trial.job import StartingModel
from i2i.workflows.planning.earlier_data import data_change

LEAST_SHARED = 0.5  # Of the earlier images. With fewer, the data counts as another set.


class EarlierSweep(NamedTuple):
    """A sweep that carved its held-out images by the same settings."""

    started: float
    fingerprint: str
    sweep: SweepFolder


def carved_for(
    sweep: SweepFolder,
    root: Location,
    dataset: Dataset,
    evaluation: EvaluationSettings,
    start: StartingModel | None,
) -> Carved | None:
    """Returns the images that a sweep holds out, or None if they follow from its data alone.

    They are decided at its first launch, and stored with it.
    """
    if not sweep.launch.exists() and not sweep.held_out.exists():
        card = start and start.card
        if card and card.data_fingerprint == dataset.manifest.fingerprint:
            carved: Carved | None = card.carved
        else:
            carved = _from_earlier_sweep(root, dataset, evaluation)
        if carved and carved != carved_images(dataset, evaluation):
            HeldOut(images=carved).write(sweep.held_out)
    return _stored(sweep)


def _stored(sweep: SweepFolder) -> Carved | None:
    return HeldOut.read(sweep.held_out).images if sweep.held_out.exists() else None


def _from_earlier_sweep(
    root: Location, dataset: Dataset, evaluation: EvaluationSettings
) -> Carved | None:
    if not carved_images(dataset, evaluation):
        return None
    by_age = sorted(_earlier_sweeps(root, evaluation), key=lambda each: each.started)
    newest = {each.fingerprint: each for each in by_age}
    if same := newest.get(dataset.manifest.fingerprint):
        return _stored(same.sweep)
    for earlier in sorted(newest.values(), key=lambda each: -each.started):
        change = data_change(root, earlier.fingerprint, dataset)
        before = find_dataset(root / "datasets", earlier.fingerprint)
        if before and change and change.shared >= LEAST_SHARED:
            say(f"The images that {earlier.sweep.location.name} held out stay held out.")
            carved = carved_images(before, evaluation) | (_stored(earlier.sweep) or {})
            return carved_after(before, carved, dataset, evaluation)
    return None


def _earlier_sweeps(root: Location, evaluation: EvaluationSettings) -> Iterator[EarlierSweep]:
    rules = evaluation.model_dump(include={"held_out_fraction", "as_published"})
    for name in (root / "sweeps").children():
        sweep = SweepFolder(root / "sweeps" / name)
        with suppress(FileNotFoundError, UserError):
            stored = Identity.read(sweep.identity).settings
            if all(stored[f"evaluation.{key}"] == value for key, value in rules.items()):
                yield EarlierSweep(Launch.read(sweep.launch).started, stored["data"], sweep)
