"""Adam over one flat buffer for each network.

With a network's weights side by side, checking its gradient, applying it and moving the weight
average are one operation each, and a bucket goes to the other workers without a copy.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from i2i.methods.base import Adam, Tensors
from i2i.training.gradients import Bucket

ALIGNMENT = 64  # Elements. Vectorised kernels want every weight to start on a boundary.
BUCKET_BYTES = 2**23


class Rates(NamedTuple):
    """A network's learning rates in this step."""

    adam: Tensor
    muon: Tensor | None = None


class FlatWeights:
    """Moves a network's parameters into one buffer, of which they become views."""

    def __init__(self, network: nn.Module, order: Iterable[str] | None = None) -> None:
        """`order` names the parameters as they are to lie. By default it is the network's."""
        named = dict(network.named_parameters())
        self.parameters = {name: named[name] for name in order or named}
        sizes = [-(-p.numel() // ALIGNMENT) * ALIGNMENT for p in self.parameters.values()]
        self.offsets = [0, *itertools.accumulate(sizes)]
        self.flat = next(network.parameters()).new_zeros(self.offsets[-1])
        for name, view in self.views(self.flat).items():
            self.parameters[name].data = view.copy_(self.parameters[name].detach())

    def views(self, flat: Tensor) -> Tensors:
        """Returns a buffer of the same length, cut up as the parameters are."""
        return {
            name: flat.as_strided(parameter.shape, parameter.stride(), offset)
            for (name, parameter), offset in zip(
                self.parameters.items(), self.offsets, strict=False
            )
        }


class Optimiser(FlatWeights):
    """An Adam optimiser for one network."""

    def __init__(
        self, network: nn.Module, settings: Adam, order: Iterable[str] | None = None
    ) -> None:
        super().__init__(network, order)
        self.settings = settings
        self.gradient = torch.zeros_like(self.flat)
        self.buckets = self._buckets()
        self.first_moment = torch.zeros_like(self.flat)
        self.second_moment = torch.zeros_like(self.flat)
        self.updates = torch.zeros((), dtype=torch.float32, device=self.flat.device)

    def _buckets(self) -> list[Bucket]:
        parameters: list[Tensor] = list(self.parameters.values())
        views = list(self.views(self.gradient).values())
        stretch = BUCKET_BYTES // self.gradient.itemsize
        buckets = []
        for _, group in itertools.groupby(range(len(views)), lambda n: self.offsets[n] // stretch):
            numbers = list(group)
            first, end = numbers[0], numbers[-1] + 1
            flat = self.gradient[self.offsets[first] : self.offsets[end]]
            buckets.append(Bucket(parameters[first:end], views[first:end], flat))
        return buckets

    def apply(self, rates: Rates, skip: Tensor) -> None:
        """Updates the weights.

        Where `skip` is 1, it leaves the weights, the moments and the count alone.
        """
        self.adam_step(slice(None), rates.adam, skip)

    def adam_step(self, part: slice, rate: Tensor, skip: Tensor) -> None:
        """Updates this stretch of the buffer."""
        adam(
            [self.flat[part]],
            [self.gradient[part]],
            [self.first_moment[part]],
            [self.second_moment[part]],
            [],
            [self.updates],
            fused=True,
            found_inf=skip,
            lr=rate.float() if rate.is_cuda else rate,  # The CUDA kernel reads a float32.
            beta1=self.settings.betas[0],
            beta2=self.settings.betas[1],
            weight_decay=self.settings.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> Tensors:
        """Returns views of the weights and the moments, by name."""
        buffers = {
            "weights": self.flat,
            "first_moment": self.first_moment,
            "second_moment": self.second_moment,
        }
        return {"updates": self.updates} | {
            f"{kind}/{name}": view
            for kind, buffer in buffers.items()
            for name, view in self.views(buffer).items()
        }
