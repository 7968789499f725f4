"""Servers that outlive the command that starts them. Each is ended by its own id, never by name."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Server:
    """A process and all that it starts, known by the folder that it works in."""

    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "log"

    def start(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.log.open("w") as log:
            process = psutil.Popen(
                list(map(str, command)),
                env={**environment, "PYTHONUNBUFFERED": "1"},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self.folder / "process").write_text(f"{process.pid} {process.create_time()}")

    def process(self) -> psutil.Process | None:
        with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
            pid, started = (self.folder / "process").read_text().split()
            process = psutil.Process(int(pid))
            # An id is used again once its process has gone.
            same = abs(process.create_time() - float(started)) < 2
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        return None

    def kill(self) -> None:
        """As if its machine were switched off."""
        if process := self.process():
            others = [p for p in process.children(recursive=True) if _session(p) == process.pid]
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            for other in others:
                with suppress(psutil.NoSuchProcess):
                    other.kill()

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if not self.process() or time.monotonic() > deadline:
                raise RuntimeError(f"{self.folder.name} did not start:\n{self.log.read_text()}")
            time.sleep(0.1)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _session(process: psutil.Process) -> int | None:
    with suppress(ProcessLookupError):
        return os.getsid(process.pid)
    return None
