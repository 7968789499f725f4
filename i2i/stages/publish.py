"""Tests a model once, and publishes it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from i2i.config import ComputeSettings
from i2i.inference.card import CARD, WEIGHTS, ModelCard, copy_model, read_card
from i2i.metrics.scores import Measurement
from i2i.report.model_card import model_readme
from i2i.report.text import say
from i2i.stages.cluster import Cluster
from i2i.stages.jobs import Task
from i2i.stages.records import Pointer, SweepFolder, TrialRecord
from i2i.stages.tables import write_rows
from i2i.stages.worker import assess_on_test
from i2i.storage import Location

RESULTS = "results.parquet"
README = "README.md"


@dataclass(frozen=True)
class Publisher:
    """For one method of a sweep."""

    sweep: SweepFolder
    compute: ComputeSettings
    task: Task
    cluster: Cluster

    def tested(self, records: list[TrialRecord]) -> dict[str, ModelCard]:
        """Each trial's best model with its test, in a folder that is written only once."""
        folders = {record.id: self._folder(record) for record in records}
        if left := [record for record in records if not (folders[record.id] / README).exists()]:
            say(f"Testing {', '.join(record.id for record in left)}")
            calls = [(self.task, self._source(record)) for record in left]
            for number, (test, files) in self.cluster.on_workers(
                assess_on_test, self.compute, calls
            ):
                source, folder = self._source(left[number]), folders[left[number].id]
                card = copy_model(source, folder).model_copy(update={"test": test})
                for name, data in files.items():
                    (folder / name).write(data)
                card.write(folder / CARD)
                (folder / README).write(model_readme(card, test).encode())
        return {trial: read_card(folder) for trial, folder in folders.items()}

    def publish(self, winner: TrialRecord, records: list[TrialRecord]) -> ModelCard:
        card, published = self.tested([winner])[winner.id], self._folder(winner)
        pointer, best = self.sweep.pointer(winner.method), self.sweep.best(winner.method)
        rows = result_rows(records, {winner.id: card}, {winner.id})
        write_rows(published / RESULTS, rows)
        current = pointer.exists() and Pointer.read(pointer).model == published.name
        if current and (best / CARD).exists():
            write_rows(best / RESULTS, rows)
        else:
            (best / CARD).delete()  # Marks the copy unfinished while it is half old and half new.
            Pointer(model=published.name).write(pointer)
            copy_model(published, best)
        return card

    def _source(self, record: TrialRecord) -> Location:
        return self.sweep.trial(record.id).model(record.best_step or 0)

    def _folder(self, record: TrialRecord) -> Location:
        checksum = read_card(self._source(record)).checksums[WEIGHTS]
        return self.sweep.published(f"{record.id}-{checksum[:12]}")


def result_rows(
    records: list[TrialRecord], tested: Mapping[str, ModelCard], winners: Collection[str | None]
) -> list[dict[str, Any]]:
    """One row for each trial, with the validation scores of its best step."""
    rows = []
    for record in records:
        test = tested[record.id].test if record.id in tested else None
        row: dict[str, Any] = {"trial": record.id, "winner": record.id in winners}
        row |= record.model_dump(exclude={"format", "id", "values", "validations", "states"})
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
