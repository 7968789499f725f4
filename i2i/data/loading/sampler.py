"""Batches as a function of (seed, step), cut and flipped on the device.

Each sample has its own random stream, named by its place in the global batch. So there is no
loader state to store, and the number of workers does not change what is drawn.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from i2i.data.images.tensors import from_pixels, upload
from i2i.data.images.transforms import CENTRE, View
from i2i.data.loading.loader import BatchIndices, ImagePool


@dataclass(frozen=True)
class StepSampler:
    """The random numbers and the crops for this worker's share of one step's batch."""

    seed: int
    step: int
    places: range
    pool: Callable[[View], ImagePool]
    device: torch.device
    dtype: torch.dtype

    @functools.cached_property
    def streams(self) -> list[np.random.Generator]:
        """A random generator for each of this worker's samples."""
        return [np.random.default_rng([self.seed, self.step, place]) for place in self.places]

    def in_epoch_order(self, count: int, batch_size: int) -> list[int]:
        """Returns rows that visit each of `count` images once before any comes again."""
        turns = [divmod(self.step * batch_size + place, count) for place in self.places]
        return [_shuffled(self.seed, epoch, count)[turn] for epoch, turn in turns]

    def batch_indices(
        self, pool: ImagePool, domains: Sequence[int], rows: Sequence[int]
    ) -> BatchIndices:
        """Describes the images to read: the first of every sample, then the second of every sample,
        and so on.
        """
        if not pool.crops:
            return BatchIndices(pool, domains, rows, [CENTRE] * len(rows))
        each = len(rows) // len(self.streams)
        places = [(s.random(), s.random()) for _ in range(each) for s in self.streams]
        return BatchIndices(pool, domains, rows, places)

    def numbers(self, values: ArrayLike) -> Tensor:
        """Returns the values as a tensor on the device."""
        return upload(values, self.device, self.dtype)

    def normal(self, shape: tuple[int, ...]) -> Tensor:
        """Draws normal noise for each sample.

        It is made on the device, since it can be far larger than the images.
        """
        noise = torch.empty((len(self.places), *shape), device=self.device, dtype=self.dtype)
        generator = torch.Generator(self.device)
        for sample, stream in zip(noise, self.streams, strict=True):
            sample.normal_(generator=generator.manual_seed(int(stream.integers(2**63))))
        return noise

    def crop(self, pixels: Tensor, size: int, flip: bool) -> Tensor:
        """Cuts a random square from each image, and mirrors half of them."""
        lines = []
        for stream in self.streams:
            top, left = stream.integers(pixels.shape[1] - size + 1, size=2)
            direction = -1 if stream.random() < 0.5 and flip else 1
            lines.append([top + np.arange(size), left + np.arange(size)[::direction]])
        rows, columns = upload(lines, self.device).unbind(1)
        samples = torch.arange(len(pixels), device=self.device)[:, None, None]
        return from_pixels(pixels[samples, rows[:, :, None], columns[:, None, :]], self.dtype)

    def zoom(self, pixels: Tensor, probability: float, flip: bool) -> Tensor:
        """Gives some images a resized crop (area 0.8–1, aspect 0.9–1.1), and mirrors half."""
        transforms = []
        for stream in self.streams:
            width, height = _crop_shape(stream) if stream.random() < probability else (1.0, 1.0)
            x, y = stream.uniform(-1, 1, size=2) * (1 - width, 1 - height)
            direction = -1 if stream.random() < 0.5 and flip else 1
            transforms.append([[direction * width, 0, x], [0, height, y]])
        images = from_pixels(pixels, self.dtype)
        grid = F.affine_grid(self.numbers(transforms), list(images.shape), align_corners=False)
        # Bicubic, because a second bilinear pass would teach the critic that real images are soft.
        images = F.grid_sample(images, grid, "bicubic", "border", align_corners=False)
        return images.clamp(-1, 1).contiguous(memory_format=torch.channels_last)


@functools.lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[epoch])).permutation(count)


def _crop_shape(stream: np.random.Generator) -> tuple[float, float]:
    while True:
        area, aspect = stream.uniform(0.8, 1), math.exp(stream.uniform(*np.log([0.9, 1.1])))
        width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if max(width, height) <= 1:
            return width, height
