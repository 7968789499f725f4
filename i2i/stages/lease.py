"""One driver at a time for a sweep.

Leases are numbered files, and only one driver can create the next. Its holder keeps rewriting
it, and a lease that stays unchanged has expired. No clocks are compared.
"""

import _thread
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from i2i.errors import UserError
from i2i.report.text import say
from i2i.storage import Location, StorageError

RENEW_SECONDS = 2.0
EXPIRY_SECONDS = 20.0
RELEASED = b"released"


@contextmanager
def lease(sweep: Location) -> Iterator[None]:
    folder = sweep / "lease"
    taken = UserError(f"Another driver is running {sweep}. Stop it, or use another --name.")
    number = _latest(folder)
    if number and _is_renewed(folder / str(number)):
        raise taken
    mine, successor = folder / str(number + 1), folder / str(number + 2)
    if not mine.create(uuid.uuid4().hex.encode()):
        raise taken
    # From here a failed request is not waited out: the next renewal soon follows it.
    mine, successor = mine.patiently(False), successor.patiently(False)
    finished, lost = threading.Event(), threading.Event()

    def renew() -> None:
        while not finished.wait(RENEW_SECONDS):
            with suppress(StorageError):  # The store may be back before anyone takes over.
                if successor.exists():
                    lost.set()
                    _thread.interrupt_main(signal.SIGUSR2)
                    return
                mine.write(uuid.uuid4().hex.encode())

    # Acts as Ctrl-C does. A process that a script put in the background ignores SIGINT itself.
    handler = signal.signal(signal.SIGUSR2, signal.default_int_handler)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    except KeyboardInterrupt:
        if lost.is_set():
            raise UserError(f"Another driver has taken over {sweep}, so this one stops.") from None
        raise
    finally:
        finished.set()
        renewer.join()
        signal.signal(signal.SIGUSR2, handler)
        with suppress(StorageError):
            mine.write(RELEASED)


def is_released(sweep: Location) -> bool:
    """The last driver has left in good order."""
    number = _latest(folder := sweep / "lease")
    return not number or (folder / str(number)).read() == RELEASED


def _latest(folder: Location) -> int:
    return max((int(name) for name in folder.children() if name.isdigit()), default=0)


def _is_renewed(file: Location) -> bool:
    first = file.read()
    if first == RELEASED:
        return False
    say(f"Waiting up to {EXPIRY_SECONDS:.0f} s to see whether the last driver is still running.")
    deadline = time.monotonic() + EXPIRY_SECONDS
    while time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 2)
        if (now := file.read()) != first:
            return now != RELEASED
    return False
