"""The ways in which a GAN goes wrong while its losses look as usual."""

from collections.abc import Mapping
from typing import NamedTuple

from i2i.methods.settings import MethodSettings
from i2i.metrics.scores import Scores

LEAST_INPUT_RESPONSE = 0.1
LEAST_STYLE_RESPONSE = 0.5  # Grey levels.
INVERTED = -0.3
COLOUR_CAST = 3  # CIELAB units, beyond the distance of the inputs.
WON_SHARE = 0.04  # Of the loss of a critic that cannot tell real from generated.


class Symptom(NamedTuple):
    """One thing that is going wrong, with the figures that show it."""

    problem: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.problem}: {self.evidence}"


def symptoms(scores: Scores, losses: Mapping[str, float], method: MethodSettings) -> list[Symptom]:
    """Returns what is going wrong, from a validation and the mean losses just before it."""
    found = {}
    if scores.input_response is not None and scores.input_response < LEAST_INPUT_RESPONSE:
        found["ignores its input"] = (
            f"outputs differ by {scores.input_response:.0%} of what inputs do"
        )
    if scores.style_response is not None and scores.style_response < LEAST_STYLE_RESPONSE:
        found["ignores the style"] = f"two styles differ by {scores.style_response:.2f} grey levels"
    if scores.brightness is not None and scores.brightness < INVERTED:
        found["inverts brightness"] = (
            f"the correlation is {scores.brightness:.2f}, which is right only if the domains are "
            "opposites"
        )
    colour, of_inputs = scores.colour, scores.input_colour
    if colour is not None and of_inputs is not None and colour > of_inputs + COLOUR_CAST:
        found["has a colour cast"] = (
            f"its colours are {colour:.1f} from the target's, and its inputs' are {of_inputs:.1f}"
        )
    if method.critic_terms and all(term in losses for term in method.critic_terms):
        loss = sum(losses[term] for term in method.critic_terms)
        if loss < WON_SHARE * method.even_critic_loss:
            found["has a critic that has won"] = (
                f"its loss is {loss:.3f}, and {method.even_critic_loss:.2f} would be an even match"
            )
    return [Symptom(*each) for each in found.items()]
