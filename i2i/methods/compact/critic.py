"""The compact critic: a small head on each of the backbone's maps, and one on the pixels."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from i2i.methods.base import Tensors
from i2i.methods.compact.generator import Encoded
from i2i.methods.compact.layers import ACTIVATION_GAIN, SLOPE, conv
from i2i.nn.backbone import STAGE_CHANNELS
from i2i.nn.norm import upcast

# How much the generator heeds each head, from the pixels to the deepest map. The deep heads judge
# what a thing is. The shallow ones also judge backgrounds, which a translation should leave alone.
HEAD_WEIGHTS = (0.25, 0.25, 0.5, 0.5, 0.5)


class CompactCritic(nn.Module):
    """Gives a map of logits for each head. It has a channel for each domain."""

    def __init__(self, width: int, domains: int = 1) -> None:
        super().__init__()
        widths = itertools.pairwise([max(width // 2, 1), width, width, width])
        on_pixels = [
            conv(3, max(width // 2, 1), 4, stride=2, gain=2),
            *(conv(narrow, wide, 4, stride=2, gain=ACTIVATION_GAIN) for narrow, wide in widths),
            conv(width, domains, 3),
        ]
        on_maps = []
        for stage, channels in enumerate(STAGE_CHANNELS):
            # The two large maps are halved. The two small ones can afford wider heads.
            hidden = width if stage < 2 else 2 * width
            first = conv(channels, hidden, 4, stride=2) if stage < 2 else conv(channels, hidden, 1)
            second = conv(hidden, hidden, 3, gain=ACTIVATION_GAIN)
            on_maps.append([first, second, conv(hidden, domains, 1)])
        self.heads = nn.ModuleList(map(_with_activations, [on_pixels, *on_maps]))

    def forward(self, seen: Encoded) -> list[Tensor]:
        inputs = [seen.images.expand(-1, 3, -1, -1), *seen[1:]]
        return [upcast(head(x)) for head, x in zip(self.heads, inputs, strict=True)]

    def last_layers(self) -> list[str]:
        """Returns the names of the layers that have an output for each domain."""
        return [f"heads.{number}.{len(head) - 1}" for number, head in enumerate(self.heads)]  # type: ignore[arg-type]


def critic_terms(logits: Sequence[Tensor], loss: Callable[[Tensor], Tensors]) -> Tensors:
    """Returns the mean over the heads of each of the critic's terms."""
    by_head = [loss(each) for each in logits]
    return {name: torch.stack([terms[name] for terms in by_head]).mean() for name in by_head[0]}


def generator_term(logits: Sequence[Tensor], loss: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns the weighted sum over the heads of the generator's adversarial loss."""
    weighted = [weight * loss(each) for weight, each in zip(HEAD_WEIGHTS, logits, strict=True)]
    return torch.stack(weighted).sum()


def joined(*batches: Encoded) -> Encoded:
    """Joins several batches without their gradients, for the critic's own update."""
    return Encoded(*(torch.cat(maps).detach() for maps in zip(*batches, strict=True)))


def _with_activations(convs: Sequence[nn.Module]) -> nn.Sequential:
    return nn.Sequential(*itertools.chain(*((each, nn.LeakyReLU(SLOPE)) for each in convs)))[:-1]
