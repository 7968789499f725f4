"""The loop's side of a step: each update, over the parts of a batch and over the workers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from i2i.methods.base import Tensors
from i2i.training.gradients import backward
from i2i.training.loss_tracker import LossTracker
from i2i.training.optimiser import Optimiser, Rates
from i2i.training.workers import Workers


@dataclass
class PartwiseUpdater:
    """An `Updater` that adds up gradients over the parts of a batch, and averages them over the
    workers.
    """

    parts: Sequence[Tensors]
    """This worker's share of the batch, in parts of one size."""
    scalars: Tensors
    optimisers: Mapping[str, Optimiser]
    workers: Workers
    loss_tracker: LossTracker

    def update(
        self,
        name: str,
        networks: Sequence[str],
        terms: Callable[[Tensors], Tensors],
        meanwhile: Callable[[Tensors], object] | None = None,
    ) -> None:
        """Takes one optimiser step, as `Updater.update` describes."""
        optimisers = [self.optimisers[network] for network in networks]
        # A backward pass finishes the last layers first.
        buckets = [bucket for optimiser in optimisers for bucket in optimiser.buckets][::-1]
        losses = []
        for number, part in enumerate(self.parts, start=1):
            each = terms(part)
            weighted = torch.stack([term * self.scalars.get(key, 1) for key, term in each.items()])
            total = weighted.sum()
            sends = number == len(self.parts) and self.workers.size > 1
            backward(
                total / (len(self.parts) * self.workers.size),
                buckets,
                add=number > 1,
                send=self.workers.start_sum if sends else None,
            )
            # A term that overflows only once it is weighted is still the one to blame.
            shown = torch.stack(list(each.values())).where(weighted.isfinite(), torch.nan)
            losses.append(torch.cat([shown, total[None]]).detach())
        if meanwhile:
            meanwhile(self.parts[0])
        self.workers.finish_sums()

        # All of these are averages over the workers, so they skip an update together. A norm
        # overflows before a square does, which keeps Adam's second moment finite too.
        norms = torch.stack([optimiser.gradient.norm() for optimiser in optimisers])
        values = torch.cat([self._mean(losses), norms])
        skip = ~values.isfinite().all()
        held = skip.float().maximum(self.scalars["warming_up"].float())
        for network, optimiser in zip(networks, optimisers, strict=True):
            rates = Rates(self.scalars[f"rate/{network}"], self.scalars.get(f"muon/{network}"))
            optimiser.apply(rates, held)
        self.loss_tracker.add(name, list(each), networks, values, skip)

    def batch_mean(self, mean: Callable[[Tensors], Tensor]) -> Tensor:
        """Returns a mean over every part of every worker's batch."""
        return self._mean([mean(part).detach() for part in self.parts])

    def _mean(self, of_parts: list[Tensor]) -> Tensor:
        parts = torch.stack(of_parts)
        return self.workers.average_(parts.mean(dim=0) if len(parts) > 1 else parts[0])
