"""A process in which torch sees a GPU that runs no kernel.

Torch's allocator, CUDA graphs, argument checks and compiler are the real ones there. The host reads
zeros from the device, so nothing can be learned about values or speed.
"""

import ctypes
import multiprocessing
import re
import sys
import sysconfig
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch._meta_registrations import calc_conv_nd_return_shape
from torch._prims_common import suggest_memory_format

from i2i.runtime.environment import environment
from tests.support import run

PACKAGES = Path(sysconfig.get_path("purelib"))
RUNTIME_HEADERS = PACKAGES / "nvidia/cu13/include"
DRIVER_HEADERS = PACKAGES / "triton/backends/nvidia/include"
TORCH_LIBRARIES = ("torch_cuda", "c10_cuda", "torch_python", "torch_cuda_linalg")
LIBRARY = "libcuda.so.1"
DRIVER_COUNTS = ("launches", "triton_launches", "host_waits", "replays")
convolution_counts = Counter()
overrides = []  # They last only as long as their library object does.


class Card(NamedTuple):
    mib: int
    capability: int


T4 = Card(mib=14_900, capability=75)  # Sold as 16 GB. It has no bfloat16.
L4 = Card(mib=22_500, capability=89)  # Sold as 24 GB.


def build_driver(folder):
    """Compiles driver.c, with a function that succeeds for each other call that torch can make."""
    own, source = folder / "driver.o", Path(__file__).with_name("driver.c")
    run("gcc", "-fPIC", "-c", source, f"-I{RUNTIME_HEADERS}", f"-I{DRIVER_HEADERS}", "-o", own)
    libraries = [PACKAGES / f"torch/lib/lib{name}.so" for name in TORCH_LIBRARIES]
    imported = run("nm", "--dynamic", "--undefined-only", *libraries).stdout
    wanted = re.findall(r" ((?:__cuda|cuda[A-Z]|cublas|cusolver|cu[A-Z])\w*)", imported)
    wanted += re.findall(r"\bcu[A-Z]\w+", (DRIVER_HEADERS / "cuda.h").read_text())
    missing = set(wanted) - set(run("nm", "--defined-only", own).stdout.split())
    others = folder / "others.c"
    others.write_text("".join(f"int {name}(void) {{ return 0; }}\n" for name in missing))
    run("gcc", "-fPIC", "-shared", own, others, f"-Wl,-soname,{LIBRARY}", "-o", folder / LIBRARY)
    (folder / "libcuda.so").symlink_to(LIBRARY)
    return folder


@contextmanager
def process_with(card, driver):
    """Gives a function that calls `function(*arguments)` in a process that has this card."""
    variables = {
        "LD_PRELOAD": str(driver / LIBRARY),
        "LD_LIBRARY_PATH": str(driver),
        "TRITON_LIBCUDA_PATH": str(driver),
        "STAND_IN_MIB": str(card.mib),
        "STAND_IN_SM": str(card.capability),
        # What is tuned on made-up timings must not reach a real run's caches.
        "TORCHINDUCTOR_CACHE_DIR": str(driver / "inductor"),
        "TRITON_CACHE_DIR": str(driver / "triton"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with environment(variables):
            pool.submit(_replace_cudnn).result()
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def counts():
    """Returns what the driver and the convolutions have counted so far."""
    driver = ctypes.CDLL(LIBRARY)
    own = {name: ctypes.c_long.in_dll(driver, name).value for name in DRIVER_COUNTS}
    return Counter(own) + convolution_counts


def _replace_cudnn():
    """cuDNN needs a real driver. These give results of its shapes and memory formats."""
    overrides.append(library := torch.library.Library("aten", "IMPL"))
    with warnings.catch_warnings(action="ignore"):
        library.impl("convolution", _convolution, "CUDA")
        library.impl("convolution_backward", _convolution_backward, "CUDA")
        library.impl("cudnn_batch_norm", _batch_norm, "CUDA")
        library.impl("cudnn_batch_norm_backward", _batch_norm_backward, "CUDA")
    torch.backends.cuda.enable_cudnn_sdp(False)
    as_bool = torch.Tensor.__bool__

    def outputs_are_finite(tensor):  # The evaluator would take the device's zero for a "no".
        return as_bool(tensor) or sys._getframe(1).f_code.co_name == "_observe"

    torch.Tensor.__bool__ = outputs_are_finite


def _in_one_format(x, weight, *others):
    formats = {suggest_memory_format(x), suggest_memory_format(weight)}
    chosen = torch.channels_last if torch.channels_last in formats else torch.contiguous_format
    tensors = (x, weight, *others)
    assert len({(each.device, each.dtype) for each in tensors}) == 1
    copies = sum(not each.is_contiguous(memory_format=chosen) for each in tensors)
    convolution_counts.update(
        convolutions=1, layout_copies=copies, channels_first=int(chosen != torch.channels_last)
    )
    return chosen, [each.contiguous(memory_format=chosen) for each in tensors]


def _convolution(x, weight, bias, stride, padding, dilation, transposed, extra, groups):
    chosen, (x, weight) = _in_one_format(x, weight)
    shape = calc_conv_nd_return_shape(
        x, weight, stride, padding, dilation, transposed, groups, extra if transposed else None
    )
    y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=chosen)
    assert bias is None or bias.dtype == x.dtype
    return y if bias is None else y.add_(bias[:, None, None])


def _convolution_backward(gradient, x, weight, *rest):
    chosen, (x, weight, gradient) = _in_one_format(x, weight, gradient)
    for_x, for_weight, for_bias = rest[-1]
    return (
        torch.empty_like(x, memory_format=chosen) if for_x else None,
        torch.empty_like(weight, memory_format=chosen) if for_weight else None,
        gradient.sum((0, 2, 3)) if for_bias else None,
    )


def _batch_norm(x, *rest):
    return *torch.native_batch_norm(x, *rest), x.new_empty(0, dtype=torch.uint8)


def _batch_norm_backward(x, gradient, *rest):
    *statistics, epsilon, _ = rest
    backward = torch.ops.aten.native_batch_norm_backward
    return backward(gradient, x, *statistics, True, epsilon, [True] * 3)
