"""The rows of a trial's losses.parquet."""

import time
from functools import partial
from typing import Any

from i2i.storage.location import Location
from i2i.storage.parquet import read_rows, write_rows
from i2i.training.trainer import Trainer
from i2i.trial.background import Write

RATE = "throughput/steps_per_second"


class LossLog:
    """Collects a trainer's mean losses, after the rows that are stored up to `stored_step`."""

    def __init__(self, trainer: Trainer, file: Location, stored_step: int) -> None:
        self.trainer, self.file = trainer, file
        self.rows = [
            {name: value for name, value in row.items() if value is not None}
            for row in (read_rows(file) if stored_step and file.exists() else [])
            if row["step"] <= stored_step
        ]
        self.restart_clock()

    def restart_clock(self) -> None:
        """Leaves the time up to now, such as a validation's, out of the next row's throughput."""
        self.logged_step, self.logged_at = self.trainer.step, time.monotonic()

    def add_row(self) -> None:
        """Adds a row for the steps since the last one, if there are any."""
        if (step := self.trainer.step) > self.logged_step:
            row = self.trainer.loss_tracker.drain()  # It waits for the device, so it comes first.
            rate = (step - self.logged_step) / (time.monotonic() - self.logged_at)
            self.rows.append({"step": step, "time": time.time(), RATE: rate} | row)
            self.restart_clock()

    def latest(self) -> dict[str, Any]:
        """Returns the last row. It is empty if a budget ends the trial before it has one."""
        return dict(self.rows[-1]) if self.rows else {}

    def write(self) -> Write:
        """Returns a function that stores the rows as they are now."""
        return partial(write_rows, self.file, list(self.rows))
