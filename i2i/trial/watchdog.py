"""Turns work that hangs into an error, which Ray Train can act on."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from i2i.errors import UserError

LONG = 12  # Times the limit, for starting, validating and waiting for the store.


class Watchdog:
    """Raises an error if work makes no progress for too long."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.expect("starting", long=True)

    def expect(self, activity: str, *, long: bool = False) -> None:
        """Notes that an activity starts now, and must end within the time limit."""
        self.expected = activity, time.monotonic(), self.seconds * (LONG if long else 1)

    def watch(self, work: Callable[[], None]) -> None:
        """Runs the work, and watches it.

        A thread cannot be interrupted, so the work gets its own, which may be left behind.
        """
        outcome: Future[None] = Future()

        def run() -> None:
            try:
                work()
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not wait([outcome], timeout=1).done:
            activity, since, limit = self.expected
            if time.monotonic() - since > limit:
                raise UserError(
                    f"A worker hung for {limit:.0f} s while {activity}. "
                    "If it was only slow, raise --compute.hang-seconds."
                )
        outcome.result()
