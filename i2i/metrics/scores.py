"""Scores as they are stored, and the rule that picks a winner from them."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from pydantic import BaseModel

from i2i.metrics.weights import DINO, INCEPTION

Candidate = TypeVar("Candidate")
UNTRANSLATED = "untranslated"


class Scores(BaseModel):
    """Means over the ordered pairs of domains."""

    fid: float
    kid: float
    kid_error: float
    structure: float | None = None
    diversity: float | None = None
    outputs_per_source: int = 1


class Protocol(BaseModel):
    name: str = "stargan"
    network: str = INCEPTION.repository
    weights_sha256: str = INCEPTION.sha256
    resize: str
    real_split: str
    real_images: dict[str, int]
    source_split: str
    source_images: dict[str, int]
    patch_network: str | None = DINO.repository
    patch_weights_sha256: str | None = DINO.sha256
    patch_grid: int | None = None
    precision: str | None = None
    """Of the translator's convolutions."""


class Measurement(BaseModel):
    protocol: Protocol
    modes: dict[str, Scores]
    """`translated`, or `latent` and `reference`; a test also has `untranslated`."""

    @property
    def main(self) -> Scores:
        return next(iter(self.modes.values()))

    @property
    def beats_untranslated(self) -> bool:
        return self.main.kid < self.modes[UNTRANSLATED].kid


def resize_rule(size: int) -> str:
    return f"bilinear to {size}, then to 299"


def choose(
    candidates: Mapping[Candidate, Scores], tie_break: Literal["structure", "diversity"]
) -> Candidate:
    """Those within one standard error of the best KID are tied. Realism alone picks inventions."""
    best = min(candidates.values(), key=lambda scores: scores.kid)
    tied = [key for key, scores in candidates.items() if scores.kid <= best.kid + best.kid_error]
    sign = 1 if tie_break == "structure" else -1
    return min(tied, key=lambda k: (sign * getattr(candidates[k], tie_break), candidates[k].kid))
