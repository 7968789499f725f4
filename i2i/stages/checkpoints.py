"""Stores a trial's checkpoints on a thread of their own, in order, while training goes on."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from i2i.stages.records import TrialFolder, TrialRecord

MOST_WAITING = 2  # Each holds a copy of the training state in the host's memory.
Write = Callable[[], object]


class Checkpoints:
    def __init__(self, folder: TrialFolder, stored_step: int) -> None:
        self.folder = folder
        self.stored_step = stored_step
        self.thread = ThreadPoolExecutor(1)
        self.waiting: deque[Future[None]] = deque()

    def store(self, record: TrialRecord, writes: Sequence[Write]) -> None:
        """`writes` store the files that the record names, from copies that nothing changes."""
        self.wait(MOST_WAITING - 1)
        earlier, record = list(self.waiting), record.model_copy(deep=True)

        def write_all() -> None:
            for checkpoint in earlier:  # This record names their models too.
                checkpoint.result()
            earlier.clear()
            for write in writes:
                write()
            record.write(self.folder.record_file)
            self.stored_step = record.step
            self.folder.tidy(record)

        self.waiting.append(self.thread.submit(write_all))

    def busy(self) -> bool:
        """Raises the error of a checkpoint that could not be stored."""
        while self.waiting and self.waiting[0].done():
            self.waiting.popleft().result()
        return bool(self.waiting)

    def wait(self, until_left: int = 0) -> None:
        while len(self.waiting) > until_left:
            self.waiting.popleft().result()
