"""Chooses each method's winner on validation, tests it once, and publishes it."""

from typing import Any

from i2i.inference.card import CARD, WEIGHTS, ModelCard, copy_model, read_card
from i2i.metrics.scores import Measurement
from i2i.report.model_card import model_readme
from i2i.report.text import say
from i2i.settings import Settings
from i2i.stages.cluster import Cluster
from i2i.stages.jobs import Task
from i2i.stages.records import Pointer, SweepFolder, TrialRecord, best_so_far
from i2i.stages.tables import write_rows
from i2i.stages.worker import assess_on_test

RESULTS = "results.parquet"
README = "README.md"


def publish(
    sweep: SweepFolder, method: str, settings: Settings, task: Task, cluster: Cluster
) -> ModelCard | None:
    """Returns the published model's card, or None if no trial ended well."""
    records = [record for record in sweep.records() if record.method == method]
    if not (winner := best_so_far([r for r in records if r.state != "crashed"]).get(method)):
        return None
    source = sweep.trial(winner.id).model(winner.best_step or 0)
    name = f"{winner.id}-{read_card(source).checksums[WEIGHTS][:12]}"
    published = sweep.published(name)

    if not (published / README).exists():
        say(f"Testing {winner.id}, the best {method.upper()} model on validation")
        test, grids = cluster.on_worker(assess_on_test, settings.compute, task, source)
        card = copy_model(source, published).model_copy(update={"test": test})
        for file, data in grids.items():
            (published / file).write(data)
        card.write(published / CARD)
        (published / README).write(model_readme(card, test).encode())

    card, pointer, best = read_card(published), sweep.pointer(method), sweep.best(method)
    rows = result_rows(records, {method: card})
    write_rows(published / RESULTS, rows)
    if pointer.exists() and Pointer.read(pointer).model == name and (best / CARD).exists():
        write_rows(best / RESULTS, rows)
    else:
        (best / CARD).delete()  # Marks the copy unfinished while it is half old and half new.
        Pointer(model=name).write(pointer)
        copy_model(published, best)
    return card


def result_rows(records: list[TrialRecord], winners: dict[str, ModelCard]) -> list[dict[str, Any]]:
    """One row for each trial, with the validation scores of its best step."""
    rows = []
    for record in records:
        card = winners.get(record.method)
        test = card.test if card and card.trial == record.id else None
        row: dict[str, Any] = {"trial": record.id, "winner": test is not None}
        row |= record.model_dump(exclude={"format", "id", "values", "validations", "states"})
        row |= {f"{record.method}.{name}": value for name, value in record.values.items()}
        if record.best_step:
            validation = record.validations[record.best_step]
            row |= validation.main.model_dump() | {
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
