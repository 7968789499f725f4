"""Muon (Jordan et al., 2024) for a network's wide convolutions, and Adam for its other weights.

Muon moves a weight matrix equally far along every direction of its gradient. A small network
learns in fewer steps with it than with Adam alone.
"""

import itertools
import math

import torch
from torch import Tensor, nn

from i2i.methods.base import Adam
from i2i.training.optimiser import Optimiser, Rates

MOMENTUM = 0.5  # Low, as is usual for a GAN, whose critic keeps moving.
WEIGHT_DECAY = 0.1
MOST_THIN_OUTPUTS = 16
MOST_THIN_INPUTS = 3
ITERATIONS = 4
POLYNOMIAL = (3.4445, -4.775, 2.0315)


class Muon(Optimiser):
    """A Muon optimiser for one network.

    Its buffer starts with the wide kernels, sorted by shape, so that like ones form a batch.
    """

    def __init__(self, network: nn.Module, settings: Adam, precision: torch.dtype) -> None:
        shapes = {name: weight.shape for name, weight in network.named_parameters()}
        wide = sorted((name for name in shapes if _is_wide(shapes[name])), key=shapes.__getitem__)
        super().__init__(network, settings, [*wide, *(n for n in shapes if n not in wide)])
        self.precision, self.end = precision, self.offsets[len(wide)]
        self.batches: list[tuple[Tensor, Tensor]] = []
        """For each shape, the kernels and their momenta, laid out as (kernel, output, input)."""
        for shape, group in itertools.groupby(range(len(wide)), lambda n: shapes[wide[n]]):
            first, *others = group
            start, columns = self.offsets[first], math.prod(shape[1:])
            size = 1 + len(others), shape[0], columns
            view = size, (self.offsets[first + 1] - start, columns, 1), start
            self.batches.append((self.flat.as_strided(*view), self.first_moment.as_strided(*view)))

    def apply(self, rates: Rates, skip: Tensor) -> None:
        assert rates.muon is not None
        self.adam_step(slice(self.end, None), rates.adam, skip)
        taken = (1 - skip).to(self.flat.dtype)
        gradient = self.gradient[: self.end].nan_to_num(0, 0, 0)
        self.first_moment[: self.end].lerp_(gradient, taken * (1 - MOMENTUM))
        rate = rates.muon * taken
        self.flat[: self.end].mul_(1 - WEIGHT_DECAY * rate)
        descent = -rate
        for weights, momenta in self.batches:
            weights.addcmul_(orthogonalised(momenta.to(self.precision)), descent)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Returns each matrix with its singular values brought near 1, by Newton–Schulz iteration.

    A tall matrix is then enlarged, so that each of its rows has a length near 1 too.
    """
    rows, columns = matrices.shape[1:]
    if rows > columns:
        return orthogonalised(matrices.mT).mT * math.sqrt(rows / columns)
    linear, cubic, quintic = POLYNOMIAL
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear
        )
    return x


def _is_wide(shape: torch.Size) -> bool:
    """Whether this is a kernel of a hidden layer. First and last layers do better with Adam."""
    return len(shape) == 4 and shape[0] > MOST_THIN_OUTPUTS and shape[1] > MOST_THIN_INPUTS
