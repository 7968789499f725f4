"""Scores as they are stored, and the rule that picks a winner from them."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

UNTRANSLATED = "untranslated"
MODES = ("translated", "latent", "reference", UNTRANSLATED)


class Scores(BaseModel):
    """The scores of one set of outputs. docs/quality.md says what each is."""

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
    custom: float | None = None
    """The score that `evaluation.objective` names."""
    custom_error: float | None = None
    custom_name: str | None = None

    @property
    def realism_name(self) -> str:
        """The score of realism: DINOv2's KID if it was measured, or else KID."""
        return "kid" if self.dino_kid is None else "dino_kid"

    @property
    def realism(self) -> float:
        """The value of that score. Lower is more realistic."""
        return getattr(self, self.realism_name)

    @property
    def objective_name(self) -> str:
        """The score that winners are chosen by: another package's if it was asked for."""
        return self.realism_name if self.custom is None else "custom"

    @property
    def objective(self) -> float:
        """The value of that score. Lower is better."""
        return getattr(self, self.objective_name)

    @property
    def objective_error(self) -> float:
        """The standard error of that score."""
        return getattr(self, f"{self.objective_name}_error")

    def numbers(self) -> dict[str, float]:
        """Returns the scores that were measured, by name."""
        return self.model_dump(exclude_none=True, exclude={"custom_name"})


class NetworkUsed(BaseModel):
    """A scoring network, as a protocol names it."""

    network: str | None
    weights_sha256: str
    comparable: bool
    """False for a user's file that is not the published one."""


class ScoreProtocol(BaseModel):
    """How scores were measured. Scores compare only if their protocols are equal."""

    name: str
    networks: dict[str, NetworkUsed]
    resize: str
    real_split: str
    real_images: dict[str, int]
    source_split: str
    source_images: dict[str, int]
    patch_grid: int | None = None
    precision: str | None = None
    """The precision of the translator's convolutions."""

    @property
    def caveat(self) -> str:
        """A warning that the scores are not comparable with others, or an empty string."""
        if not (own := [name for name, used in self.networks.items() if not used.comparable]):
            return ""
        return (
            f"The weights given for {' and '.join(own)} are not the published ones, so these "
            "scores are not comparable with others."
        )


class Direction(BaseModel):
    """The scores from one domain to another, for each mode of style."""

    source: str
    target: str
    modes: dict[str, Scores]


class Measurement(BaseModel):
    """The result of a validation or a test."""

    protocol: ScoreProtocol
    modes: dict[str, Scores]
    """Means over the directions: `translated`, or `latent` and `reference`.

    A test also has `untranslated`.
    """
    directions: list[Direction] = []
    """A test's scores for each ordered pair of domains."""

    @property
    def main(self) -> Scores:
        """The scores of the first mode, by which models are compared."""
        return next(iter(self.modes.values()))

    @property
    def beats_untranslated(self) -> bool:
        """Whether a test's outputs are more realistic than its inputs."""
        return self.main.realism < self.modes[UNTRANSLATED].realism


def tied[Candidate](candidates: Mapping[Candidate, Scores]) -> list[Candidate]:
    """Returns the candidates within one standard error of the best objective."""
    best = min(candidates.values(), key=lambda scores: scores.objective)
    limit = best.objective + best.objective_error
    return [key for key, scores in candidates.items() if scores.objective <= limit]


def choose[Candidate](
    candidates: Mapping[Candidate, Scores], tie_break: Literal["structure", "diversity"]
) -> Candidate:
    """Picks the winner: the best objective, with ties going to `tie_break`.

    Realism alone favours models that ignore their input.
    """
    sign = 1 if tie_break == "structure" else -1

    def rank(key: Candidate) -> tuple[float, float]:
        return sign * getattr(candidates[key], tie_break), candidates[key].objective

    return min(tied(candidates), key=rank)
