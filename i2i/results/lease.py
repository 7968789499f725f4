"""One process at a time for a sweep, or for a translation's output folder.

Leases are numbered files, and only one process can create the next. Its holder keeps rewriting
it, and a lease that stays unchanged has expired. Taking one compares no clocks.
"""

import _thread
import ctypes
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Literal

from i2i.errors import StorageError, UserError
from i2i.storage.location import Location
from i2i.terminal.output import say

RENEW_SECONDS = 2.0
EXPIRY_SECONDS = 20.0
RELEASED = b"released"
DriverState = Literal["running", "released", "lost"]


def lease(sweep: Location) -> AbstractContextManager[None]:
    """Holds a sweep for this driver."""
    return _held(sweep / "lease", "driver", sweep, "--name")


def folder_lease(out: Location) -> AbstractContextManager[None]:
    """Holds an output folder for this translation, and leaves nothing of the lease behind."""
    return _held(out / ".i2i-lease", "translation", out, "--out", tidy=True)


def driver_state(sweep: Location) -> DriverState:
    """Returns whether the last driver still runs, left in good order, or was killed or cut off."""
    if not (number := _latest(folder := sweep / "lease")):
        return "released"
    content = (file := folder / str(number)).read()
    if content == RELEASED:
        return "released"
    renewed_at = content.partition(b" ")[2]
    if renewed_at and abs(time.time() - float(renewed_at)) < EXPIRY_SECONDS:
        return "running"
    # The two machines' clocks may differ, so an old time alone does not show that it is lost.
    return "running" if _is_renewed(file, 2.5 * RENEW_SECONDS) else "lost"


@contextmanager
def _held(
    folder: Location, holder: str, what: Location, flag: str, *, tidy: bool = False
) -> Iterator[None]:
    taken = UserError(f"Another {holder} is running in {what}. Stop it, or use another {flag}.")
    number = _latest(folder)
    if number and _content(folder / str(number)) != RELEASED:
        say(f"Waiting up to {EXPIRY_SECONDS:.0f} s to see whether the last {holder} still runs.")
        if _is_renewed(folder / str(number), EXPIRY_SECONDS):
            raise taken
        number = min(number, _latest(folder))  # Its holder may have tidied it away.
    mine, successor = folder / str(number + 1), folder / str(number + 2)
    if not mine.create(_sign_of_life()):
        raise taken
    # From here a failed request is not waited out: the next renewal soon follows it.
    mine, successor = mine.patiently(False), successor.patiently(False)
    finished, lost, holding_thread = (
        threading.Event(),
        threading.Event(),
        threading.current_thread(),
    )

    def renew() -> None:
        while not finished.wait(RENEW_SECONDS):
            with suppress(StorageError):  # The store may be back before anyone takes over.
                if successor.exists():
                    lost.set()
                    _interrupt(holding_thread)
                    return
                mine.write(_sign_of_life())

    # Acts as Ctrl-C does. A process that a script put in the background ignores SIGINT itself.
    on_main = holding_thread is threading.main_thread()
    handler = signal.signal(signal.SIGUSR2, signal.default_int_handler) if on_main else None
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    except KeyboardInterrupt:
        if lost.is_set():
            raise UserError(f"Another {holder} has taken over {what}, so this one stops.") from None
        raise
    finally:
        finished.set()
        renewer.join()
        if on_main:
            signal.signal(signal.SIGUSR2, handler)
        with suppress(StorageError):
            if tidy and not lost.is_set():
                folder.delete()
            else:
                mine.write(RELEASED)


def _interrupt(thread: threading.Thread) -> None:
    """Raises KeyboardInterrupt in a thread. Only the main one can be woken by a signal."""
    if thread is threading.main_thread():
        _thread.interrupt_main(signal.SIGUSR2)
    else:
        raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
        raise_in(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt))


def _sign_of_life() -> bytes:
    return f"{uuid.uuid4().hex} {time.time()}".encode()


def _latest(folder: Location) -> int:
    return max((int(name) for name in folder.children() if name.isdigit()), default=0)


def _content(file: Location) -> bytes:
    try:
        return file.read()
    except FileNotFoundError:
        return RELEASED


def _is_renewed(file: Location, seconds: float) -> bool:
    first, deadline = _content(file), time.monotonic() + seconds
    while first != RELEASED and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 2)
        if (now := _content(file)) != first:
            return now != RELEASED
    return False
