"""Distances between sets of features. FID and KID are computed in float64."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

RESAMPLES = 256
BLOCK_ROWS = 1024


class RealFeatures:
    """Real images' features, with the parts of FID and KID that depend on them alone."""

    def __init__(self, features: Tensor) -> None:
        self.features = features.double()

    @functools.cached_property
    def _factor(self) -> Tensor:
        return _covariance_factor(self.features)

    @functools.cached_property
    def _within(self) -> Tensor:
        count = len(self.features)
        sums = [_kernel(rows, self.features).sum() for rows in self.features.split(BLOCK_ROWS)]
        diagonal = (self.features.square().mean(dim=1) + 1).pow(3).sum()
        return (torch.stack(sums).sum() - diagonal) / (count * (count - 1))

    def fid(self, fake: Tensor) -> float:
        fake = fake.double()
        a, b = self._factor, _covariance_factor(fake)
        # The trace of the covariances' matrix root, exact even with fewer images than features.
        root = torch.linalg.svdvals(a @ b.T).sum()
        shift = (self.features.mean(dim=0) - fake.mean(dim=0)).square().sum()
        return (shift + a.square().sum() + b.square().sum() - 2 * root).item()

    def kid(self, fake: Tensor, seed: int = 0) -> tuple[float, np.ndarray]:
        """KID of features laid out as (source, output, feature), and its bootstrap over sources.

        One source's outputs are not independent, so they are never compared with each other.
        """
        sources, outputs, _ = fake.shape
        fake = fake.double().flatten(0, 1)
        among, across = [], []
        for rows in fake.split(max(BLOCK_ROWS // outputs, 1) * outputs):
            among.append(_kernel(rows, fake).view(-1, outputs, sources, outputs).mean(dim=(1, 3)))
            across.append(_kernel(rows, self.features).view(len(rows) // outputs, -1).mean(dim=1))
        between_sources = torch.cat(among).fill_diagonal_(0)

        # Continuous weights (the Bayesian bootstrap) never leave a resample with a single source.
        weights = np.random.RandomState(seed).dirichlet(np.ones(sources), RESAMPLES)
        w = torch.from_numpy(np.vstack([np.full(sources, 1 / sources), weights])).to(fake.device)
        within = ((w @ between_sources) * w).sum(dim=1) / (1 - w.square().sum(dim=1))
        values = (within + self._within - 2 * w @ torch.cat(across)).cpu().numpy()
        return float(values[0]), values[1:]


def structure_distance(inputs: Tensor, outputs: Tensor) -> Tensor:
    """For each image, how far apart the self-similarities of its patches are."""
    return (inputs @ inputs.mT - outputs @ outputs.mT).abs().mean(dim=(1, 2))


def diversity(outputs: Tensor) -> Tensor:
    """For each source, the mean cosine distance between like patches of two of its outputs.

    `outputs` is (source, output, patch, feature), of unit length.
    """
    count = outputs.shape[1]
    all_pairs = outputs.sum(dim=1).square().sum(dim=2).mean(dim=1)
    return (1 - (all_pairs - count) / (count * (count - 1))).clamp(min=0)


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b.T / a.shape[1] + 1).pow(3)


def _covariance_factor(features: Tensor) -> Tensor:
    """A, with at most as many rows as features, such that AᵀA is the covariance."""
    factor = (features - features.mean(dim=0)) / math.sqrt(len(features) - 1)
    return torch.linalg.qr(factor, mode="r").R if len(factor) > factor.shape[1] else factor
