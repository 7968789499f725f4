"""A trial's checkpoints: stored on a thread while training goes on, and verified when read."""

import hashlib
import operator
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from safetensors.torch import load

from i2i.errors import UserError
from i2i.inference.files import write_tensors
from i2i.methods.base import Tensors
from i2i.results.records import TrialFolder, TrialRecord

MOST_WAITING = 2  # Each holds a copy of the training state in the host's memory.
Write = Callable[[], object]


class DamagedState(UserError):
    pass


def read_state(folder: TrialFolder, record: TrialRecord, step: int) -> Tensors:
    file = folder.state(step)
    data = file.read() if file.exists() else b""
    if hashlib.sha256(data).hexdigest() != record.states[step]:
        raise DamagedState(f"{file} does not match its checksum.")
    return load(data)


class Checkpoints:
    def __init__(self, folder: TrialFolder, record: TrialRecord) -> None:
        self.folder = folder
        self.stored = record.model_copy(deep=True)
        self.thread = ThreadPoolExecutor(1)
        self.waiting: deque[Future[Any]] = deque()

    def store(self, record: TrialRecord, state: Tensors | None, writes: Sequence[Write]) -> None:
        """`writes` store the other files that the record names, from copies of their own."""
        self.wait(MOST_WAITING - 1)
        earlier, record = list(self.waiting), record.model_copy(deep=True)

        def write_all() -> None:
            while earlier:  # This record names their models too.
                earlier.pop().result()
            for write in writes:
                write()
            states = dict(self.stored.states)
            if state is not None:
                states[record.step] = write_tensors(self.folder.state(record.step), state)
            # While there is training to lose, the state before stands in for a damaged last one.
            record.states = dict(sorted(states.items())[-1 if record.ended else -2 :])
            self.folder.write_record(record)
            self.stored = record
            self.folder.tidy(record)

        self.waiting.append(self.thread.submit(write_all))

    def note(self, writes: Sequence[Write]) -> None:
        """For files that no record names."""
        self.waiting.append(self.thread.submit(lambda: list(map(operator.call, writes))))

    def busy(self) -> bool:
        """Raises the error of a checkpoint that could not be stored."""
        while self.waiting and self.waiting[0].done():
            self.waiting.popleft().result()
        return bool(self.waiting)

    def wait(self, until_left: int = 0) -> None:
        while len(self.waiting) > until_left:
            self.waiting.popleft().result()
