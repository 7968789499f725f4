"""Losses and skipped updates add up on the device, so that a step never waits for the host."""

import torch
from torch import Tensor

from i2i.errors import Diverged


class Account:
    """The record of one of a step's updates."""

    def __init__(self, names: list[str], like: Tensor) -> None:
        self.names = names
        self.sums = torch.zeros_like(like)
        self.counts = like.new_zeros(2)
        self.streak = like.new_zeros(())
        self.non_finite = torch.zeros_like(like, dtype=torch.bool)

    def add(self, values: Tensor, skip: Tensor) -> None:
        self.sums += torch.where(skip, 0, values)
        self.counts += torch.stack([~skip, skip])
        self.streak.add_(1).mul_(skip)
        self.non_finite.copy_(~values.isfinite())


class Ledger:
    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}

    def add(self, update: str, names: list[str], values: Tensor, skip: Tensor) -> None:
        if update not in self.accounts:
            self.accounts[update] = Account(names, values)
        self.accounts[update].add(values, skip)

    def drain(self) -> dict[str, float]:
        """Each term's mean over the updates applied since the last call, and how many were not."""
        row = {}
        for update, account in self.accounts.items():
            applied, row[f"{update}/skipped"] = account.counts.tolist()
            if applied:
                for name, total in zip(account.names, account.sums.tolist(), strict=True):
                    row[f"{update}/{name}"] = total / applied
            account.sums.zero_()
            account.counts.zero_()
        return row

    def clear(self) -> None:
        self.drain()
        for account in self.accounts.values():
            account.streak.zero_()

    def check(self, patience: int) -> None:
        for update, account in self.accounts.items():
            if (streak := int(account.streak)) >= patience:
                flags = zip(account.names, account.non_finite.tolist(), strict=True)
                culprits = [name for name, non_finite in flags if non_finite]
                # A bad term spoils the total and the gradients, which come after it in the list.
                terms = [name for name in culprits if name != "total" and "/" not in name]
                raise Diverged(
                    f"{', '.join(terms or culprits)} in the {update} update "
                    f"was not finite for {streak} steps in a row"
                )
