"""The papers' plots, as PNG files."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from i2i.metrics.scores import Scores

BOUNDARY_SAMPLES = 100


def path_against_accuracy(lengths: np.ndarray, accuracies: np.ndarray, scores: Scores) -> bytes:
    """Plots each source's path length against its pixel accuracy."""
    axes = _axes("path length", "pixel accuracy, %")
    axes.scatter(lengths, accuracies, s=10, alpha=0.6)
    if scores.path_correlation is not None:
        ends = np.array([lengths.min(), lengths.max()])
        axes.plot(ends, np.polyval(np.polyfit(lengths, accuracies, 1), ends), color="C3")
        axes.set_title(f"r = {scores.path_correlation:.2f}, p = {scores.path_correlation_p:.2g}")
    return _png(axes)


def discrimination(points: Mapping[str, Mapping[str, float]]) -> bytes:
    """Plots the critic's mean output for real and generated images, with ellipses of 1 σ."""
    axes = _axes("D(real)", "D(generated)")
    axes.plot([0, 1], [0, 1], "--", color="grey", label="equilibrium")
    for number, (name, d) in enumerate(points.items()):
        centre, colour = (d["d_real"], d["d_fake"]), f"C{number}"
        sides = 2 * d["d_real_deviation"], 2 * d["d_fake_deviation"]
        axes.add_patch(Ellipse(centre, *sides, color=colour, alpha=0.2))
        axes.plot(*centre, "o", color=colour, label=f"{literal(name)}: γ = {d['gamma']:.2f}")
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.legend(loc="upper left")
    return _png(axes)


def boundaries(logits: Mapping[str, np.ndarray]) -> bytes:
    """Plots the critic's logit for each real image, which is the boundary for its style."""
    axes, first = _axes("held-out image", "C(real)"), 0
    for name, own in logits.items():
        shown = own[:BOUNDARY_SAMPLES]
        axes.plot(first + np.arange(len(shown)), shown, ".-", linewidth=0.5, label=literal(name))
        first += len(shown)
    axes.axhline(0, linestyle="--", color="grey", label="a static boundary")
    axes.legend()
    return _png(axes)


def literal(name: str) -> str:
    """Escapes a name for Matplotlib, which reads formulas between dollars and hides a label that
    begins with _.
    """
    return " " + name.replace("$", r"\$")


def _axes(across: str, up: str) -> Axes:
    return Figure((6, 4.5), dpi=150, layout="constrained").add_subplot(xlabel=across, ylabel=up)


def _png(axes: Axes) -> bytes:
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()
