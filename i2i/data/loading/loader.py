"""Brings training images to the device before the step that needs them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from i2i.data.dataset.cache import Images
from i2i.data.images.tensors import upload
from i2i.data.images.transforms import Place
from i2i.runtime.memory import free_gpu_bytes
from i2i.storage.prefetch import REMOTE_THREADS, prefetch

RESIDENT_SHARE = 0.2  # Of the GPU's free memory, for one view of the training images.
UPLOAD_IMAGES = 256
AHEAD_BYTES = 2**28


class ImagePool:
    """One view of the training images of each domain, held on the GPU if there is room."""

    def __init__(self, domains: Sequence[Images], device: torch.device) -> None:
        self.domains = domains
        self.device = device
        self.counts = [len(images) for images in domains]
        self.starts = np.cumsum([0, *self.counts])
        self.example = domains[0].read(0)
        self.resident: Tensor | None = None
        needed = sum(self.counts) * self.example.nbytes
        self.crops = any(images.crop for images in domains)
        on_gpu = device.type == "cuda" and not self.crops
        if on_gpu and needed < RESIDENT_SHARE * free_gpu_bytes(device):
            self.make_resident()

    def make_resident(self) -> None:
        """Copies all the images to the device."""
        shape = (sum(self.counts), *self.example.shape)
        self.resident = torch.empty(
            shape, dtype=getattr(torch, self.example.dtype.name), device=self.device
        )
        for start, images in zip(self.starts, self.domains, strict=False):
            for first in range(0, len(images), UPLOAD_IMAGES):
                part = torch.from_numpy(images[first : first + UPLOAD_IMAGES])
                self.resident[start + first : start + first + len(part)] = part


class BatchIndices(NamedTuple):
    """The images that one step trains on."""

    pool: ImagePool
    domains: Sequence[int]
    rows: Sequence[int]
    places: Sequence[Place]

    def read(self) -> np.ndarray:
        """Reads the pixels, or only their rows if the pool is on the GPU.

        Any thread may call it.
        """
        if self.pool.resident is not None:
            return self.pool.starts[list(self.domains)] + self.rows
        domains = (self.pool.domains[domain] for domain in self.domains)
        picked = zip(domains, self.rows, self.places, strict=True)
        return np.stack([of.crop(n, place) if of.crop else of.read(n) for of, n, place in picked])

    def on_device(self, read: np.ndarray) -> Tensor:
        """Returns the pixels on the device, from the result of `read`."""
        tensor = upload(read, self.pool.device)
        return tensor if self.pool.resident is None else self.pool.resident[tensor]


Plan = Callable[[int], tuple[BatchIndices, Callable[[Tensor], dict[str, Tensor]]]]
"""For a step, the images that it needs, and what makes them its batch."""


def batches(plan: Plan, first_step: int) -> Iterator[dict[str, Tensor]]:
    """Yields the batches from `first_step` on.

    Each is known beforehand, so its images are read well ahead of its step.
    """
    indices, _ = plan(first_step)
    room = AHEAD_BYTES // (2 * len(indices.rows) * indices.pool.example.nbytes)
    threads = min(max(room, 1), REMOTE_THREADS)
    plans = map(plan, itertools.count(first_step))
    for (indices, finish), read in prefetch(lambda each: (each, each[0].read()), plans, threads):
        yield finish(indices.on_device(read))
