"""Losses and skipped updates add up on the device, so that a step never waits for the host."""

from collections.abc import Sequence

import torch
from torch import Tensor

from i2i.errors import Diverged


class LossMeter:
    """The sums of one update's losses and gradient norms."""

    def __init__(self, terms: list[str], networks: Sequence[str], like: Tensor) -> None:
        self.terms = terms
        self.names = [*terms, "total", *(f"gradient/{network}" for network in networks)]
        self.sums = torch.zeros_like(like)
        self.counts = like.new_zeros(2)
        self.streak = like.new_zeros(())
        self.non_finite = torch.zeros_like(like, dtype=torch.bool)

    def add(self, values: Tensor, skip: Tensor) -> None:
        """Adds one step's values, or counts the update as skipped."""
        self.sums += torch.where(skip, 0, values)
        self.counts += torch.stack([~skip, skip])
        self.streak.add_(1).mul_(skip)
        self.non_finite.copy_(~values.isfinite())


class LossTracker:
    """Collects the losses of all updates between two rows of the log."""

    def __init__(self) -> None:
        self.meters: dict[str, LossMeter] = {}

    def add(
        self, update: str, terms: list[str], networks: Sequence[str], values: Tensor, skip: Tensor
    ) -> None:
        """Adds an update's terms, their total, and the norm of each network's gradient."""
        if update not in self.meters:
            self.meters[update] = LossMeter(terms, networks, values)
        self.meters[update].add(values, skip)

    def drain(self) -> dict[str, float]:
        """Returns each term's mean since the last call, and how many updates were skipped."""
        row = {}
        for update, meter in self.meters.items():
            applied, row[f"{update}/skipped"] = meter.counts.tolist()
            if applied:
                for name, total in zip(meter.names, meter.sums.tolist(), strict=True):
                    row[f"{update}/{name}"] = total / applied
            meter.sums.zero_()
            meter.counts.zero_()
        return row

    def clear(self) -> None:
        """Forgets everything, such as the steps of a warm-up."""
        self.drain()
        for meter in self.meters.values():
            meter.streak.zero_()

    def check(self, patience: int) -> None:
        """Raises `Diverged` if an update has been skipped `patience` times in a row."""
        for update, meter in self.meters.items():
            if (streak := int(meter.streak)) >= patience:
                flags = zip(meter.names, meter.non_finite.tolist(), strict=True)
                culprits = [name for name, non_finite in flags if non_finite]
                # A bad term spoils the total and the gradients, which come after it in the list.
                terms = [name for name in culprits if name in meter.terms]
                raise Diverged(
                    f"{', '.join(terms or culprits)} in the {update} update "
                    f"was not finite for {streak} steps in a row"
                )
