"""Scores as text for people: their names, their digits and their tables."""

from collections.abc import Mapping

from i2i.metrics.scores import UNTRANSLATED, Measurement, Scores
from i2i.terminal.output import say, show_table

NOT_BETTER = "This model's outputs are no more realistic than its untranslated inputs."
SCORE_NAMES = {
    "custom": "objective",
    "fid": "FID",
    "kid": "KID",
    "dino_kid": "DINO KID",
    "colour": "colour distance",
    "structure": "structure",
    "diversity": "diversity",
    "brightness": "brightness kept",
    "inception_score": "Inception Score",
    "precision": "precision",
    "recall": "recall",
    "lpips": "LPIPS",
    "psnr": "PSNR",
    "ssim": "SSIM",
    "map": "mAP",
    "pixel_accuracy": "pixel accuracy",
    "class_accuracy": "class accuracy",
    "path_length": "path length",
    "path_correlation": "length against accuracy",
    "path_correlation_p": "p of that",
    "interpolation_fid": "interpolation FID",
    "d_real": "D(real)",
    "d_fake": "D(generated)",
    "gamma": "γ",
}
HEADINGS = SCORE_NAMES | {"kid": "KID × 1000"}
FORMATS = {"structure": ".4f", "diversity": ".4f", "inception_score": ".2f"}
FORMATS |= dict.fromkeys(("fid", "kid", "dino_kid", "colour", "interpolation_fid", "psnr"), ".1f")
FORMATS |= dict.fromkeys(("map", "pixel_accuracy", "class_accuracy"), ".1f")
FORMATS |= {"path_correlation_p": ".1g", "custom": ".4g"}
MAIN_SCORES = ("fid", "kid", "dino_kid", "colour", "structure", "diversity")
LOWER_IS_BETTER = {"fid", "kid", "dino_kid", "colour", "structure", "interpolation_fid", "custom"}
HIGHER_IS_BETTER = {"diversity", "brightness", "inception_score", "precision", "recall", "lpips"}
HIGHER_IS_BETTER |= {"psnr", "ssim", "map", "pixel_accuracy", "class_accuracy"}


def show_measurement(measurement: Measurement) -> None:
    """Prints a test's scores and warnings."""
    headings, *rows = score_grid(measurement.modes)
    show_table(headings, rows)
    if len(measurement.directions) > 1:
        by_direction = [
            (f"{each.source} to {each.target}", mode, *score_cells(scores))
            for each in measurement.directions
            for mode, scores in each.modes.items()
            if mode != UNTRANSLATED
        ]
        show_table(("direction", "mode", *score_headings()), by_direction)
    for warning in warnings(measurement):
        say(warning)


def warnings(test: Measurement) -> list[str]:
    """Returns the sentences that must go with a test's scores."""
    not_better = "" if test.beats_untranslated else NOT_BETTER
    return [warning for warning in (not_better, test.protocol.caveat) if warning]


def heading(score: str) -> str:
    """Returns a score's name in a table, with an arrow that points the better way."""
    arrow = " ↓" if score in LOWER_IS_BETTER else " ↑" if score in HIGHER_IS_BETTER else ""
    return HEADINGS[score] + arrow


def score_headings() -> list[str]:
    """Returns the headings of `score_cells`."""
    return [heading(score) for score in MAIN_SCORES]


def score_grid(columns: Mapping[str, Scores]) -> list[list[str]]:
    """Returns the headings, and then a row for each score that was measured."""
    rows = [["score", *columns]]
    for name in HEADINGS:
        if any(getattr(scores, name) is not None for scores in columns.values()):
            rows.append([heading(name), *(score_cell(scores, name) for scores in columns.values())])
    return rows


def score_cells(scores: Scores | None) -> list[str]:
    """Returns the main scores as the cells of a table's row."""
    if scores is None:
        return ["-"] * len(MAIN_SCORES)
    return [score_cell(scores, name) for name in MAIN_SCORES]


def objective_heading(scores: Scores) -> str:
    """Returns the name of the score that winners are chosen by."""
    return scores.custom_name or HEADINGS[scores.objective_name]


def objective_phrase(scores: Scores) -> str:
    """Returns that score with its value, as in "DINO KID is 12.3 ± 0.4"."""
    return f"{objective_heading(scores)} is {score_cell(scores, scores.objective_name)}"


def score_cell(scores: Scores, name: str) -> str:
    """Returns one score as text, with its standard error if it has one."""
    value, error = number(name, getattr(scores, name)), getattr(scores, f"{name}_error", None)
    return value if error is None else f"{value} ± {number(name, error)}"


def shown_scale(score: str) -> int:
    """Returns the factor by which a score is multiplied for people to read."""
    return 1000 if score == "kid" else 1


def number(score: str, value: float | None) -> str:
    """Returns a value as text, with the scale and the digits of its score."""
    if value is None:
        return "-"
    return format(shown_scale(score) * value, FORMATS.get(score, ".3f"))
