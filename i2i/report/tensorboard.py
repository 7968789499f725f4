"""Copies a sweep's losses, scores and samples into TensorBoard's event files, as they come."""

import io
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from i2i.results.overview import SweepOverview
from i2i.results.paths import SweepFolder, TrialFolder
from i2i.results.records import TrialRecord
from i2i.runtime.environment import hidden_package
from i2i.storage.parquet import read_rows
from i2i.terminal.text import searched_values

with hidden_package("torch"):  # tensorboardX would import it only for a type annotation.
    from tensorboardX import SummaryWriter

LONGEST_NAME = 200


class TrialEvents:
    """The event file of one trial."""

    def __init__(self, folder: Path) -> None:
        self.writer = SummaryWriter(str(folder), flush_secs=1)
        self.last_loss = self.last_validation = 0
        self.ended = False

    def follow(self, folder: TrialFolder, record: TrialRecord) -> None:
        """Adds what the trial has stored since the last call."""
        # A trial that goes back to a checkpoint repeats itself, so later steps alone are new.
        rows = read_rows(folder.losses) if folder.losses.exists() else []
        times = {row["step"]: row["time"] for row in rows}
        for row in rows:
            if (step := row.pop("step")) > self.last_loss:
                self._add_scalars(step, row.pop("time"), row)
                self.last_loss = step
        for step, measurement in sorted(record.validations.items()):
            if step > self.last_validation:
                # A budget can end a trial between two rows, so the row before gives the time.
                at = max((when for n, when in times.items() if n <= step), default=time.time())
                picture = np.asarray(Image.open(io.BytesIO(folder.samples(step).read())))
                self.writer.add_image("samples", picture, step, at, dataformats="HWC")
                scores = measurement.main.numbers()
                del scores["outputs_per_source"]
                self._add_scalars(step, at, {f"scores/{name}": v for name, v in scores.items()})
                self.last_validation = step
        if record.ended:
            self.ended = True
            self.writer.close()

    def _add_scalars(self, step: int, at: float, values: Mapping[str, float | None]) -> None:
        for tag, value in values.items():
            if value is not None:
                self.writer.add_scalar(tag, value, step, walltime=at)


@dataclass
class SweepEvents:
    """A folder with an event file for each trial of a sweep."""

    sweep: SweepFolder
    folder: Path
    trials: dict[str, TrialEvents] = field(default_factory=dict)

    def follow(self) -> None:
        """Adds what the trials have stored since the last call."""
        for record in SweepOverview.read(self.sweep).records:
            if record.id not in self.trials:
                values = searched_values(record.values) if record.values else ""
                name = re.sub(r"[/\\]", "_", f"{record.id} {values}".strip())[:LONGEST_NAME]
                self.trials[record.id] = TrialEvents(self.folder / name)
            if not self.trials[record.id].ended:
                self.trials[record.id].follow(self.sweep.trial(record.id), record)

    def close(self) -> None:
        """Closes the files of the trials that have not ended."""
        for events in self.trials.values():
            events.writer.close()
