"""How much work a device is given at once."""

import os

import torch

from i2i.methods.settings import MethodSettings

# Upper bounds for both methods at their default widths, for each pixel of each image.
TRAINING_NUMBERS = 12_000
INFERENCE_BYTES = 2048
COMPACT_NUMBERS = 30  # In training, for each pixel of a crop and each channel of the width.
MOST_FOR_INFERENCE = 2**32
CPU_INFERENCE_BYTES = 2**31
CPU_INFERENCE_PIXELS = 4 * 256**2  # More would only push the feature maps out of the caches.
MOST_IMAGES = {"cuda": 32, "cpu": 8}


def inference_bytes(device: torch.device) -> int:
    """Of a GPU's memory. Training leaves this much free for its validations."""
    if device.type != "cuda":
        return 0
    return min(torch.cuda.get_device_properties(device).total_memory // 8, MOST_FOR_INFERENCE)


def inference_batch(device: torch.device, size: int) -> int:
    pixels = inference_bytes(device) // INFERENCE_BYTES or CPU_INFERENCE_PIXELS
    return min(max(pixels // size**2, 1), MOST_IMAGES[device.type])


def untiled_pixels(device: torch.device) -> int:
    """The most pixels that are translated in one pass."""
    return (inference_bytes(device) or CPU_INFERENCE_BYTES) // INFERENCE_BYTES


def cpu_training_samples(method: MethodSettings, size: int, precision: torch.dtype) -> int:
    """How many samples fit at once, which may be none.

    A GPU says when it is full, but a process that fills the host is killed. So this is a rule:
    half of the memory, shared among trials as the cores are.
    """
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    share = min(torch.get_num_threads() / (os.cpu_count() or 1), 1) / 2
    numbers = TRAINING_NUMBERS * size**2
    if method.is_compact:
        numbers = COMPACT_NUMBERS * method.compact_width * min(method.crop, size) ** 2
    return int(memory * share / (numbers * precision.itemsize))
