"""The logs that are stored with a sweep: a file for each launch, and for each worker of a trial."""

import logging
import socket
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from i2i.errors import StorageError, UserError
from i2i.results.paths import SweepFolder
from i2i.storage.location import Location
from i2i.terminal.log import LOGGER, logging_to

STORE_SECONDS = 10
FIRST_LINES, LAST_LINES = 2000, 8000  # Of a longer log, the middle is left out.
LONGEST_RECORD = 20_000


class StoredLog(logging.Handler):
    """Collects the log, and once it has a folder keeps a file there up to date.

    An object store cannot append, so the file is written whole.
    """

    def __init__(self, label: str) -> None:
        super().__init__()
        started = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now := time.time()))
        self.file_name = f"{started}.{int(now % 1 * 1000):03}-{label}-{uuid.uuid4().hex[:4]}.log"
        self.file: Location | None = None
        self.first: list[str] = []
        self.last: deque[str] = deque(maxlen=LAST_LINES)
        self.count = self.stored_count = 0
        self.storing = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        if len(text := self.format(record)) > LONGEST_RECORD:
            text = f"{text[: LONGEST_RECORD // 2]} […] {text[-LONGEST_RECORD // 2 :]}"
        (self.first if len(self.first) < FIRST_LINES else self.last).append(text)
        self.count += 1

    def keep_in(self, folder: Location) -> None:
        """Stores the log in this folder from now on."""
        self.file = (folder / self.file_name).patiently(False)
        self.flush()

    def flush(self) -> None:
        """Stores what is new. A store that is down must not stop the work, so it may fail."""
        with self.storing, suppress(StorageError):
            if self.file and (count := self.count) > self.stored_count:
                gap = count - FIRST_LINES - LAST_LINES
                middle = [f"[{gap:,} lines are left out]"] if gap > 0 else []
                lines = [*self.first, *middle, *self.last.copy(), ""]
                self.file.write("\n".join(lines).encode(errors="backslashreplace"))
                self.stored_count = count


@contextmanager
def stored_log(label: str, folder: Location | None = None) -> Iterator[StoredLog]:
    """Collects this process's log and warnings, and the traceback of an error that ends it."""
    log, finished, show = StoredLog(label), threading.Event(), warnings.showwarning

    def keep_storing() -> None:
        while not finished.wait(STORE_SECONDS):
            log.flush()

    def log_and_show(message: Any, category: type, file: str, line: int, *more: Any) -> None:
        LOGGER.warning("%s:%s: %s: %s", file, line, category.__name__, message)
        show(message, category, file, line, *more)

    with logging_to(log), ExitStack() as afterwards:
        afterwards.callback(log.flush)
        afterwards.callback(finished.set)
        afterwards.callback(setattr, warnings, "showwarning", show)
        warnings.showwarning = log_and_show  # type: ignore[assignment]
        LOGGER.debug("The %s runs on %s.", label, socket.gethostname())
        if folder:
            log.keep_in(folder)
        threading.Thread(target=keep_storing, daemon=True).start()
        try:
            yield log
        except BaseException:
            LOGGER.exception("The %s stops.", label)
            raise


def read_logs(sweep: SweepFolder, trial: str | None) -> dict[str, str]:
    """Returns the text of each of the driver's logs, or of a trial's, from the oldest on."""
    if trial is not None and trial not in (trials := sweep.trial_ids()):
        raise UserError(f"There is no trial {trial}. There are: {', '.join(trials) or 'none'}.")
    folder = sweep.logs if trial is None else sweep.trial(trial).logs
    if not (names := [name for name in folder.children() if name.endswith(".log")]):
        raise UserError(f"There is no log in {folder} yet.")
    return {name: (folder / name).read().decode(errors="replace") for name in names}
