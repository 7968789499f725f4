"""The workers of one run. With one worker, nothing here communicates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

Exchange = Callable[[], None]
"""A call that sends data to the other workers, or waits for theirs."""


class Workers:
    """The group of processes that train one model together."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.size = dist.get_world_size() if dist.is_initialized() else 1
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.under_way: list[dist.Work] = []
        self.is_rehearsing = False
        self.run_exchange: Callable[[Exchange], None] = _run_now

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Sums as if the others had this worker's numbers, and so involves none of them.

        They would wait for ever on a worker whose rehearsal failed.
        """
        self.is_rehearsing = True
        try:
            yield
        finally:
            self.is_rehearsing = False

    @contextmanager
    def deferring(self, take: Callable[[Exchange], None]) -> Iterator[None]:
        """Hands each exchange of a step to `take`, and does not run it."""
        self.run_exchange = take
        try:
            yield
        finally:
            self.run_exchange = _run_now

    @property
    def is_main(self) -> bool:
        """Whether this is the worker that validates and stores."""
        return self.rank == 0

    def places(self, batch_size: int) -> range:
        """Returns the places in the whole batch that are this worker's."""
        share = batch_size // self.size
        return range(self.rank * share, (self.rank + 1) * share)

    def average_(self, tensor: Tensor) -> Tensor:
        """Averages a tensor over the workers, in place."""
        if self.size > 1:
            self.run_exchange(partial(self._sum, tensor, wait=True))
            tensor /= self.size
        return tensor

    def start_sum(self, tensor: Tensor) -> None:
        """Starts to sum a tensor over the workers, in place.

        It is not to be touched until `finish_sums`.
        """
        self.run_exchange(partial(self._sum, tensor, wait=False))

    def finish_sums(self) -> None:
        """Waits for the sums that have been started."""
        if self.size > 1:
            self.run_exchange(self._wait)

    def _sum(self, tensor: Tensor, *, wait: bool) -> None:
        if self.is_rehearsing:
            tensor *= self.size
        elif wait:
            dist.all_reduce(tensor)
        else:
            self.under_way.append(dist.all_reduce(tensor, async_op=True))

    def _wait(self) -> None:
        while self.under_way:
            self.under_way.pop(0).wait()

    def broadcast(self, *flags: bool) -> list[bool]:
        """Returns the main worker's flags, for decisions that all must take together."""
        if self.size == 1:
            return list(flags)
        tensor = torch.tensor(flags, dtype=torch.uint8, device=self.device)
        dist.broadcast(tensor, src=0)
        return tensor.bool().tolist()

    def agree_on(self, tensor: Tensor) -> bool:
        """Returns whether the tensor is the same on every worker."""
        if self.size == 1:
            return True
        copies = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(copies, tensor)
        return all(copy.equal(tensor) for copy in copies)


def _run_now(exchange: Exchange) -> None:
    exchange()
