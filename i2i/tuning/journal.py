"""Optuna's journal as numbered objects that are only ever created: object stores cannot append."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage

from i2i.errors import Damaged
from i2i.storage.location import Location
from i2i.storage.prefetch import prefetch, threads_for
from i2i.terminal.output import say

ENTRY = re.compile(r"\d{8}\.json")
REMEDY = "The sweep's command rebuilds the journal from the trials' records."


class ObjectJournal(BaseJournalBackend):
    """A backend of Optuna's journal that stores each entry as its own file."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.length = 0

    def read_logs(self, log_number_from: int) -> Iterator[dict[str, Any]]:
        if log_number_from == 0:  # A long journal is slow to read one request after another.
            numbers = [int(name[:-5]) for name in self.folder.children() if ENTRY.fullmatch(name)]
            known = range(max(numbers, default=-1) + 1)
            for log in prefetch(self._read, known, threads_for(self.folder)):
                if log is None:
                    raise Damaged(f"{self._entry(log_number_from)} is missing. {REMEDY}")
                log_number_from += 1
                self.length = max(self.length, log_number_from)
                yield log
        for number in itertools.count(log_number_from):
            if (log := self._read(number)) is None:
                return
            self.length = max(self.length, number + 1)
            yield log

    def _read(self, number: int) -> dict[str, Any] | None:
        try:
            return json.loads(self._entry(number).read())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise Damaged(f"{self._entry(number)} is damaged. {REMEDY}") from error

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        for log in logs:
            while not self._entry(self.length).create(json.dumps(log).encode()):
                self.length += 1
            self.length += 1

    def _entry(self, number: int) -> Location:
        return self.folder / f"{number:08d}.json"


def discard_if_damaged(folder: Location) -> None:
    """Deletes a journal that cannot be read. Each study then takes up its trials' records."""
    try:
        list(ObjectJournal(folder).read_logs(0))
    except Damaged:
        say(f"{folder} is damaged, so it is rebuilt from the trials' records.")
        # From the first entry on, so that what an interruption leaves has a gap, and is damaged.
        for name in folder.children():
            (folder / name).delete()


def open_journal(folder: Location) -> JournalStorage:
    """Returns Optuna's storage for a sweep's journal folder."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return JournalStorage(ObjectJournal(folder))
