"""Lines and tables for people. They go to standard error, which leaves standard output to JSON."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from i2i.metrics.scores import UNTRANSLATED, Measurement, Scores

NOT_BETTER = "This model's outputs are no more realistic than its untranslated inputs."
HEADINGS = {
    "fid": "FID",
    "kid": "KID × 1000",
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
FORMATS = {"structure": ".4f", "diversity": ".4f", "inception_score": ".2f"}
FORMATS |= dict.fromkeys(("fid", "kid", "dino_kid", "colour", "interpolation_fid", "psnr"), ".1f")
FORMATS |= dict.fromkeys(("map", "pixel_accuracy", "class_accuracy"), ".1f")
FORMATS |= {"path_correlation_p": ".1g"}
MAIN_SCORES = ("fid", "kid", "dino_kid", "colour", "structure", "diversity")
LOWER_IS_BETTER = {"fid", "kid", "dino_kid", "colour", "structure", "interpolation_fid"}
HIGHER_IS_BETTER = {"diversity", "brightness", "inception_score", "precision", "recall", "lpips"}
HIGHER_IS_BETTER |= {"psnr", "ssim", "map", "pixel_accuracy", "class_accuracy"}
MOST_NAMED = 20

# Markup is off because much of this text comes from the user's file names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(text: str = "") -> None:
    console.print(text, soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(str, row))
    # Drawn at its own width, because a cut number is worse than a wrapped line.
    wide = Console(markup=False, emoji=False, width=1000, color_system=None)
    with wide.capture() as drawn:
        wide.print(table)
    say("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def show_measurement(measurement: Measurement) -> None:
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
    return [*[NOT_BETTER] * (not test.beats_untranslated), *filter(None, [test.protocol.caveat])]


def heading(score: str) -> str:
    """A score's name in a table, with an arrow that points the better way."""
    arrow = " ↓" if score in LOWER_IS_BETTER else " ↑" if score in HIGHER_IS_BETTER else ""
    return HEADINGS[score] + arrow


def score_headings() -> list[str]:
    """The headings of `score_cells`."""
    return [heading(score) for score in MAIN_SCORES]


def score_grid(columns: Mapping[str, Scores]) -> list[list[str]]:
    """The headings, and then a row for each score that was measured."""
    rows = [["score", *columns]]
    for name in HEADINGS:
        if any(getattr(scores, name) is not None for scores in columns.values()):
            rows.append([heading(name), *(_cell(scores, name) for scores in columns.values())])
    return rows


def show_rejected(rejected: Sequence[Any]) -> None:
    if rejected:
        say(f"Left out {len(rejected)} file(s):")
    for file in rejected[:MOST_NAMED]:
        say(f"  {file.path}: {file.reason}")
    if len(rejected) > MOST_NAMED:
        say(f"  and {len(rejected) - MOST_NAMED} more, which --json lists")


def score_cells(scores: Scores | None) -> list[str]:
    if scores is None:
        return ["-"] * len(MAIN_SCORES)
    return [_cell(scores, name) for name in MAIN_SCORES]


def realism_phrase(scores: Scores) -> str:
    """The score that winners are chosen by, as in "DINO KID is 12.3 ± 0.4"."""
    return f"{HEADINGS[scores.realism_name]} is {_cell(scores, scores.realism_name)}"


def _cell(scores: Scores, name: str) -> str:
    value, error = number(name, getattr(scores, name)), getattr(scores, f"{name}_error", None)
    return value if error is None else f"{value} ± {number(name, error)}"


def shown_scale(score: str) -> int:
    """The factor by which a score is multiplied for people to read."""
    return 1000 if score == "kid" else 1


def number(score: str, value: float | None) -> str:
    if value is None:
        return "-"
    return format(shown_scale(score) * value, FORMATS.get(score, ".3f"))


def markdown_literal(text: str) -> str:
    """Names come from the user's files, and must not be read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>&|#!~$])", r"\\\1", " ".join(text.split()))


def without_paths(text: str) -> str:
    """The text with each absolute local path cut to its last name, for files that are handed on."""
    return re.sub(r"""(?<![\w:/.])(/[^\s/'":]+)+/""", "", text)


def searched_values(values: Mapping[str, object]) -> str:
    pairs = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())
    return " ".join(pairs) or "no searched setting"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
