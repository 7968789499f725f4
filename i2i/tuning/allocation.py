"""The share of the hardware that each worker of a stage gets."""

from collections.abc import Mapping
from dataclasses import dataclass

from i2i.config import ComputeSettings


@dataclass(frozen=True)
class Allocation:
    """What each worker of a stage gets, and how many trials run at once."""

    cpus: int
    gpus: float
    trials_at_once: int

    def __str__(self) -> str:
        cores = f"{self.cpus} CPU core(s)"
        return f"{self.gpus:g} GPU and {cores}" if self.gpus else cores

    def fit_on(self, node: Mapping[str, float]) -> int:
        """Returns how many such workers fit on a node with these resources."""
        by_cpus = int(node.get("CPU", 0)) // self.cpus
        return min(by_cpus, int(node.get("GPU", 0)) * int(1 / self.gpus)) if self.gpus else by_cpus

    def applied_to(self, compute: ComputeSettings) -> ComputeSettings:
        """Returns the settings with this share's device and cores."""
        device = "cuda" if self.gpus else "cpu"
        return compute.model_copy(update={"device": device, "cpus_per_worker": self.cpus})
