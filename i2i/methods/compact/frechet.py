"""A loss on the Fréchet distance between the backbone's features of outputs and of real images.

A critic learns from two images at a time. Running means and covariances remember hundreds, so
they tell the generator from its first steps which textures and parts its outputs lack. Each place
in a feature map counts as one sample.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.methods.compact.generator import Encoded
from i2i.nn.backbone import STAGE_CHANNELS
from i2i.nn.norm import upcast

COLOUR_PATCH = 4
COLOUR_SCALE = 3
COLOUR_WEIGHT = 0.3
REAL_RATE = 0.002
FAKE_RATE = 0.02  # The outputs change, so their statistics forget sooner.
RIDGE = 0.02  # Added to each variance, so that a direction with few samples is not trusted.
FIRST_STEP = 40
REFRESH_EVERY = 20


class FrechetLoss(nn.Module):
    """The sum of the distances in the colours and the deeper maps, for each domain by itself."""

    def __init__(self, domains: int) -> None:
        super().__init__()
        self.domains = domains
        self.maps = [MapStatistics(channels, domains) for channels in (3, *STAGE_CHANNELS[1:])]
        self.statistics = nn.ModuleList(self.maps)

    def forward(self, fake: Encoded, domains: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns the loss.

        `weights` is a map of how much of the deeper features' gradient each place gets.
        """
        (of_colours, colours), *deeper = zip(self.maps, _maps(fake), strict=True)
        distances = [own(x, domains, weights) for own, x in deeper]
        return COLOUR_WEIGHT * of_colours(colours, domains) + torch.stack(distances).sum()

    @torch.no_grad()
    def moments(self, real: Encoded, fake: Encoded, domains: Tensor) -> Tensor:
        """Returns this batch's share of all statistics, as a vector for the workers to average."""
        maps = itertools.chain(*zip(_maps(real), _maps(fake), strict=True))
        return torch.cat([_second_moments(x, domains, self.domains).flatten() for x in maps])

    def remember(self, moments: Tensor, warming_up: Tensor) -> None:
        """Adds a batch's `moments`, unless they are not finite or the step is a warm-up."""
        share = moments.sum().isfinite() * (1 - warming_up)
        totals = [total for own in self.maps for total in (own.real, own.fake)]
        parts = moments.nan_to_num_(0, 0, 0).split([total.numel() for total in totals])
        for total, part, rate in zip(totals, parts, itertools.cycle([REAL_RATE, FAKE_RATE])):
            total.lerp_(part.view_as(total), share * rate)

    def refresh(self, step: int) -> None:
        """Recomputes the gradients' matrices for the domains whose turn it is.

        It takes an eigendecomposition, which is slow and cannot be part of a CUDA graph.
        """
        if step >= FIRST_STEP:
            for domain in range(step % REFRESH_EVERY, self.domains, REFRESH_EVERY):
                for own in self.maps:
                    own.refresh(domain)


class MapStatistics(nn.Module):
    """The running statistics of one feature map, and the distance between them."""

    real: Tensor
    fake: Tensor
    """The running mean of f·fᵀ, where f ends in a 1. So it holds the mean and a count too."""
    slope: Tensor
    """I − T, where the linear map T is the cheapest from outputs' features to real ones."""
    distance: Tensor
    """At the last refresh, for each channel. It is 0 before the first."""

    def __init__(self, channels: int, domains: int) -> None:
        super().__init__()
        self.register_buffer("real", torch.zeros(domains, channels + 1, channels + 1))
        self.register_buffer("fake", torch.zeros(domains, channels + 1, channels + 1))
        self.register_buffer("slope", torch.zeros(domains, channels, channels))
        self.register_buffer("distance", torch.zeros(domains))

    def forward(self, features: Tensor, domains: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns the running distance, with the gradient that it has for these samples of the
        outputs.
        """
        samples, distance = _samples(features), self.distance[domains]
        with torch.no_grad():
            real_mean, fake_mean = (_mean(each)[domains, None] for each in (self.real, self.fake))
            centred = samples - fake_mean.to(samples.dtype)
            spread = centred @ self.slope.index_select(0, domains).to(samples.dtype)
            gradient = 2 * (fake_mean - real_mean + spread) * (distance > 0)[:, None, None]
            if weights is not None:
                gradient *= _samples(F.avg_pool2d(weights, weights.shape[2] // features.shape[2]))
        carrier = (gradient * samples).mean()
        return distance.mean() + (carrier - carrier.detach())

    def refresh(self, domain: int) -> None:
        """Recomputes a domain's distance, and the matrix of its gradient."""
        real, fake = (_covariance(each[domain]) for each in (self.real, self.fake))
        # With real = L·Lᵀ, the map is T = L·(Lᵀ·fake·L)^(−1/2)·Lᵀ.
        factor = torch.linalg.cholesky(real)
        values, vectors = torch.linalg.eigh(factor.T @ fake @ factor)
        roots, basis = values.clamp(min=RIDGE**2).sqrt(), factor @ vectors
        self.slope[domain] = torch.eye(len(real), device=real.device) - (basis / roots) @ basis.T
        shift = (_mean(self.real[domain]) - _mean(self.fake[domain])).square().sum()
        distance = shift + real.trace() + fake.trace() - 2 * roots.sum()
        self.distance[domain] = distance / len(real)


def _maps(seen: Encoded) -> list[Tensor]:
    """The maps that are matched. The backbone barely sees colour, so the first is the image."""
    colours = COLOUR_SCALE * F.avg_pool2d(seen.images, COLOUR_PATCH).expand(-1, 3, -1, -1)
    return [colours, seen.stride8, seen.stride16, seen.stride32]


def _samples(features: Tensor) -> Tensor:
    """A feature map as (image, place, channel)."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def _second_moments(features: Tensor, domains: Tensor, count: int) -> Tensor:
    """For each domain, the batch's mean of f·fᵀ, in which other domains' images count as zero."""
    # In bfloat16, the rounding would be larger than the smallest variances.
    samples = F.pad(upcast(_samples(features)), [0, 1], value=1)
    belongs = torch.arange(count, device=domains.device)[:, None] == domains
    shares = belongs.to(samples.dtype) / (samples.shape[0] * samples.shape[1])
    return torch.tensordot(shares, samples.mT @ samples, dims=1)


def _count(moments: Tensor) -> Tensor:
    return moments[..., -1, -1:].clamp(min=1e-12)


def _mean(moments: Tensor) -> Tensor:
    return moments[..., -1, :-1] / _count(moments)


def _covariance(moments: Tensor) -> Tensor:
    mean = _mean(moments)
    ridge = RIDGE * torch.eye(len(mean), device=mean.device)
    return moments[:-1, :-1] / _count(moments) - mean.outer(mean) + ridge
