"""How much work a device is given at once."""

import os

import torch

INFERENCE_BYTES = 2048  # An upper bound for each pixel of each image, at the default widths.
MOST_FOR_INFERENCE = 2**32
CPU_INFERENCE_BYTES = 2**31
CPU_INFERENCE_PIXELS = 4 * 256**2  # More would only push the feature maps out of the caches.
MOST_IMAGES = {"cuda": 32, "cpu": 8}
CONTEXT_BYTES = 2**29  # What CUDA itself takes on a GPU for each process, roughly.


def limit_gpu_share(share: float) -> None:
    """Keeps this process to a share of its GPU's memory, so that trials can run side by side."""
    total = torch.cuda.get_device_properties().total_memory
    fraction = 1.0 if share == 1 else max(share - CONTEXT_BYTES / total, share / 2)
    torch.cuda.set_per_process_memory_fraction(fraction)


def gpu_bytes(device: torch.device) -> int:
    """Returns how much of a GPU's memory this process may use."""
    total = torch.cuda.get_device_properties(device).total_memory
    return int(total * torch.cuda.get_per_process_memory_fraction(device))


def free_gpu_bytes(device: torch.device) -> int:
    """Returns how much more of a GPU's memory this process can take."""
    unused_share = gpu_bytes(device) - torch.cuda.memory_reserved(device)
    return min(torch.cuda.mem_get_info(device)[0], unused_share)


def inference_bytes(device: torch.device) -> int:
    """Returns how much of a GPU's memory inference may use.

    Training leaves this much free for its validations.
    """
    if device.type != "cuda":
        return 0
    return min(gpu_bytes(device) // 8, MOST_FOR_INFERENCE)


def inference_batch(device: torch.device, size: int) -> int:
    """Returns how many images of this size are translated or scored at once."""
    pixels = inference_bytes(device) // INFERENCE_BYTES or CPU_INFERENCE_PIXELS
    return min(max(pixels // size**2, 1), MOST_IMAGES[device.type])


def untiled_pixels(device: torch.device) -> int:
    """Returns the most pixels that are translated in one pass."""
    return (inference_bytes(device) or CPU_INFERENCE_BYTES) // INFERENCE_BYTES


def cpu_training_samples(numbers: int, precision: torch.dtype) -> int:
    """Returns how many samples of so many numbers each fit in memory at once, which may be none.

    A GPU says when it is full, but a process that fills the host is killed. So this is a rule:
    half of the memory, shared among trials as the cores are.
    """
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    share = min(torch.get_num_threads() / (os.cpu_count() or 1), 1) / 2
    return int(memory * share / (numbers * precision.itemsize))
