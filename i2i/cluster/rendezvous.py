"""How the workers of an embedded Ray find each other: through a file.

Torch's usual TCP store listens on every interface and asks DNS for its clients' names.
"""

import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


class FileRendezvous(TorchConfig):
    """A configuration of Train whose workers form their process group through a file."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True  # NCCL copies directly only between GPUs that it can see.

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="i2i-workers-")
        url = Path(self.folder.name, "store").as_uri()
        size = len(worker_group)
        joined = [
            worker_group.execute_single_async(rank, _join, backend_config, url, rank, size)
            for rank in range(size)
        ]
        ray.get(joined)

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        TorchConfig().backend_cls().on_shutdown(worker_group, backend_config)
        self.folder.cleanup()


def _join(config: TorchConfig, url: str, rank: int, size: int) -> None:
    timeout = timedelta(seconds=config.timeout_s)
    dist.init_process_group(config.backend, url, timeout, rank=rank, world_size=size)
