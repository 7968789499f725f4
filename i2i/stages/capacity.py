"""What the cluster has or can grow to, and each worker's share of it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil
import ray
import yaml

from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.storage import Location

Node = dict[str, float]
AUTOSCALER_FLAG = "--autoscaling-config="
HEAD = "node:__internal_head__"


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


@dataclass(frozen=True)
class Allocation:
    """What each worker of a stage gets, and how many trials run at once."""

    cpus: int
    gpus: float
    trials_at_once: int

    def __str__(self) -> str:
        return f"{self.gpus:g} GPU and " * bool(self.gpus) + f"{self.cpus} CPU core(s)"

    def fit_on(self, node: Node) -> int:
        by_cpus = int(node.get("CPU", 0)) // self.cpus
        return min(by_cpus, int(node.get("GPU", 0)) * int(1 / self.gpus)) if self.gpus else by_cpus

    def waiting_for(self, workers: int) -> str:
        room = sum(map(self.fit_on, live_nodes()))
        return (
            f"for {workers} worker(s) with {self}. The nodes that are up have room for {room}, "
            "busy or not; `ray status` tells whether more are coming."
        )

    def applied_to(self, compute: ComputeSettings) -> ComputeSettings:
        device = "cuda" if self.gpus else "cpu"
        return compute.model_copy(update={"device": device, "cpus_per_worker": self.cpus})


@dataclass(frozen=True)
class Capacity:
    nodes: list[Node]
    """The head, and then the workers that are up or may come."""
    most_workers: int | None
    """Of those nodes at a time. None under an autoscaler whose limits cannot be seen from here."""

    @classmethod
    def find(cls) -> Self:
        live = sorted(live_nodes(), key=lambda node: HEAD not in node)
        if config := _autoscaler_config():
            nodes, most = live[:1], config["max_workers"]
            for name, kind in config["available_node_types"].items():
                count = kind.get("max_workers", 0 if name == config["head_node_type"] else most)
                nodes += [kind.get("resources", {})] * min(count, most)
            return cls(nodes, most)
        # Every autoscaler names its nodes in this variable. KubeRay's runs in another container.
        return cls(live, None if "RAY_CLOUD_INSTANCE_ID" in os.environ else len(live) - 1)

    def allocate(self, compute: ComputeSettings, workers: int, trials: int) -> Allocation:
        has_gpus = any(node.get("GPU") for node in self.nodes)
        if compute.device == "cuda" or (compute.device == "auto" and has_gpus):
            cpus, gpus = compute.cpus_per_worker or 1, compute.gpus_per_worker
            if workers > 1 and gpus < 1:
                raise UserError("A trial's workers cannot share a GPU: set gpus_per_worker to 1.")
        else:
            cores = [int(node.get("CPU", 0)) for node in self.nodes]
            even = max(min(self._total(cores) // (workers * trials), max(cores)), 1)
            cpus, gpus = compute.cpus_per_worker or even, 0
        each = Allocation(cpus, gpus, trials)
        if self.most_workers is None:
            return each
        room = self._total([each.fit_on(node) for node in self.nodes])
        if room < workers:
            most = {key: max(node.get(key, 0) for node in self.nodes) for key in ("GPU", "CPU")}
            raise UserError(
                f"A trial needs {workers} worker(s) with {each}, but there can be only {room}: on "
                f"up to {1 + self.most_workers} machine(s) with at most {most['GPU']:g} GPU and "
                f"{most['CPU']:g} CPU each. Change --workers, --compute.device or "
                "--compute.cpus-per-worker, or allow the cluster more or larger nodes."
            )
        return Allocation(cpus, gpus, min(room // workers, trials))

    def check_reaches(self, place: Location, compute: ComputeSettings) -> None:
        if place.is_local and self.most_workers != 0 and not compute.shared_folders:
            raise UserError(
                f"{place} is a folder on this machine, and the cluster has others. Use a URI such "
                "as s3://bucket/i2i, or --compute.shared-folders true if every node mounts it."
            )

    def _total(self, by_node: list[int]) -> int:
        head, *workers = by_node
        return head + sum(sorted(workers, reverse=True)[: self.most_workers])


def _autoscaler_config() -> dict[str, Any] | None:
    """Ray has no call for it, so it is read from the file that this cluster's monitor was given."""
    cluster = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        for argument in arguments if cluster in arguments else []:
            if argument.startswith(AUTOSCALER_FLAG):
                path = (
                    Path(process.cwd()) / Path(argument.removeprefix(AUTOSCALER_FLAG)).expanduser()
                )
                return yaml.safe_load(path.read_bytes())
    return None
