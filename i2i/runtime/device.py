"""What `auto` means on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch

from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.runtime.compilation import can_compile
from i2i.runtime.memory import limit_gpu_share

# Compiling for inference takes up to a minute, and saves under a millisecond an image at 256².
PIXELS_TO_REPAY_COMPILING = 40_000 * 256**2
LEAST_DRIVERS = {"12": 525, "13": 580}  # NVIDIA's, for each major version of CUDA.


@dataclass(frozen=True)
class Execution:
    """How networks are run: on which device, in which precision, and whether compiled."""

    device: torch.device
    precision: torch.dtype = torch.float32
    compile: bool = False
    cuda_graph: bool = False
    micro_batch: int | None = None
    lacks_compiler: bool = False

    @classmethod
    def choose(cls, settings: ComputeSettings, worth_compiling: bool = True) -> Self:
        """Returns what the settings mean on this machine."""
        device = choose_device(settings.device)
        on_gpu = device.type == "cuda"
        if settings.precision != "auto":
            precision = getattr(torch, settings.precision)
        else:
            precision = torch.bfloat16 if _has_bfloat16(device) else torch.float32
        if on_gpu and precision == torch.bfloat16 and not _has_bfloat16(device):
            raise UserError(
                f"The {torch.cuda.get_device_name()} has no bfloat16. Leave out "
                "--compute.precision, and it will use float32."
            )
        wanted = on_gpu and worth_compiling if settings.compile is None else settings.compile
        compiled = wanted and can_compile(device)
        graphed = on_gpu and settings.cuda_graph
        return cls(device, precision, compiled, graphed, settings.micro_batch, wanted != compiled)

    @classmethod
    def for_inference(cls, settings: ComputeSettings, pixels: float = 0) -> Self:
        """Returns the same for translating, which is compiled only if there are enough pixels to
        repay it.
        """
        chosen = cls.choose(settings, worth_compiling=pixels >= PIXELS_TO_REPAY_COMPILING)
        # A model's weights are float32, so nothing is gained above that.
        precision = torch.float32 if chosen.precision == torch.float64 else chosen.precision
        return replace(chosen, precision=precision, cuda_graph=False)

    def simpler_forms(self) -> list[Self]:
        """Returns this form and those to fall back on, down to eager without a CUDA graph."""
        return [
            replace(self, compile=compiles, cuda_graph=graphed)
            for compiles in dict.fromkeys([self.compile, False])
            for graphed in dict.fromkeys([self.cuda_graph, False])
        ]

    def __str__(self) -> str:
        on_gpu = self.device.type == "cuda"
        hardware = (
            torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU thread(s)"
        )
        return f"{hardware}, {self.precision_name}, {self.form_name}"

    @property
    def form_name(self) -> str:
        """Whether it is compiled, and whether it is a CUDA graph, in words."""
        eager = "eager (no compiler works)" if self.lacks_compiler else "eager"
        form = "compiled" if self.compile else eager
        return f"{form} with a CUDA graph" if self.cuda_graph else form

    @property
    def precision_name(self) -> str:
        """The precision as the settings name it."""
        return str(self.precision).removeprefix("torch.")

    @property
    def dtype(self) -> torch.dtype:
        """The type of the weights, the batches and the losses."""
        return torch.promote_types(self.precision, torch.float32)


def choose_device(name: str = "auto") -> torch.device:
    """Returns the device that `auto`, `cpu` or `cuda` means on this machine."""
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        raise UserError(f"torch finds no GPU here. {driver_remedy()}, or use --compute.device cpu.")
    return torch.device("cpu")


def driver_remedy() -> str:
    """Returns the start of a sentence on what this build of torch needs to see a GPU."""
    if not torch.version.cuda:
        return "Install a build of torch for CUDA"
    major = torch.version.cuda.partition(".")[0]
    least = f" ({LEAST_DRIVERS[major]} or later)" if major in LEAST_DRIVERS else ""
    return f"Check that `nvidia-smi` shows a driver for CUDA {major}{least}"


@contextmanager
def without_tf32() -> Iterator[None]:
    """Makes a GPU's convolutions use full float32 for a while."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def use_share(compute: ComputeSettings) -> None:
    """Limits torch to the cores, and the share of a GPU, that this worker was given."""
    if compute.cpus_per_worker:
        torch.set_num_threads(compute.cpus_per_worker)
    if compute.gpus_per_worker and choose_device(compute.device).type == "cuda":
        limit_gpu_share(compute.gpus_per_worker)
