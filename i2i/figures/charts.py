"""The report's charts, as SVG. The objective is usually a KID, and lower is better."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from i2i.figures.plots import literal
from i2i.metrics.display import HEADINGS, objective_heading, shown_scale
from i2i.metrics.scores import Scores

COLOURS = MOST_LABELS = 10


@dataclass(frozen=True)
class ChartPoint:
    """A trial at its best step."""

    name: str
    values: Mapping[str, Any]
    scores: Scores
    curve: Mapping[int, Scores]
    wins: bool
    number: int = 0
    """Its place among the method's trials, which gives it the same colour in every chart."""
    state: str = "complete"

    @property
    def label(self) -> str:
        """The trial's name in a legend, with its state unless it is complete."""
        return self.name if self.state == "complete" else f"{self.name} ({self.state})"

    @property
    def colour(self) -> str:
        """The trial's colour in every chart."""
        return f"C{self.number % COLOURS}"

    @property
    def objective(self) -> tuple[float, float]:
        """Its objective and the standard error, at the scale that people are shown."""
        scale = shown_scale(self.scores.objective_name)
        return scale * self.scores.objective, scale * self.scores.objective_error

    @property
    def style(self) -> dict[str, Any]:
        """The winner is a star, and a trial that has not run to its end is hollow."""
        shape = {"marker": "*", "markersize": 13} if self.wins else {"marker": "o"}
        filling = self.colour if self.state == "complete" else "white"
        return shape | {"color": self.colour, "markerfacecolor": filling}


def pareto_front(points: Sequence[ChartPoint], kept: str) -> list[ChartPoint]:
    """Returns the trials that no other beats in both the objective and `kept`, best objective
    first.
    """
    front: list[ChartPoint] = []
    for point in sorted(points, key=lambda p: (p.scores.objective, _loss(p, kept))):
        if not front or _loss(point, kept) < _loss(front[-1], kept):
            front.append(point)
    return front


def against_setting(
    points: Sequence[ChartPoint], name: str, label: str, default_value: object
) -> bytes:
    """Draws each trial's objective against its value of one setting."""
    values = [point.values[name] for point in points]
    numbers = all(isinstance(v, int | float) and not isinstance(v, bool) for v in values)
    axes = _axes(label, objective_heading(points[0].scores))

    def place(value: Any) -> Any:
        return value if numbers else literal(str(value))

    for point, value in zip(points, values, strict=True):
        kid, error = point.objective
        axes.errorbar([place(value)], [kid], [error], capsize=3, **point.style)
    if default_value is not None:
        axes.axvline(place(default_value), linestyle="--", color="grey", label="the paper's")
        axes.legend()
    if numbers and min(values) > 0 and max(values) > 4 * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        # Ticks at 1, 2 and 5 keep their labels apart for up to two factors of ten.
        steps = (1, 2, 5) if max(values) <= 100 * min(values) else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
        axes.xaxis.set_minor_formatter(NullFormatter())
    return _svg(axes)


def trade_off(points: Sequence[ChartPoint], kept: str) -> bytes:
    """Draws each trial's objective against the score `kept`, with the Pareto front."""
    better = "lower" if kept == "structure" else "higher"
    axes = _axes(f"{kept} ({better} is better)", objective_heading(points[0].scores))

    def place(point: ChartPoint) -> tuple[float, float]:
        return getattr(point.scores, kept), point.objective[0]

    front = pareto_front(points, kept)
    axes.plot(*zip(*map(place, front), strict=True), color="0.3", label="Pareto front")
    for point in points:
        label = point.label if point in front[:MOST_LABELS] else None
        axes.plot(*place(point), linestyle="", label=label, **point.style)
    axes.margins(0.15)
    axes.legend(fontsize="small")
    return _svg(axes)


def learning_curves(points: Sequence[ChartPoint], score: str) -> bytes:
    """Draws one score of each trial at each of its validations."""
    axes, factor = _axes("step", HEADINGS[score]), shown_scale(score)
    for number, point in enumerate(points):
        curve = [factor * getattr(scores, score) for scores in point.curve.values()]
        named: dict[str, Any] = {"label": point.label, "color": point.colour}
        style = named if number < MOST_LABELS else {"color": "0.8", "zorder": 0}
        line = ".-" if point.state == "complete" else ".--"
        axes.plot(list(point.curve), curve, line, linewidth=2.5 if point.wins else 1, **style)
    axes.legend(fontsize="small", ncols=2 if len(points) > MOST_LABELS // 2 else 1)
    return _svg(axes)


def _loss(point: ChartPoint, kept: str) -> float:
    return getattr(point.scores, kept) * (1 if kept == "structure" else -1)


def _axes(across: str, up: str) -> Axes:
    axes = Figure((4.4, 3.2), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)
    return axes


def _svg(axes: Axes) -> bytes:
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(file := io.BytesIO(), format="svg")
    return file.getvalue()
