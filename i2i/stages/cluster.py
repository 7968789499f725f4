"""The Ray cluster that `RAY_ADDRESS` names, as under `ray job submit`, or else an embedded one."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import ray

from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.report.text import say
from i2i.stages import is_embedded
from i2i.storage import Location

Result = TypeVar("Result")
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


class Cluster(ExitStack):
    """Connects when first needed, so that a command with nothing left to do starts no Ray."""

    def connect(self) -> None:
        if ray.is_initialized():
            return
        self.enter_context(redirect_stdout(sys.stderr))  # Ray prints warnings, and --json must not.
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
            ray.init(
                "local", include_dashboard=False, runtime_env={"env_vars": for_workers}, **QUIET
            )


@dataclass(frozen=True)
class Allocation:
    """What each worker of a stage gets, and how many trials run at once."""

    cpus: int
    gpus: float
    trials_at_once: int
    embedded: bool = field(default_factory=is_embedded)

    @classmethod
    def plan(cls, compute: ComputeSettings, workers: int, trials: int) -> Self:
        total = ray.cluster_resources()
        cpus, gpus = int(total.get("CPU", 0)), total.get("GPU", 0)
        if compute.device == "cuda" or (compute.device == "auto" and gpus):
            each, share = compute.cpus_per_worker or 1, compute.gpus_per_worker
            if workers > 1 and share < 1:
                raise UserError("A trial's workers cannot share a GPU: set gpus_per_worker to 1.")
            slots = min(int(gpus) * int(1 / share), cpus // each)
        else:
            largest = max(int(node.get("CPU", 0)) for node in _nodes())
            even = max(min(cpus // (workers * trials), largest), 1)
            each, share = compute.cpus_per_worker or even, 0
            slots = cpus // each
        if slots >= workers:
            return cls(each, share, min(slots // workers, trials))
        need = f"A trial needs {workers} worker(s) with {each} CPU and {share:g} GPU each"
        if is_embedded():
            raise UserError(
                f"{need}, but this machine has {cpus} CPU and {gpus:g} GPU. "
                "Change --workers, --compute.device or --compute.cpus-per-worker."
            )
        say(f"{need}. Waiting for the cluster to grow.")
        return cls(each, share, trials)

    def applied_to(self, compute: ComputeSettings) -> ComputeSettings:
        device = "cuda" if self.gpus else "cpu"
        return compute.model_copy(update={"device": device, "cpus_per_worker": self.cpus})


def on_worker(function: Callable[..., Result], compute: ComputeSettings, *arguments: Any) -> Result:
    """Runs `function(compute, *arguments)` where a trial would run."""
    allocation = Allocation.plan(compute, workers=1, trials=1)
    task = ray.remote(function).options(num_cpus=allocation.cpus, num_gpus=allocation.gpus)
    return gather([task.remote(allocation.applied_to(compute), *arguments)])[0]


def gather(references: list[Any]) -> list[Any]:
    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def beside_driver() -> dict[str, float]:
    """A resource that only the driver's machine has."""
    return {f"node:{ray.util.get_node_ip_address()}": 0.001}


def placement_for(source: Location) -> dict[str, Any]:
    """Options for tasks that read `source`. Other machines may not see a local path."""
    if not source.is_local:
        return {"num_cpus": 1}
    (mine,) = beside_driver()
    has_cpus = any(node.get("CPU") for node in _nodes() if mine in node)
    return {"num_cpus": int(has_cpus), "resources": beside_driver()}


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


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
