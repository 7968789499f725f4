"""optuna-dashboard and TensorBoard for a sweep, on localhost. They only read its storage."""

import io
import logging
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any, BinaryIO, NoReturn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard
from optuna.artifacts.exceptions import ArtifactNotFound
from optuna.storages.journal import JournalStorage
from optuna.trial import FrozenTrial
from tensorboard import default, program

from i2i.errors import StorageError, UserError
from i2i.report.tensorboard import SweepEvents
from i2i.results.best import best_so_far
from i2i.results.paths import SweepFolder
from i2i.terminal.output import say
from i2i.tuning.journal import ObjectJournal

HOST = "127.0.0.1"
OWN_NAMES = (HOST, "localhost")
FOLLOW_SECONDS = 5
USUAL_PORTS = {"optuna": 8080, "tensorboard": 6006}
Application = Callable[[dict[str, Any], Any], Iterable[bytes]]


class WatchedJournal(ObjectJournal):
    """A journal that asks the store for news at most once a second."""

    looked = -1.0

    def read_logs(self, log_number_from: int) -> Iterator[dict[str, Any]]:
        # One page asks Optuna many things, and for each Optuna would ask the store.
        if time.monotonic() - self.looked > 1 or log_number_from < self.length:
            yield from super().read_logs(log_number_from)
            self.looked = time.monotonic()


class WatchedStudies(JournalStorage):
    """The studies, with the best trial by i2i's rule. Optuna's own would not break ties."""

    def __init__(self, sweep: SweepFolder) -> None:
        super().__init__(WatchedJournal(sweep.journal))
        self.sweep = sweep

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        trials = {each.user_attrs.get("trial"): each for each in self.get_all_trials(study_id)}
        own = [record for record in self.sweep.records() if record.id in trials]
        for winner in best_so_far(own).values():
            return trials[winner.id]
        return super().get_best_trial(study_id)


class SampleGrids:
    """The trials' sample grids, as Optuna's artifacts.

    `Study.record` names each after its trial.
    """

    def __init__(self, sweep: SweepFolder) -> None:
        self.sweep = sweep

    def open_reader(self, artifact_id: str) -> BinaryIO:
        """Opens the grid of a trial's best step."""
        folder = self.sweep.trial(bytes.fromhex(artifact_id).decode())
        if not ((record := folder.record()) and record.best_step):
            raise ArtifactNotFound(artifact_id)
        return io.BytesIO(folder.samples(record.best_step).read())

    def write(self, artifact_id: str, content_body: BinaryIO) -> NoReturn:
        """Refuses, since the dashboard only reads."""
        raise NotImplementedError

    def remove(self, artifact_id: str) -> NoReturn:
        """Refuses, since the dashboard only reads."""
        raise NotImplementedError


class DashboardServer(ThreadingMixIn, WSGIServer):
    """A web server with a thread for each request."""

    daemon_threads = True

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Prints nothing, since browsers often leave in the middle of an answer."""


class QuietHandler(WSGIRequestHandler):
    """A request handler that keeps no log."""

    def log_message(self, *arguments: Any) -> None:
        pass


def guarded(application: Application, methods: tuple[str, ...]) -> Application:
    """Wraps an application so that it answers only these HTTP methods, and only as localhost."""

    def answer(request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        # Another name is a web page that has pointed its own domain at this machine.
        own = request.get("HTTP_HOST", "").partition(":")[0] in OWN_NAMES
        if not own or request["REQUEST_METHOD"] not in methods:
            start_response("403 Forbidden", [("Content-Type", "application/json")])
            return [b'{"reason": "This dashboard only reads, and answers only as localhost."}']

        def start_privately(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
            # optuna-dashboard would let every web page read the samples.
            kept = [each for each in headers if not each[0].lower().startswith("access-control-")]
            return start_response(status, kept, *rest)

        return application(request, start_privately)

    return answer


@contextmanager
def dashboards(
    sweep: SweepFolder, ports: dict[str, int | None]
) -> Iterator[tuple[dict[str, str], SweepEvents]]:
    """Serves both dashboards, and gives their addresses and what feeds TensorBoard."""
    with ExitStack() as stack:
        events = SweepEvents(
            sweep, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="i2i-")))
        )
        stack.callback(events.close)
        events.follow()
        studies = WatchedStudies(sweep)
        applications = {
            # Only the driver may write to the journal.
            "optuna": guarded(optuna_dashboard.wsgi(studies, SampleGrids(sweep)), ("GET", "HEAD")),
            "tensorboard": guarded(_tensorboard(events.folder), ("GET", "HEAD", "POST")),
        }
        addresses = {}
        for name, application in applications.items():
            server = stack.enter_context(_listen(name, ports[name], application))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            addresses[name] = f"http://{HOST}:{server.server_port}/"
        yield addresses, events


def follow(events: SweepEvents) -> NoReturn:
    """Keeps TensorBoard's files up to date until the process is interrupted."""
    while True:
        time.sleep(FOLLOW_SECONDS)
        try:
            events.follow()
        except (StorageError, FileNotFoundError) as error:  # A laptop sleeps, and changes networks.
            say(f"Trying again soon: {error}")


def _listen(name: str, port: int | None, application: Application) -> WSGIServer:
    try:
        wanted = USUAL_PORTS[name] if port is None else port
        return make_server(HOST, wanted, application, DashboardServer, QuietHandler)
    except OSError as error:
        if port is None:
            return _listen(name, 0, application)
        raise UserError(f"Cannot listen on port {port}: {error}. Change --{name}-port.") from error


def _tensorboard(folder: Path) -> Application:
    """Its application alone, so that both dashboards have the same server and guard."""
    applications: list[Application] = []

    class Unserved(program.TensorBoardServer):
        def __init__(self, application: Application, flags: object) -> None:
            applications.append(application)

        def serve_forever(self) -> None:
            pass

        def get_url(self) -> str:
            return ""

    logging.getLogger("tensorboard").setLevel(logging.CRITICAL)
    board = program.TensorBoard(default.get_plugins(), server_class=Unserved)
    flags = ["--load_fast=false", "--reload_interval=2", "--samples_per_plugin=images=1000"]
    board.configure(["tensorboard", f"--logdir={folder}", *flags])
    board.launch()
    return applications[0]
