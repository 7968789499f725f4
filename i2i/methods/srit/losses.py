"""SRIT's losses. `real`, `ref` and `fake` are the critic's logits for x, r and G(x, s)."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from i2i.methods.base import Tensors
from i2i.methods.srit.networks import Linearised, Recording, Trunk

GREATEST_EXPONENT = 20
LEAST_PROBABILITY = 1e-10
LEAST_DIVISOR = 1e-6
MS_GUARD = 1e-5


def logistic(real: Tensor, fake: Tensor) -> Tensors:
    """Returns the usual logistic loss of a critic."""
    return {"real": softplus(-real).mean(), "fake": softplus(fake).mean()}


def paper_stgd(ref: Tensor, fake: Tensor) -> Tensors:
    """Returns the style-guided loss of the critic as the paper has it (Eq. 1), whose two terms are
    equal.
    """
    term = softplus(fake - ref).mean()
    return {"real": term, "fake": term}


def authors_stgd(real: Tensor, ref: Tensor, fake: Tensor, k: Tensor) -> Tensors:
    """Returns the style-guided loss of the critic as the authors' program has it."""
    return {
        "real": (softplus(k * fake - ref) + softplus(k * fake - real)).mean() / 2,
        "fake": (softplus(fake - k * ref) + softplus(fake - k * real)).mean() / 2,
    }


def logits_and_r1(critic: Trunk, images: Tensor, domains: Tensor) -> tuple[Tensor, Tensor]:
    """Returns C(x) and R1 = ½‖∇ₓC‖², with no double backward.

    The critic is piecewise linear, so R1's weight gradient is that of g·∇ₓC with g = ∇ₓC held
    fixed, and g·∇ₓC is one forward pass of g through the linearised critic.
    """

    def judge(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        recording = Recording()
        return critic(x, domains, recording), recording.positive

    logits, pull_back, positive = torch.func.vjp(judge, images, has_aux=True)  # type: ignore[misc]
    with torch.no_grad():
        (g,) = pull_back(torch.ones_like(logits))
    carrier = critic(g, domains, Linearised(positive)).mean()
    value = g.square().sum() / (2 * len(images))
    return logits, value + (carrier - carrier.detach())


def adversarial(fake: Tensor, boosting: Tensor, epsilon: Tensor) -> Tensor:
    """Returns the generator's adversarial loss (Eq. 6).

    `boosting` is 0 or 1, and at 0 every weight is 1.
    """
    weight = (boosting * (fake.detach() + epsilon).clamp(max=GREATEST_EXPONENT)).exp()
    return (weight * softplus(-fake)).mean()


def mode_seeking(of_batch: Tensor, of_part: Tensor) -> Tensor:
    """Returns the gap between two styles over the gap between their pictures.

    Each argument holds both.

    It has the whole batch's value, and this part's share of the gradient.
    """
    style_gap, picture_gap = of_batch + (of_part - of_part.detach())
    return style_gap / (picture_gap + MS_GUARD)


def npmi(a: Tensor, b: Tensor, softmax: bool) -> Tensor:
    """Returns the normalised pointwise mutual information between two codes' components (Eq. 2)."""
    if softmax:
        a, b = a.softmax(dim=1), b.softmax(dim=1)
    joint = a[:, :, None] * b[:, None, :]
    joint = (joint + joint.transpose(1, 2)) / 2
    joint = joint / _away_from_zero(joint.sum(dim=(1, 2), keepdim=True))
    rows = joint.sum(dim=2, keepdim=True).clamp(min=LEAST_PROBABILITY)
    columns = joint.sum(dim=1, keepdim=True).clamp(min=LEAST_PROBABILITY)
    log_joint = joint.clamp(min=LEAST_PROBABILITY).log()
    return ((log_joint - rows.log() - columns.log()) / _away_from_zero(-log_joint)).mean()


def _away_from_zero(x: Tensor) -> Tensor:
    return torch.where(x < 0, x.clamp(max=-LEAST_DIVISOR), x.clamp(min=LEAST_DIVISOR))
