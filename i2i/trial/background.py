"""Stores files on a thread while training goes on."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

Write = Callable[[], object]


class BackgroundWriter(ThreadPoolExecutor):
    """Does writes one after another. After one has failed, no later one is done."""

    def __init__(self) -> None:
        super().__init__(max_workers=1)
        self.waiting: deque[Future[None]] = deque()

    def add(self, writes: Sequence[Write]) -> None:
        """Queues the writes. Each must hold its own copy of what it stores."""
        earlier = list(self.waiting)

        def write_all() -> None:
            while earlier:  # A record names the files of earlier checkpoints too.
                earlier.pop().result()
            for write in writes:
                write()

        self.waiting.append(self.submit(write_all))

    def is_busy(self) -> bool:
        """Returns whether a write is under way, and raises the error of one that has failed."""
        while self.waiting and self.waiting[0].done():
            self.waiting.popleft().result()
        return bool(self.waiting)

    def wait(self, until_left: int = 0) -> None:
        """Waits until at most so many groups of writes are left."""
        while len(self.waiting) > until_left:
            self.waiting.popleft().result()
