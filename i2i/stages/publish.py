"""Tests a model once, and publishes it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from i2i.config import ComputeSettings
from i2i.inference.card import CARD, ModelCard, copy_model, is_whole, read_card
from i2i.metrics.scores import Measurement
from i2i.report.model_card import model_readme
from i2i.report.text import say, without_paths
from i2i.results.records import README, Pointer, SweepFolder, TrialRecord
from i2i.stages.cluster import Cluster
from i2i.stages.jobs import Task
from i2i.stages.tables import write_rows
from i2i.stages.worker import assess_on_test
from i2i.storage import Location

RESULTS = "results.parquet"


@dataclass(frozen=True)
class Publisher:
    """For one method of a sweep."""

    sweep: SweepFolder
    compute: ComputeSettings
    task: Task
    cluster: Cluster

    def tested(self, records: list[TrialRecord]) -> dict[str, ModelCard]:
        """Each trial's best model with its test, in a folder that only damage has rewritten."""
        folders = {record.id: self.sweep.tested_model(record) for record in records}
        if left := [record for record in records if not _is_tested(folders[record.id])]:
            say(f"Testing {', '.join(record.id for record in left)}")
            calls = [(self.task, self.sweep.best_model(record)) for record in left]
            for number, (test, files) in self.cluster.on_workers(
                assess_on_test, self.compute, calls
            ):
                source, folder = self.sweep.best_model(left[number]), folders[left[number].id]
                (folder / README).delete()  # It marks the folder as finished.
                card = copy_model(source, folder).model_copy(update={"test": test})
                for name, data in files.items():
                    (folder / name).write(data)
                card.write(folder / CARD)
                (folder / README).write(model_readme(card, test).encode())
        return {trial: read_card(folder) for trial, folder in folders.items()}

    def publish(self, winner: TrialRecord, records: list[TrialRecord]) -> ModelCard:
        card, published = self.tested([winner])[winner.id], self.sweep.tested_model(winner)
        pointer, best = self.sweep.pointer(winner.method), self.sweep.best(winner.method)
        rows = result_rows(records, {winner.id: card}, {winner.id})
        write_rows(published / RESULTS, rows)
        Pointer(model=published.name).write(pointer)
        if is_whole(best) and read_card(best) == card:
            write_rows(best / RESULTS, rows)
        else:
            (best / CARD).delete()  # Marks the copy unfinished while it is half old and half new.
            copy_model(published, best)
        return card


def _is_tested(folder: Location) -> bool:
    return (folder / README).exists() and is_whole(folder)


def result_rows(
    records: list[TrialRecord], tested: Mapping[str, ModelCard], winners: Collection[str | None]
) -> list[dict[str, Any]]:
    """One row for each trial, with the validation scores of its best step."""
    rows = []
    for record in records:
        test = tested[record.id].test if record.id in tested else None
        row: dict[str, Any] = {"trial": record.id, "winner": record.id in winners}
        row |= record.model_dump(exclude={"format", "id", "values", "validations", "states"})
        row["error"] = record.error and without_paths(record.error)
        row["warnings"] = "; ".join(record.warnings)
        row |= {f"{record.method}.{name}": value for name, value in record.values.items()}
        if record.best_step:
            validation = record.validations[record.best_step]
            row |= validation.main.model_dump(exclude_none=True) | {
                "protocol": validation.protocol.model_dump_json()
            }
        rows.append(row | (_test_columns(test) if test else {}))
    return rows


def _test_columns(test: Measurement) -> dict[str, Any]:
    columns = {
        f"test.{mode}.{name}": value
        for mode, scores in test.modes.items()
        for name, value in scores.model_dump(exclude_none=True).items()
    }
    return columns | {"test.protocol": test.protocol.model_dump_json()}
