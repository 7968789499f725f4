"""The Ray cluster that `RAY_ADDRESS` names, as under `ray job submit`, or else an embedded one."""

import itertools
import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import ray

from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.report.text import say
from i2i.stages import is_embedded
from i2i.stages.capacity import Allocation, Capacity, live_nodes

Result = TypeVar("Result")
TASK_RETRIES = 20
WAIT_SECONDS = 30
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


class Cluster(ExitStack):
    """Connects when first needed, so that a command with nothing left to do starts no Ray."""

    _capacity: Capacity | None = None

    def capacity(self) -> Capacity:
        """As it was first found, so that a node that is away for a while is still waited for."""
        if self._capacity is None:
            self.connect()
            self._capacity = Capacity.find()
        return self._capacity

    def on_worker(
        self, function: Callable[..., Result], compute: ComputeSettings, *arguments: Any
    ) -> Result:
        """Runs `function(compute, *arguments)` where a trial would run."""
        return next(self.on_workers(function, compute, [arguments]))[1]

    def on_workers(
        self,
        function: Callable[..., Result],
        compute: ComputeSettings,
        calls: Sequence[tuple[Any, ...]],
    ) -> Iterator[tuple[int, Result]]:
        """The same for each of `calls`, side by side. Results come with their call's number."""
        allocation = self.capacity().allocate(compute, workers=1, trials=len(calls))
        own = allocation.applied_to(compute)

        def numbered(number: int, *arguments: Any) -> tuple[int, Result]:
            return number, function(own, *arguments)

        numbered.__qualname__ = numbered.__name__ = function.__name__  # For Ray's dashboard.
        # The process then ends, and leaves its GPU's memory to the trials.
        task = worker_task(numbered, allocation, reuse=False)
        started = (task.remote(number, *arguments) for number, arguments in enumerate(calls))
        return finished(started, allocation, allocation.trials_at_once)

    def connect(self) -> None:
        if ray.is_initialized():
            return
        # Ray prints its internal warnings there. They stay in its own logs.
        self.enter_context(redirect_stdout(self.enter_context(Path(os.devnull).open("w"))))  # noqa: SIM115
        after_shutdown = self.enter_context(ExitStack())
        self.callback(ray.shutdown)
        if not is_embedded():
            ray.init(**QUIET)
            return
        # Ray's head asks three cloud metadata addresses at start-up, whatever it is told about
        # usage statistics, unless it finds this file in its home. So it gets a home of its own.
        home = self.enter_context(tempfile.TemporaryDirectory(prefix="i2i-ray-"))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for_workers = {"HOME": str(Path.home())}
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        session = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
            # A trial is four mostly idle processes, and Ray warns at four times this number.
            "RAY_worker_maximum_startup_concurrency": str(4 * (os.cpu_count() or 1)),
            "PYTHONUSERBASE": site.getuserbase(),
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
        }
        self.enter_context(environment(session))
        with environment({"HOME": home}):
            context = ray.init(
                "local", include_dashboard=False, runtime_env={"env_vars": for_workers}, **QUIET
            )
        session_folder = context.address_info["session_dir"]  # type: ignore[attr-defined]

        @after_shutdown.push
        def remove_session(kind: type[BaseException] | None, *_: object) -> None:
            """Deletes Ray's temporary folder, unless its logs may explain an unforeseen error."""
            if kind is None or issubclass(kind, UserError | KeyboardInterrupt | SystemExit):
                shutil.rmtree(session_folder, ignore_errors=True)


def worker_task(function: Callable[..., Any], allocation: Allocation, *, reuse: bool) -> Any:
    """Runs where a trial would. It is tried again if its node is lost, not if it raises."""
    resources = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
    return ray.remote(max_retries=TASK_RETRIES, max_calls=0 if reuse else 1, **resources)(function)  # type: ignore[call-overload]


def finished(tasks: Iterator[Any], allocation: Allocation, at_once: int) -> Iterator[Any]:
    """The results as they come. A task starts when it is taken from `tasks`."""
    running = list(itertools.islice(tasks, at_once))
    while running:
        done, running = ray.wait(running, timeout=WAIT_SECONDS)
        if not done and not any(map(allocation.fit_on, live_nodes())):
            say(f"Waiting {allocation.waiting_for(1)}")
        yield from gather(done)
        running += itertools.islice(tasks, len(done))


def gather(references: list[Any]) -> list[Any]:
    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def beside_driver() -> dict[str, str]:
    """Selects the driver's node by its label."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
