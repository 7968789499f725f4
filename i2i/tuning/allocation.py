"""The share of the hardware that each worker of a stage gets."""

from collections.abc import Mapping
from dataclasses import dataclass

from i2i.config import ComputeSettings
from i2i.methods.settings import MethodSettings

MOST_TRIALS_PER_GPU = 4
TRIAL_BYTES = 8 * 2**30  # For a compact trial's validations, images and libraries, with a margin.
NUMBER_BYTES = 8  # For each number of its step: a float32, and as much again for workspaces.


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
        own = {"cpus_per_worker": self.cpus, "gpus_per_worker": self.gpus or None}
        return compute.model_copy(update=own | {"device": "cuda" if self.gpus else "cpu"})


def trials_per_gpu(method: MethodSettings, size: int, gpu_bytes: int, wanted: int) -> int:
    """Returns how many trials of a method should share a GPU, up to the number wanted.

    Only compact networks leave a GPU idle enough for that to pay.
    """
    if not method.is_compact:
        return 1
    needed = TRIAL_BYTES + NUMBER_BYTES * method.batch_size * method.training_numbers(size)
    return max(min(gpu_bytes // needed, wanted, MOST_TRIALS_PER_GPU), 1)
