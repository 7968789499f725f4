"""Scores as they are stored, and the rule that picks a winner from them."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from pydantic import BaseModel

Candidate = TypeVar("Candidate")
UNTRANSLATED = "untranslated"
MODES = ("translated", "latent", "reference", UNTRANSLATED)


class Scores(BaseModel):
    """docs/quality.md says what each is, and when it is measured."""

    fid: float
    kid: float
    kid_error: float
    dino_kid: float | None = None
    dino_kid_error: float | None = None
    colour: float | None = None
    input_colour: float | None = None
    structure: float | None = None
    diversity: float | None = None
    brightness: float | None = None
    input_response: float | None = None
    style_response: float | None = None
    outputs_per_source: int = 1
    inception_score: float | None = None
    precision: float | None = None
    recall: float | None = None
    lpips: float | None = None
    psnr: float | None = None
    ssim: float | None = None
    map: float | None = None
    pixel_accuracy: float | None = None
    class_accuracy: float | None = None
    path_length: float | None = None
    path_correlation: float | None = None
    path_correlation_p: float | None = None
    interpolation_fid: float | None = None
    d_real: float | None = None
    d_real_deviation: float | None = None
    d_fake: float | None = None
    d_fake_deviation: float | None = None
    gamma: float | None = None

    @property
    def realism_name(self) -> str:
        """The score that winners are chosen by: DINOv2's KID if it was measured, or else KID."""
        return "kid" if self.dino_kid is None else "dino_kid"

    @property
    def realism(self) -> float:
        """The value of that score. Lower is more realistic."""
        return getattr(self, self.realism_name)

    @property
    def realism_error(self) -> float:
        return getattr(self, f"{self.realism_name}_error")


class NetworkUsed(BaseModel):
    network: str | None
    weights_sha256: str
    comparable: bool
    """False for a user's file that is not the published one."""


class Protocol(BaseModel):
    name: str
    networks: dict[str, NetworkUsed]
    resize: str
    real_split: str
    real_images: dict[str, int]
    source_split: str
    source_images: dict[str, int]
    patch_grid: int | None = None
    precision: str | None = None
    """Of the translator's convolutions."""

    @property
    def caveat(self) -> str:
        own = [name for name, used in self.networks.items() if not used.comparable]
        return (
            f"The weights given for {' and '.join(own)} are not the published ones, so these "
            "scores are not comparable with others."
        ) * bool(own)


class Direction(BaseModel):
    source: str
    target: str
    modes: dict[str, Scores]


class Measurement(BaseModel):
    protocol: Protocol
    modes: dict[str, Scores]
    """Means over the directions: `translated`, or `latent` and `reference`.

    A test also has `untranslated`.
    """
    directions: list[Direction] = []
    """A test's scores for each ordered pair of domains."""

    @property
    def main(self) -> Scores:
        return next(iter(self.modes.values()))

    @property
    def beats_untranslated(self) -> bool:
        return self.main.realism < self.modes[UNTRANSLATED].realism


def tied(candidates: Mapping[Candidate, Scores]) -> list[Candidate]:
    """The candidates within one standard error of the most realistic."""
    best = min(candidates.values(), key=lambda scores: scores.realism)
    limit = best.realism + best.realism_error
    return [key for key, scores in candidates.items() if scores.realism <= limit]


def choose(
    candidates: Mapping[Candidate, Scores], tie_break: Literal["structure", "diversity"]
) -> Candidate:
    """Picks the winner: the most realistic, with ties going to `tie_break`.

    Realism alone favours models that ignore their input.
    """
    sign = 1 if tie_break == "structure" else -1

    def rank(key: Candidate) -> tuple[float, float]:
        return sign * getattr(candidates[key], tie_break), candidates[key].realism

    return min(tied(candidates), key=rank)
