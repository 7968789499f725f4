"""Tests a model once, and publishes it."""

from dataclasses import dataclass

from i2i.models.card import CARD, ModelCard, copy_model, is_whole, read_card
from i2i.models.readme import model_readme
from i2i.results.paths import CONFIG, README, RESULTS, SweepFolder
from i2i.results.records import Pointer, TrialRecord
from i2i.results.table import result_rows
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.storage.parquet import write_rows
from i2i.terminal.output import say
from i2i.trial.job import Task
from i2i.trial.tasks import assess_on_test
from i2i.tuning.runner import Runner
from i2i.workflows.planning.winner import winner_config


@dataclass(frozen=True)
class Publisher:
    """Tests and publishes the models of one method of a sweep."""

    sweep: SweepFolder
    settings: Settings
    task: Task
    runner: Runner

    def tested(self, records: list[TrialRecord]) -> dict[str, ModelCard]:
        """Tests each trial's best model, unless a whole copy with its test is stored, and returns
        their cards.
        """
        folders = {record.id: self.sweep.tested_model(record) for record in records}
        if left := [record for record in records if not _is_tested(folders[record.id])]:
            say(f"Testing {', '.join(record.id for record in left)}")
            calls = [(self.task, self.sweep.best_model(record)) for record in left]
            for number, (test, files) in self.runner.map(
                assess_on_test, self.settings.compute, calls
            ):
                source, folder = self.sweep.best_model(left[number]), folders[left[number].id]
                (folder / README).delete()  # It marks the folder as finished.
                card = copy_model(source, folder).model_copy(update={"test": test})
                for name, data in files.items():
                    (folder / name).write(data)
                card.write(folder / CARD)
                (folder / README).write(model_readme(card).encode())
        return {trial: read_card(folder) for trial, folder in folders.items()}

    def publish(self, winner: TrialRecord, records: list[TrialRecord]) -> ModelCard:
        """Tests the winner, makes it the model that `i2i pull` gives, and returns its card."""
        card, published = self.tested([winner])[winner.id], self.sweep.tested_model(winner)
        pointer, best = self.sweep.pointer(winner.method), self.sweep.best(winner.method)
        rows = result_rows(records, {winner.id: card}, {winner.id})
        config = winner_config(self.settings, card, winner.stage)
        write_rows(published / RESULTS, rows)
        (published / CONFIG).write(config)
        Pointer(model=published.name).write(pointer)
        if is_whole(best) and read_card(best) == card:
            write_rows(best / RESULTS, rows)
            (best / CONFIG).write(config)
        else:
            (best / CARD).delete()  # Marks the copy unfinished while it is half old and half new.
            copy_model(published, best)
        return card


def _is_tested(folder: Location) -> bool:
    return (folder / README).exists() and is_whole(folder)
