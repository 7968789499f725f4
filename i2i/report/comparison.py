"""The table that sets several sweeps side by side, and says whose scores compare."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from i2i.errors import UserError
from i2i.metrics.display import score_cells, score_headings
from i2i.metrics.scores import Measurement
from i2i.models.card import ModelCard, read_card
from i2i.results.best import UNSOUND
from i2i.results.overview import SweepOverview
from i2i.terminal.output import say, show_table

HEADINGS = ("sweep", "launched", "data", "method", "direction", "trials", "failed", "best")


class SweepRow(NamedTuple):
    """One method of one sweep, with its best model if it has one."""

    overview: SweepOverview
    method: str
    card: ModelCard | None

    @property
    def measurement(self) -> Measurement | None:
        """The model's test, or until it is published its validation."""
        return (self.card.test or self.card.validation) if self.card else None

    @property
    def split(self) -> str:
        """The images that its scores are from."""
        return "-" if not self.card else "test" if self.card.test else "validation"

    @property
    def direction(self) -> str:
        """The domains that it translates between."""
        if self.card:
            return self.card.direction
        return self.overview.launch.directions.get(self.method, "-")


def show_comparison(overviews: Sequence[SweepOverview]) -> list[dict[str, Any]]:
    """Prints a row for each method of each sweep, and returns the rows for `--json`."""
    rows = [
        SweepRow(overview, method, _best_card(overview, method))
        for overview in overviews
        for method in dict.fromkeys(stage.method for stage in overview.launch.plan)
    ]
    groups = _groups([row for row in rows if row.measurement])
    numbers = {id(row): n for n, group in enumerate(groups, start=1) for row in group}
    described = [_described(row, numbers.get(id(row))) for row in rows]
    firsts = [group[0] for group in groups]
    show_table(
        (*HEADINGS, "scored on", "group", *score_headings()),
        [
            (
                *(each[key] or "-" for key in HEADINGS),
                *(row.split, each["group"] or "-"),
                *score_cells(row.measurement.main if row.measurement else None),
            )
            for row, each in zip(rows, described, strict=True)
        ],
    )
    for overview in overviews:
        if (headline := overview.headline()) != "Finished.":
            say(f"{overview.sweep.location.name}: {headline}")
    if len(firsts) > 1:
        say("Scores compare only within a group.")
    for number, row in enumerate(firsts[1:], start=2):
        reasons = [_differences(row, earlier) for earlier in firsts[: number - 1]]
        nearest = min(reasons, key=len)
        say(f"  Group {number} differs from {reasons.index(nearest) + 1} in: {', '.join(nearest)}.")
    return described


def _best_card(overview: SweepOverview, method: str) -> ModelCard | None:
    if method in overview.published or method not in overview.best:
        return overview.published.get(method)
    try:
        return read_card(overview.sweep.best_model(overview.best[method]))
    except UserError:  # A trial that ends removes all its models but the best.
        return None


def _groups(rows: list[SweepRow]) -> list[list[SweepRow]]:
    """Sorts the rows into groups whose scores compare.

    A model of the first version has no hash of its held-out images. It compares only with models of
    the same data, and through those with others, so it is placed last.
    """
    groups: list[list[SweepRow]] = []
    for row in sorted(rows, key=lambda row: not (row.card and row.card.held_out_digest)):
        fitting = (group for group in groups if not all(_differences(row, each) for each in group))
        if group := next(fitting, None):
            group.append(row)
        else:
            groups.append([row])
    return groups


def _differences(one: SweepRow, other: SweepRow) -> list[str]:
    assert one.card and other.card and one.measurement and other.measurement
    ours, theirs = one.measurement, other.measurement
    if not _same_held_out_images(one.card, other.card):
        return ["its held-out images"]

    def same(*names: str) -> bool:
        return all(getattr(ours.protocol, n) == getattr(theirs.protocol, n) for n in names)

    agreements = {
        "direction": one.direction == other.direction,
        "test or validation": one.split == other.split,
        "size": (one.card.size, one.card.fit) == (other.card.size, other.card.fit),
        "scoring networks": same("name", "networks", "patch_grid"),
    }
    counts = same("real_split", "real_images", "source_split", "source_images")
    counts &= ours.main.outputs_per_source == theirs.main.outputs_per_source
    found = [name for name, agrees in agreements.items() if not agrees]
    return found or ([] if counts else ["numbers of images"])


def _same_held_out_images(one: ModelCard, other: ModelCard) -> bool:
    if one.held_out_digest and other.held_out_digest:
        return one.held_out_digest == other.held_out_digest
    ours, theirs = (
        (card.data_fingerprint, card.evaluation.held_out_fraction, card.evaluation.as_published)
        for card in (one, other)
    )
    return ours == theirs and one.carved == other.carved


def _described(row: SweepRow, group: int | None) -> dict[str, Any]:
    launch, scores = row.overview.launch, row.measurement and row.measurement.main
    own = [record for record in row.overview.records if record.method == row.method]
    return {
        "sweep": row.overview.sweep.location.name,
        "launched": time.strftime("%Y-%m-%d", time.gmtime(launch.started)),
        "data": launch.data.split("/")[-2],
        "method": row.method,
        "direction": row.direction,
        "trials": len(own),
        "failed": sum(record.state in UNSOUND for record in own),
        "best": row.card and row.card.trial,
        "split": row.card and row.split,
        "group": group,
        "scores": scores and scores.model_dump(exclude_none=True),
    }
