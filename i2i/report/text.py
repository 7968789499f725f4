"""Lines and tables for people. They go to standard error, which leaves standard output to JSON."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from i2i.metrics.scores import Measurement, Scores

NOT_BETTER = "This model's outputs are no more realistic than its untranslated inputs."
SCORE_HEADINGS = ("FID", "KID × 1000", "structure", "diversity")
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
    rows = [(mode, *score_cells(scores)) for mode, scores in measurement.modes.items()]
    show_table(("mode", *SCORE_HEADINGS), rows)
    if not measurement.beats_untranslated:
        say(NOT_BETTER)


def show_rejected(rejected: Sequence[Any]) -> None:
    if rejected:
        say(f"Left out {len(rejected)} file(s):")
    for file in rejected[:MOST_NAMED]:
        say(f"  {file.path}: {file.reason}")
    if len(rejected) > MOST_NAMED:
        say(f"  and {len(rejected) - MOST_NAMED} more, which --json lists")


def score_cells(scores: Scores | None) -> list[str]:
    if scores is None:
        return ["-"] * len(SCORE_HEADINGS)
    return [
        f"{scores.fid:.1f}",
        f"{1000 * scores.kid:.1f} ± {1000 * scores.kid_error:.1f}",
        *(
            "-" if value is None else f"{value:.4f}"
            for value in (scores.structure, scores.diversity)
        ),
    ]


def searched_values(values: Mapping[str, object]) -> str:
    pairs = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())
    return " ".join(pairs) or "no searched setting"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
