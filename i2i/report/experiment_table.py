"""An experiment's result: each variant's mean ± deviation over its seeds, beside the paper's."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from i2i.config import ExperimentSettings
from i2i.metrics.display import HEADINGS, HIGHER_IS_BETTER, LOWER_IS_BETTER, number
from i2i.metrics.scores import UNTRANSLATED, Measurement
from i2i.report.spreadsheet import as_csv
from i2i.terminal.text import markdown_literal

LATEX_SIGNS = {"±": r"$\pm$", "×": r"$\times$", "γ": r"$\gamma$", "\\": r"\textbackslash{}"}
LATEX_SIGNS |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX_SIGNS |= {sign: "\\" + sign for sign in "&%$#_{}"}


class TableCell(NamedTuple):
    """One variant's value of one score, over its seeds."""

    variant: str
    score: str
    mean: float | None
    deviation: float | None
    seeds: int
    paper: float | None


def score_of(test: Measurement, name: str) -> float | None:
    """Returns a test's score by its name in a table.

    `latent.fid` is that mode's, and plain `fid` is the mean over the model's modes.
    """
    mode, _, field = name.rpartition(".")
    modes = [mode] if mode else [each for each in test.modes if each != UNTRANSLATED]
    values = [getattr(test.modes.get(each), field, None) for each in modes]
    return None if None in values else statistics.fmean(values)  # type: ignore[arg-type]


@dataclass(frozen=True)
class ExperimentTable:
    """An experiment's test scores, as a table."""

    experiment: ExperimentSettings
    tests: Mapping[str, Sequence[Measurement]]
    """For each variant, one for each seed that has ended well."""
    method: str
    """How the figures came about, in a sentence or two."""

    def cells(self) -> list[TableCell]:
        """Returns a cell for each variant and score."""
        cells = []
        for variant, tests in self.tests.items():
            for score in self.experiment.columns():
                values = [v for test in tests if (v := score_of(test, score)) is not None]
                mean = statistics.fmean(values) if values else None
                deviation = statistics.stdev(values) if len(values) > 1 else None
                paper = self.experiment.published.get(variant, {}).get(score)
                cells.append(TableCell(variant, score, mean, deviation, len(values), paper))
        return cells

    def caveat(self) -> str:
        """Returns a warning if the scores are not comparable with others."""
        return next((test.protocol.caveat for own in self.tests.values() for test in own), "")

    def notes(self) -> str:
        """Returns the sentences under the table."""
        scores = dict.fromkeys(score.rpartition(".")[2] for score in self.experiment.columns())
        ways = [
            f"{way} is better for {', '.join(names)}."
            for way, group in (("Lower", LOWER_IS_BETTER), ("Higher", HIGHER_IS_BETTER))
            if (names := [HEADINGS[score] for score in scores if score in group])
        ]
        return " ".join(filter(None, [self.caveat(), self.method, *ways, self.experiment.note]))

    def grid(self) -> list[list[str]]:
        """Returns the headings, and then a row for each variant."""
        in_paper = {score for figures in self.experiment.published.values() for score in figures}
        headings = ["variant", "seeds"]
        for score in self.experiment.columns():
            mode, _, field = score.rpartition(".")
            headings.append(f"{mode} {HEADINGS[field]}".strip())
            if score in in_paper:
                headings.append("paper")
        rows = {variant: [variant, str(len(tests))] for variant, tests in self.tests.items()}
        for cell in self.cells():
            field = cell.score.rpartition(".")[2]
            spread = "" if cell.deviation is None else f" ± {number(field, cell.deviation)}"
            rows[cell.variant].append(number(field, cell.mean) + spread)
            if cell.score in in_paper:
                rows[cell.variant].append("-" if cell.paper is None else f"{cell.paper:g}")
        return [headings, *rows.values()]

    def files(self) -> dict[str, bytes]:
        """Returns the table as Markdown, LaTeX and CSV files, by name."""
        rows = [cell._asdict() | {"comparable": not self.caveat()} for cell in self.cells()]
        texts = {"table.md": self._markdown(), "table.tex": self._latex()}
        return {name: text.encode() for name, text in texts.items()} | {"table.csv": as_csv(rows)}

    def _markdown(self) -> str:
        headings, *rows = ([markdown_literal(cell) for cell in row] for row in self.grid())
        lines = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]
        return "\n".join([*lines, "", markdown_literal(self.notes()), ""])

    def _latex(self) -> str:
        headings, *rows = (" & ".join(map(_latex_literal, row)) + r" \\" for row in self.grid())
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\begin{{tabular}}{{l{'r' * (len(self.grid()[0]) - 1)}}}",
            *(r"\hline", headings, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            rf"\caption{{{_latex_literal(self.notes())}}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _latex_literal(text: str) -> str:
    return re.sub(r"\s+", " ", text).translate(str.maketrans(LATEX_SIGNS))
