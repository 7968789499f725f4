"""Optuna's journal as numbered objects that are only ever created: object stores cannot append."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage

from i2i.data.ahead import ahead, threads_for
from i2i.storage import Location


class ObjectJournal(BaseJournalBackend):
    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.length = 0

    def read_logs(self, log_number_from: int) -> Iterator[dict[str, Any]]:
        if log_number_from == 0:  # A long journal is slow to read one request after another.
            names = [name for name in self.folder.children() if name.endswith(".json")]
            stored = [self._entry(n) for n in range(len(names))]
            for data in ahead(Location.read, stored, threads_for(self.folder)):
                log_number_from += 1
                self.length = max(self.length, log_number_from)
                yield json.loads(data)
        for number in itertools.count(log_number_from):
            try:
                data = self._entry(number).read()
            except FileNotFoundError:
                return
            self.length = max(self.length, number + 1)
            yield json.loads(data)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        for log in logs:
            while not self._entry(self.length).create(json.dumps(log).encode()):
                self.length += 1
            self.length += 1

    def _entry(self, number: int) -> Location:
        return self.folder / f"{number:08d}.json"


def open_journal(folder: Location) -> JournalStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return JournalStorage(ObjectJournal(folder))
