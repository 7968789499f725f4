"""Decides whether a trial that has crashed is tried again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from i2i.errors import LACK_OF_MEMORY, OutOfMemory

RETRIES = 2  # For crashes in a row. A diverged trial ends in good order, so it is not retried.
# Ray's words when it ends a worker to save the node. Another process may have taken the memory.
NODE_SHORT_OF_MEMORY = re.compile(r"low on memory|OOM killer", re.IGNORECASE)


@dataclass
class RetryPolicy:
    """Counts a trial's crashes in a row. Progress resets the count, and a lost node excuses one."""

    step: int
    """The step of the trial's last checkpoint."""
    lost_nodes: int
    """How many nodes the cluster had lost when the count began."""
    crashes: int = 0

    @property
    def patience(self) -> int:
        """The factor on the time limit for a hang, in case the last attempt was only slow."""
        return 2**self.crashes

    def note_crash(self, step: int, lost_nodes: int) -> None:
        """Counts a crash, given the trial's last checkpoint and the cluster's lost nodes now."""
        if step > self.step:
            self.crashes, self.lost_nodes = 0, lost_nodes
        self.step = step
        self.crashes += 1

    def allows_retry(self, lost_nodes: int) -> bool:
        """Returns whether to try again, given the cluster's lost nodes now."""
        return self.crashes <= RETRIES + lost_nodes - self.lost_nodes


def is_too_large(failures: Sequence[Exception], cause: str) -> bool:
    """Returns whether a crash shows that the trial does not fit, so that no launch can help."""
    if any(isinstance(failure, OutOfMemory) for failure in failures):
        return True
    return bool(LACK_OF_MEMORY.search(cause)) and not NODE_SHORT_OF_MEMORY.search(cause)
