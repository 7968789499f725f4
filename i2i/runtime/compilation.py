"""Whether this machine can compile, and one compilation for all of a sweep's trials."""

import functools
import hashlib
import platform
from collections.abc import Callable
from typing import Any

import torch
from filelock import FileLock

from i2i.storage.local import cache_folder
from i2i.storage.location import Location


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the function compiled as one graph, for fixed shapes."""
    import torch._inductor.config  # Slow to import, and eager work has no use for it.

    # One function is compiled for each batch size and set of gradients that it is used with, and
    # a critic alone can reach torch's limit of eight.
    torch._dynamo.config.recompile_limit = 32
    # Left to itself, the compiler gives up channels-last where a convolution halves its channels.
    torch._inductor.config.force_layout_optimization = True
    return torch.compile(function, fullgraph=True, dynamic=False)


@functools.cache
def can_compile(device: torch.device) -> bool:
    """Returns whether compiling works here, by trying it.

    It takes a C++ compiler, or a C compiler and a GPU that Triton supports.
    """
    try:
        compiled(lambda x: x + 1)(torch.zeros(1, device=device))
    except Exception:  # Each missing part has an exception of its own.
        return False
    return True


def share_compilation(
    store: Location, device: torch.device, compile_all: Callable[[], None]
) -> None:
    """Runs `compile_all` on top of what other trials left in `store`, and adds what was new."""
    on_gpu = device.type == "cuda"
    hardware = torch.cuda.get_device_name() if on_gpu else torch.backends.cpu.get_cpu_capability()
    folder = store / _digest(torch.__version__, platform.python_version(), hardware, str(device))

    def archives() -> list[str]:
        return [name for name in folder.children() if name.endswith(".bin")]

    def compile_and_store() -> None:
        compile_all()
        if saved := torch.compiler.save_cache_artifacts():
            archive, contents = saved
            file = folder / f"{_digest(*sorted(set(contents.inductor_artifacts)))}.bin"
            if not file.exists():
                file.write(archive)

    # Of the trials that start together on a node, one compiles with all of its cores.
    with FileLock(cache_folder() / f"compiling-{_digest(str(folder))}.lock"):
        if not (names := archives()):
            compile_and_store()
            return
    for name in names:
        torch.compiler.load_cache_artifacts((folder / name).read())
    compile_and_store()


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
