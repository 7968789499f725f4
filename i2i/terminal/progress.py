"""The progress of a piece of work: a live bar in a terminal, and a few lines a minute in a log."""

import time
from typing import Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from i2i.terminal.output import console, say
from i2i.terminal.text import duration

LOG_SECONDS = 20
PACE_SECONDS = 600  # The time left is estimated from so much of the past.


class StageProgress:
    """Adds up how much of each trial is done. Use it as a context manager."""

    def __init__(self, label: str, trials: int, scope: str = " in this stage") -> None:
        """`scope` ends the phrase on the time that is left."""
        self.scope = scope
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            speed_estimate_period=PACE_SECONDS,
        )
        self.bar.add_task(label, total=trials)
        (self.task,) = self.bar.tasks
        self.shares: dict[str, float] = {}
        self.logged_at = time.monotonic()

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:  # Otherwise rich would print an empty line.
            self.bar.stop()

    def skip_to(self, trial: str, share: float) -> None:
        """Notes progress that took no time: an earlier launch's, or the rest of a stopped trial."""
        self.shares[trial] = share
        self.bar.reset(self.task.id)
        self.task.completed = sum(self.shares.values())

    def advance_to(self, trial: str, share: float) -> None:
        """Notes progress that the trial has just made."""
        self.shares[trial] = share
        self.bar.update(self.task.id, completed=sum(self.shares.values()))
        if not console.is_terminal and time.monotonic() - self.logged_at >= LOG_SECONDS:
            self.logged_at = time.monotonic()
            seconds = self.task.time_remaining
            left = f", about {duration(seconds)} left{self.scope}" if seconds else ""
            say(f"{self.task.description} {self.task.percentage:.0f}%{left}")
