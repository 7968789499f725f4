"""The table of a sweep's results, with a row for each trial."""

from collections.abc import Collection, Mapping
from typing import Any

from i2i.metrics.scores import Measurement
from i2i.models.card import ModelCard
from i2i.results.records import TrialRecord
from i2i.terminal.text import without_paths


def result_rows(
    records: list[TrialRecord], tested: Mapping[str, ModelCard], winners: Collection[str | None]
) -> list[dict[str, Any]]:
    """Returns one row for each trial, with the validation scores of its best step."""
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
