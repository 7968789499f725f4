"""Distances between sets of features. FID and KID are computed in float64."""

import functools
import math
from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

RESAMPLES = 256
BLOCK_ROWS = 1024
FOLD_ROWS = 8192
NEIGHBOURS = 3
SCORE_SPLITS = 10
SCORE_SEED = 2020  # torch-fidelity's, so that the splits are the same.


class Gaussian:
    """The mean and covariance of features, in memory that does not grow with their number."""

    def __init__(self, batches: Iterable[Tensor]) -> None:
        # In the triangular factor of [1 | X], the first row is the mean, scaled, and the rest
        # factors the covariance. More rows can be folded into it at any time.
        self.count, rows = 0, []
        for batch in batches:
            self.count += len(batch)
            rows.append(F.pad(batch.double(), [1, 0], value=1))
            if sum(map(len, rows)) > FOLD_ROWS:
                rows = [torch.linalg.qr(torch.cat(rows), mode="r").R]
        triangle = torch.linalg.qr(torch.cat(rows), mode="r").R
        self.mean = triangle[0, 1:] / triangle[0, 0]
        self.factor = triangle[1:, 1:] / math.sqrt(self.count - 1)

    def distance(self, other: "Gaussian") -> float:
        """Returns the Fréchet distance to another.

        It is exact even with fewer images than features.
        """
        a, b = sorted((self.factor, other.factor), key=len)
        # The trace of the covariances' matrix root is the sum of these singular values. They are
        # taken as roots of eigenvalues, which is several times quicker.
        product = a @ b.T
        root = torch.linalg.eigvalsh(product @ product.T).clamp(min=0).sqrt().sum()
        shift = (self.mean - other.mean).square().sum()
        return max((shift + a.square().sum() + b.square().sum() - 2 * root).item(), 0)


class RealFeatures:
    """The features of real images, with the parts of FID and KID that depend on them alone."""

    def __init__(self, features: Tensor) -> None:
        self.features = features.double()

    @functools.cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian([self.features])

    @functools.cached_property
    def _within(self) -> Tensor:
        count = len(self.features)
        sums = [_kernel(rows, self.features).sum() for rows in self.features.split(BLOCK_ROWS)]
        diagonal = (self.features.square().mean(dim=1) + 1).pow(3).sum()
        return (torch.stack(sums).sum() - diagonal) / (count * (count - 1))

    @functools.cached_property
    def _radii(self) -> Tensor:
        return _radii(self.features)

    def precision_and_recall(self, fake: Tensor) -> dict[str, float]:
        """Returns the shares of each set that lie near the other (Kynkäänniemi et al., NeurIPS
        2019).
        """
        if min(len(fake), len(self.features)) <= NEIGHBOURS:
            return {}
        fake, precise = fake.double(), []
        recalled = torch.zeros(len(self.features), dtype=torch.bool, device=fake.device)
        for rows, radii in zip(fake.split(BLOCK_ROWS), _radii(fake).split(BLOCK_ROWS), strict=True):
            distances = torch.cdist(rows, self.features)
            precise.append((distances <= self._radii).any(dim=1))
            recalled |= (distances <= radii[:, None]).any(dim=0)
        shares = {"precision": torch.cat(precise), "recall": recalled}
        return {name: near.double().mean().item() for name, near in shares.items()}

    def fid(self, fake: Tensor) -> float:
        """Returns the FID of these outputs' features."""
        return self._gaussian.distance(Gaussian([fake]))

    def kid(self, fake: Tensor, seed: int = 0) -> tuple[float, np.ndarray]:
        """Returns the KID of features laid out as (source, output, feature), and its bootstrap.

        One source's outputs are not independent, so they are never compared with each other.
        """
        sources, outputs, _ = fake.shape
        fake = fake.double().flatten(0, 1)
        weights = bootstrap_weights(sources, seed)
        w = torch.from_numpy(np.vstack([np.full(sources, 1 / sources), weights])).to(fake.device)
        among, across, block = torch.zeros_like(w), [], max(BLOCK_ROWS // outputs, 1)
        for first in range(0, sources, block):
            rows = fake[first * outputs : (first + block) * outputs]
            between = _kernel(rows, fake).view(-1, outputs, sources, outputs).mean(dim=(1, 3))
            between.diagonal(first).zero_()
            among += w[:, first : first + block] @ between
            across.append(_kernel(rows, self.features).view(len(between), -1).mean(dim=1))
        within = (among * w).sum(dim=1) / (1 - w.square().sum(dim=1))
        values = (within + self._within - 2 * w @ torch.cat(across)).cpu().numpy()
        return float(values[0]), values[1:]


def bootstrap_weights(sources: int, seed: int) -> np.ndarray:
    """Returns a row of weights over the sources for each resample of a bootstrap.

    Continuous weights (the Bayesian bootstrap) never leave a resample with a single source.
    """
    return np.random.RandomState(seed).dirichlet(np.ones(sources), RESAMPLES)


def inception_score(logits: Tensor) -> float:
    """Returns the Inception Score, as the mean over ten random parts of the images.

    There are fewer parts if one would have only one image.
    """
    count, parts = len(logits), min(SCORE_SPLITS, len(logits) // 2)
    order = torch.from_numpy(np.random.RandomState(SCORE_SEED).permutation(count))
    ends = [number * count // parts for number in range(1, parts)]
    scores = []
    for log_p in logits[order].double().log_softmax(dim=1).tensor_split(ends):
        log_mean = log_p.logsumexp(dim=0) - math.log(len(log_p))
        scores.append((log_p.exp() * (log_p - log_mean)).sum(dim=1).mean().exp())
    return torch.stack(scores).mean().item()


def brightness_correlation(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Returns, for each image, the correlation of its input's and output's brightness.

    It is 0 for a flat picture.
    """
    a, b = (pixels.float().mean(dim=-1).flatten(-2) for pixels in (inputs, outputs))
    return F.cosine_similarity(a - a.mean(-1, keepdim=True), b - b.mean(-1, keepdim=True), dim=-1)


def structure_distance(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Returns, for each image, how far apart the self-similarities of its patches are."""
    return (inputs @ inputs.mT - outputs @ outputs.mT).abs().mean(dim=(-2, -1))


def diversity(outputs: Tensor) -> Tensor:
    """Returns, for each source, the mean cosine distance between like patches of two outputs.

    `outputs` is (source, output, patch, feature), of unit length.
    """
    count = outputs.shape[1]
    all_pairs = outputs.sum(dim=1).square().sum(dim=2).mean(dim=1)
    return (1 - (all_pairs - count) / (count * (count - 1))).clamp(min=0)


def _radii(features: Tensor) -> Tensor:
    """How far each row is from its third nearest neighbour."""
    blocks = (torch.cdist(rows, features) for rows in features.split(BLOCK_ROWS))
    return torch.cat([each.topk(NEIGHBOURS + 1, largest=False).values[:, -1] for each in blocks])


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b.T).div_(a.shape[1]).add_(1).pow_(3)
