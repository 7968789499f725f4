"""The workers of one run. With one worker, nothing here communicates."""

import torch
import torch.distributed as dist
from torch import Tensor


class Workers:
    """The group of processes that train one model together."""

    def __init__(self, device: torch.device, *, alone: bool = False) -> None:
        self.device = device
        joined = dist.is_initialized() and not alone
        self.size = dist.get_world_size() if joined else 1
        self.rank = dist.get_rank() if joined else 0
        self.under_way: list[dist.Work] = []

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
            dist.all_reduce(tensor)
            tensor /= self.size
        return tensor

    def start_sum(self, tensor: Tensor) -> None:
        """Starts to sum a tensor over the workers, in place.

        It is not to be touched until `finish_sums`.
        """
        self.under_way.append(dist.all_reduce(tensor, async_op=True))

    def finish_sums(self) -> None:
        """Waits for the sums that have been started."""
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
