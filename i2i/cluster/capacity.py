"""What the cluster has or can grow to, and each worker's share of it."""

import os
from dataclasses import dataclass
from typing import Self

import ray

from i2i.cluster.internals import HEAD, autoscaler_config
from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.storage.location import Location
from i2i.tuning.allocation import Allocation

Node = dict[str, float]


def live_nodes() -> list[Node]:
    """Returns the resources of each node that is up."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


@dataclass(frozen=True)
class Capacity:
    """The nodes that a cluster has or can grow to."""

    nodes: list[Node]
    """The head, and then the workers that are up or may come."""
    most_workers: int | None
    """The most workers at a time, or None under an autoscaler whose limits cannot be seen."""

    @classmethod
    def find(cls) -> Self:
        """Asks the connected cluster and its autoscaler for their nodes."""
        live = sorted(live_nodes(), key=lambda node: HEAD not in node)
        if config := autoscaler_config():
            nodes, most = live[:1], config["max_workers"]
            for name, kind in config["available_node_types"].items():
                count = kind.get("max_workers", 0 if name == config["head_node_type"] else most)
                nodes += [kind.get("resources", {})] * min(count, most)
            return cls(nodes, most)
        # Every autoscaler names its nodes in this variable. KubeRay's runs in another container.
        return cls(live, None if "RAY_CLOUD_INSTANCE_ID" in os.environ else len(live) - 1)

    def allocate(self, compute: ComputeSettings, workers: int, trials: int) -> Allocation:
        """Returns each worker's share of the nodes, or refuses if a trial cannot fit."""
        has_gpus = any(node.get("GPU") for node in self.nodes)
        if compute.device == "cuda" or (compute.device == "auto" and has_gpus):
            cpus, gpus = compute.cpus_per_worker or 1, compute.gpus_per_worker or 1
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
        """Refuses a local path that the other nodes could not read."""
        if place.is_local and self.most_workers != 0 and not compute.shared_folders:
            raise UserError(
                f"{place} is a folder on this machine, and the cluster has others. Use a URI such "
                "as s3://bucket/i2i, or --compute.shared-folders true if every node mounts it."
            )

    def _total(self, by_node: list[int]) -> int:
        head, *workers = by_node
        return head + sum(sorted(workers, reverse=True)[: self.most_workers])


def waiting_for(allocation: Allocation, workers: int) -> str:
    """Returns the end of a sentence on the workers that are being waited for."""
    room = sum(map(allocation.fit_on, live_nodes()))
    return (
        f"for {workers} worker(s) with {allocation}. The nodes that are up have room for {room}, "
        "busy or not; `ray status` tells whether more are coming."
    )
