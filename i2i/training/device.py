"""What `auto` means on this machine."""

from dataclasses import dataclass
from typing import Self

import torch

from i2i.config import ComputeSettings
from i2i.errors import UserError


@dataclass(frozen=True)
class Execution:
    device: torch.device
    precision: torch.dtype = torch.float32
    compile: bool = False
    cuda_graph: bool = False

    @classmethod
    def choose(cls, settings: ComputeSettings) -> Self:
        device = choose_device(settings.device)
        on_gpu = device.type == "cuda"
        if settings.precision != "auto":
            precision = getattr(torch, settings.precision)
        elif on_gpu and torch.cuda.is_bf16_supported(including_emulation=False):
            precision = torch.bfloat16
        else:
            precision = torch.float32
        compiled = on_gpu if settings.compile is None else settings.compile
        return cls(device, precision, compiled, on_gpu and settings.cuda_graph)

    def __str__(self) -> str:
        on_gpu = self.device.type == "cuda"
        hardware = (
            torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
        )
        form = ("compiled" if self.compile else "eager") + ", CUDA graph" * self.cuda_graph
        return f"{hardware}, {str(self.precision).removeprefix('torch.')}, {form}"

    @property
    def dtype(self) -> torch.dtype:
        """Of the weights, the batches and the losses."""
        return torch.promote_types(self.precision, torch.float32)


def choose_device(name: str = "auto") -> torch.device:
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        raise UserError("torch finds no GPU here. Check the driver, or use --compute.device cpu.")
    return torch.device("cpu")
