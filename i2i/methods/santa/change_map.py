"""Where in an image compact SANTA's generator is taught to make changes.

A generator first changes what tells the domains apart, such as a horse's coat. Later it finds that
the critic also rewards more of the target's look, such as stripes on a hill, since zebras fill more
of their photos than horses do. So a linear probe on the backbone's features learns where the early
generator makes its changes, and is then fixed. Elsewhere the critic no longer teaches the
generator, and a change counts as a longer path. The probe is no part of a published model.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.methods.compact.generator import Encoded
from i2i.methods.compact.layers import conv
from i2i.methods.compact.method import LENGTH_PATCH, patch_distances
from i2i.nn.backbone import STAGE_CHANNELS
from i2i.nn.norm import upcast

LEARNING_STEPS = 500
CLOSING_STEPS = 200  # The last of those steps, in which the map comes into force.
RATE = 3e-3
FEATURE_MEAN = 0.4  # Roughly. Centred features let the probe learn faster.
CLEAR_CHANGE = 0.1  # About 13 grey levels.
CLOSED_BELOW, OPEN_ABOVE = 0.25, 0.55
LEAST_PEAK = 0.5
FULL_FORCE_PATH = 0.1
"""From this λ_path up the map has its full force. With less, more of an image may change."""


class ChangeMap(nn.Module):
    """Gives, for each patch of a source image, the logit that a translation changes it."""

    def __init__(self) -> None:
        super().__init__()
        self.probes = nn.ModuleList(conv(each, 1, 1, gain=0) for each in STAGE_CHANNELS[1:])

    def forward(self, source: Encoded) -> Tensor:
        maps, patches = (source.stride8, source.stride16, source.stride32), source.stride8.shape[2:]
        logits = [
            F.interpolate(upcast(probe(each - FEATURE_MEAN)), patches, mode="bilinear")
            for probe, each in zip(self.probes, maps, strict=True)
        ]
        return torch.stack(logits).sum(dim=0)


def changed(change: Tensor) -> Tensor:
    """Returns how surely each patch counts as changed, from 0 to 1.

    In an image that changes only faintly, a faint change counts.
    """
    squares = patch_distances(change.detach()).square()
    usual = squares.mean(dim=(1, 2, 3), keepdim=True).clamp(1e-6, CLEAR_CHANGE**2)
    return squares / (squares + usual)


def openness(logits: Tensor, force: Tensor) -> Tensor:
    """Returns, for each pixel, the share of the critic's gradient that reaches the generator.

    It is relative to the image's likeliest patch, since the probe is less sure of close-ups.
    """
    chances = logits.detach().sigmoid()
    relative = chances / chances.amax(dim=(2, 3), keepdim=True).clamp(min=LEAST_PEAK)
    share = ((relative - CLOSED_BELOW) / (OPEN_ABOVE - CLOSED_BELOW)).clamp(0, 1)
    return F.interpolate(1 - force * (1 - share), scale_factor=LENGTH_PATCH, mode="bilinear")


def schedule(step: int, lambda_path: float) -> dict[str, float]:
    """Returns the probe's learning rate, and the force of its map."""
    steps_left = max(LEARNING_STEPS - step, 0)
    return {
        "rate/change_map": RATE * min(2 * steps_left / LEARNING_STEPS, 1),
        "force": max(1 - steps_left / CLOSING_STEPS, 0) * min(lambda_path / FULL_FORCE_PATH, 1),
    }
