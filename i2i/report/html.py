"""Gathers what report.html shows, and keeps it fresh while a sweep runs."""

import io
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from PIL import Image

from i2i.data.dataset.shards import Manifest
from i2i.errors import UserError
from i2i.figures import charts
from i2i.methods.registry import METHODS
from i2i.metrics.display import number, objective_phrase, score_grid, warnings
from i2i.metrics.scores import ScoreProtocol, tied
from i2i.report.data import summary_grid
from i2i.report.experiment_table import ExperimentTable
from i2i.report.page import render
from i2i.report.status import TRIALS_NOTE, remarks, trial_grid
from i2i.results.best import contenders
from i2i.results.overview import SweepOverview
from i2i.results.paths import CHANGED_MOST, SAMPLES, SOURCES, SweepFolder
from i2i.results.records import TrialRecord, most_changed
from i2i.storage.location import Location
from i2i.storage.parquet import read_rows
from i2i.terminal.output import MOST_NAMED
from i2i.terminal.text import duration, searched_values, without_paths

MOST_ROWS = 12
FIRST_REST_SECONDS = 30  # A sweep that ends sooner needs only its last report.
REST_FACTOR = 10  # After writing it, so that a long sweep's report takes a tenth of a core at most.
PICTURES = {
    "samples-reference.png": "In the style of a reference",
    CHANGED_MOST: "The test images that changed most",
    "theta-strips.png": "Along the path",
    "path-length.png": "Path length against accuracy",
    "reference-grid.png": "Sources by references",
    "traversals.png": "From one style to another",
    "discrimination.png": "The critic's view",
    "boundaries.png": "The critic's boundary for each style",
}


@contextmanager
def fresh_report(sweep: SweepFolder, manifest: Manifest) -> Iterator[Callable[[], None]]:
    """Gives a function that asks for a new report, which a thread then writes."""
    asked, finished = threading.Event(), threading.Event()

    def keep_fresh() -> None:
        finished.wait(FIRST_REST_SECONDS)
        while asked.wait() and not finished.is_set():
            asked.clear()
            started = time.monotonic()
            # A trial that ends removes files that were about to be read, and then asks again.
            with suppress(UserError, FileNotFoundError):
                write_report(sweep, manifest)
            finished.wait(REST_FACTOR * (time.monotonic() - started))

    (writer := threading.Thread(target=keep_fresh, daemon=True)).start()
    try:
        yield asked.set
    finally:
        finished.set()
        asked.set()
    writer.join()  # Not after Ctrl-C, which must not wait for a store that is down.


@contextmanager
def last_report(sweep: SweepFolder, manifest: Manifest) -> Iterator[None]:
    """Rewrites the report if the sweep stops early, so that it does not go on saying "Running"."""
    try:
        yield
    except BaseException:
        with suppress(UserError, FileNotFoundError):  # It does not wait for a store that is down.
            write_report(SweepFolder(sweep.location.patiently(False)), manifest)
        raise


def write_report(
    sweep: SweepFolder, manifest: Manifest, table: ExperimentTable | None = None
) -> None:
    """Writes report.html from what the sweep has stored."""
    overview = SweepOverview.read(sweep)
    records = overview.records
    view = {
        "name": sweep.location.name,
        "headline": overview.headline(with_time_left=False),
        "written": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        "methods": [_method(overview, best) for best in overview.best.values()],
        "experiment": table,
        "trials": trial_grid(overview),
        "remarks": [without_paths(f"{r.id} {remark}") for r in records for remark in remarks(r)],
        "trials_note": TRIALS_NOTE,
        "data": summary_grid(manifest),
        "facts": _facts(overview, manifest),
    }
    sweep.report.write(render(view))


def _method(overview: SweepOverview, best: TrialRecord) -> dict[str, Any]:
    sweep, name = overview.sweep, best.method
    own = contenders(overview.records, name)
    numbers = [r.id for r in overview.records if r.method == name].index
    points = [
        charts.ChartPoint(
            r.id, r.values, r.best_scores, _curve(r), r.id == best.id, numbers(r.id), r.state
        )
        for r in own
        if r.best_scores
    ]
    points.sort(key=lambda point: (not point.wins, point.scores.objective))
    test = overview.published[name].test if overview.is_published(best) else None
    model = overview.published_folders[name] if test else sweep.best_model(best)
    # The report is copied and moved with its models, so it does not say where the sweep is.
    pull, out = "i2i pull SWEEP", f"models/{sweep.location.name}"
    return {
        "name": name,
        "trial": best.id,
        "why": _why(best, points),
        "warnings": [
            *(warnings(test) if test else []),
            *(f"At its last validation it {w}." for w in best.warnings),
        ],
        "pull": f"{pull} --method {name} --out {out}"
        if test
        else f"{pull} --trial {best.id} --out {out}/{best.id}",
        "test": test and score_grid(test.modes),
        "charts": _charts(name, points),
        "front": {
            f"{p.name}: {searched_values(p.values)}; {objective_phrase(p.scores)}, and "
            f"structure is {number('structure', p.scores.structure)}": (
                f"{pull} --trial {p.name} --out {out}/{p.name}"
            )
            for p in charts.pareto_front(points, "structure")
        },
        "rows": _rows(sweep, [next(r for r in own if r.id == p.name) for p in points[:MOST_ROWS]]),
        "samples": (model / SAMPLES).read() if (model / SAMPLES).exists() else None,
        "pictures": [
            (title, (model / file).read(), _caption(model, file))
            for present in [model.children()]
            for file, title in PICTURES.items()
            if file in present
        ],
    }


def _curve(record: TrialRecord) -> dict[int, Any]:
    return {step: measurement.main for step, measurement in sorted(record.validations.items())}


def _why(best: TrialRecord, points: list[charts.ChartPoint]) -> str:
    what = f"With {searched_values(best.values)}, at step {best.best_step:,}."
    if best.stage == "experiment":
        return f"{what} An experiment picks no winner, and publishes its main variant's first seed."
    scores, tie_break = {p.name: p.scores for p in points}, METHODS[best.method].tie_break
    rivals = [name for name in tied(scores) if name != best.id]
    kid = f"Its validation {objective_phrase(scores[best.id])}"
    if len(points) == 1:
        return f"{what} {kid}. No other trial has been scored."
    if not rivals:
        return f"{what} {kid}, the lowest by more than a standard error."
    keeps = "keeps the most structure" if tie_break == "structure" else "is the most diverse"
    others = ", ".join(rivals[:MOST_NAMED]) + (" and more" if len(rivals) > MOST_NAMED else "")
    value = number(tie_break, getattr(scores[best.id], tie_break))
    return (
        f"{what} {kid}, tied within a standard error with {others}. Of these it {keeps} ({value})."
    )


def _charts(method: str, points: list[charts.ChartPoint]) -> dict[str, bytes]:
    kind, drawn = METHODS[method], {}
    objective, title = points[0].scores.objective_name, points[0].scores.custom_name or "Realism"
    for name in dict.fromkeys(name for point in points for name in point.values if name != "seed"):
        # A fork has its parent's values too, and would pass for more trials of those.
        having = [point for point in points if name in point.values]
        own = [p for p in having if len(p.values) == min(len(other.values) for other in having)]
        label, field = kind.symbols.get(name, name), kind.model_fields.get(name)
        chart = charts.against_setting(own, name, label, field.default if field else None)
        drawn[f"{title} against {label}, with standard errors. Lower is better."] = chart
    for kept in dict.fromkeys(["structure", kind.tie_break]):
        drawn[f"{title} against {kept}. The star is the winner."] = charts.trade_off(points, kept)
    for score, what in ((objective, title), (kind.tie_break, kind.tie_break.capitalize())):
        drawn[f"{what} at each validation."] = charts.learning_curves(points, score)
    return drawn


def _rows(sweep: SweepFolder, records: list[TrialRecord]) -> dict[str, np.ndarray]:
    rows: dict[str, np.ndarray] = {}
    for record in records:
        if not (file := sweep.trial(record.id).comparison(record.best_step or 0)).exists():
            continue
        both = file.read()
        inputs, outputs = np.vsplit(np.asarray(Image.open(io.BytesIO(both))), 2)
        rows.setdefault("validation inputs", inputs)
        rows[f"{record.id}: {searched_values(record.values)}"] = outputs
    return rows


def _caption(model: Location, file: str) -> str:
    if file != CHANGED_MOST:
        return ""
    names = [
        f"{row['path']} to {row['target']}" for row in most_changed(read_rows(model / SOURCES))
    ]
    return f"By structure, so look here for what the model invents or loses: {'; '.join(names)}."


def _facts(overview: SweepOverview, manifest: Manifest) -> dict[str, list[str]]:
    launch, records = overview.launch, overview.records
    protocols = {
        f"{name.upper()} validation": best.validations[best.best_step or 0].protocol
        for name, best in overview.best.items()
    } | {
        f"{name.upper()} test": c.test.protocol for name, c in overview.published.items() if c.test
    }
    rejected = [
        without_paths(f"{file.path}: {file.reason}") for file in manifest.rejected[:MOST_NAMED]
    ]
    more = len(manifest.rejected) - MOST_NAMED
    workers = duration(sum(record.cpu_worker_seconds for record in records))
    return {
        "Data": [
            f"{manifest.name}, with the fingerprint {manifest.fingerprint}. Where the data has no "
            "validation or test folder, those images are held out of its training folder.",
            *manifest.notes,
        ],
        "Left out": rejected + ([f"and {more:,} more"] if more > 0 else []),
        "Protocols": [
            f"{use}: {_protocol(protocol)}" for use, protocol in sorted(protocols.items())
        ],
        "Versions": [", ".join(f"{name} {version}" for name, version in launch.versions.items())],
        "Cost": [f"{overview.gpu_hours:.2f} GPU-hours and {workers} of CPU workers, for training."],
    }


def _protocol(protocol: ScoreProtocol) -> str:
    networks = (
        f"{used.network} ({used.weights_sha256[:12]})" for used in protocol.networks.values()
    )
    return (
        f"{protocol.name}, {sum(protocol.source_images.values()):,} {protocol.source_split} "
        f"sources against {sum(protocol.real_images.values()):,} {protocol.real_split} images, "
        f"resized {protocol.resize}; translated in {protocol.precision}; {', '.join(networks)}."
    )
