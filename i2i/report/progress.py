"""One stage's progress: a live line in a terminal, and a few lines a minute in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.text import Text

from i2i.report.text import console, duration, say

LOG_SECONDS = 20
BAR = 10


class Progress:
    def __init__(self, label: str, trials: int, live: Live | None = None) -> None:
        self.label = label
        self.trials = trials
        self.live = live
        self.shares: dict[str, float] = {}
        self.reported: set[str] = set()
        self.worked = 0.0
        self.started: float | None = None
        self.printed = time.monotonic()

    def set(self, trial: str, share: float) -> None:
        """Notes progress that cost no time now: an earlier launch's, or a stopped trial's rest."""
        self.shares[trial] = share

    def advance(self, trial: str, share: float) -> None:
        # Start-up and compilation say nothing of the rate, so the clock starts at the first report.
        if trial in self.reported:
            self.worked += max(share - self.shares[trial], 0)
        self.reported.add(trial)
        self.started = self.started or time.monotonic()
        self.set(trial, share)
        if self.live:
            self.live.update(Text(self.line()))
        elif time.monotonic() - self.printed >= LOG_SECONDS:
            self.printed = time.monotonic()
            say(self.line())

    def line(self) -> str:
        done = min(sum(self.shares.values()) / self.trials, 1)
        line = f"{self.label} [{'#' * round(done * BAR):.<{BAR}}] {done:4.0%}"
        if not (self.worked and self.started):
            return line
        left = (1 - done) * self.trials / self.worked * (time.monotonic() - self.started)
        return f"{line}, about {duration(left)} left in this stage"


@contextmanager
def stage_progress(label: str, trials: int) -> Iterator[Progress]:
    if not console.is_terminal:
        yield Progress(label, trials)
        return
    with Live(Text(f"{label} starting"), console=console, transient=True) as live:
        yield Progress(label, trials, live)
