"""Translates an image that is too large for memory, with the result of a single pass.

Tiles that were normalised each by itself would show seams. So the network goes over all tiles one
section at a time: once for each norm in the section, to find its mean and variance over the whole
image, and once more for the output. The feature maps between sections lie on disk.
"""

import errno
import itertools
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from i2i.errors import UserError
from i2i.methods.translator import TileStage
from i2i.nn.norm import SHARED_STATISTICS, upcast
from i2i.storage.local import cache_folder

TILE_SIDE = 512
LEAST_TILE_SIDE = 64  # In a small feature map, or the margins would be most of the work.
Box = tuple[slice, slice]
Statistics = tuple[Tensor, Tensor]


class Tile(NamedTuple):
    """A part of a large image."""

    core: Box
    outer: Box
    """The core, with a margin as far as there is image."""

    def scale(self, y: Tensor) -> float:
        """Returns the scale of a feature map that was made from this tile.

        It is a power of two, and so exact.
        """
        return y.shape[2] / (self.outer[0].stop - self.outer[0].start)

    def core_of(self, y: Tensor) -> tuple[Box, Tensor]:
        """Returns where the core lies in the whole of such a map, and that part of `y`."""
        (rows, columns), (above, before) = (
            [slice(int(s.start * self.scale(y)), int(s.stop * self.scale(y))) for s in box]
            for box in self
        )
        top, left = rows.start - above.start, columns.start - before.start
        height, width = rows.stop - rows.start, columns.stop - columns.start
        return (rows, columns), y[:, :, top : top + height, left : left + width]


class Spool:
    """One feature map in a file that has no name, so that nothing is left behind."""

    def __init__(self, shape: tuple[int, int], like: Tensor, files: ExitStack) -> None:
        self.shape, self.like = shape, like.new_empty(like.shape[1])
        self.file = files.enter_context(tempfile.TemporaryFile(dir=cache_folder()))  # noqa: SIM115

    def _offset(self, row: int, column: int) -> int:
        return (row * self.shape[1] + column) * self.like.nbytes

    def write(self, box: Box, x: Tensor) -> None:
        """Stores a part of the map."""
        rows = x[0].permute(1, 2, 0).contiguous().cpu().view(torch.uint8).numpy()
        for row, data in enumerate(rows, start=box[0].start):
            if os.pwrite(self.file.fileno(), data, self._offset(row, box[1].start)) < data.nbytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read(self, box: Box) -> Tensor:
        """Reads a part of the map."""
        shape = (*(side.stop - side.start for side in box), len(self.like))
        x = torch.empty(shape, dtype=self.like.dtype)
        for row, data in enumerate(x.view(torch.uint8).numpy(), start=box[0].start):
            os.preadv(self.file.fileno(), [data], self._offset(row, box[1].start))
        return x.to(self.like.device)[None].permute(0, 3, 1, 2)


@dataclass
class _Unmeasured(Exception):
    """Ends a tile's pass at the first norm whose statistics are not yet known."""

    x: Tensor


def in_tiles(
    tile_stages: Sequence[TileStage],
    shape: tuple[int, int],
    read: Callable[[Box], Tensor],
    write: Callable[[Box, Tensor], None],
) -> None:
    """Runs the stages over an image in tiles.

    `read` gives any part of the image, and `write` takes each part of the result.
    """
    height = shape[0]
    with ExitStack() as files:
        earlier: Spool | None = None
        for number, stage in enumerate(tile_stages, start=1):
            side = stage.tile_side or max(TILE_SIDE * shape[0] // height, LEAST_TILE_SIDE)
            tiles = _tiles(shape, side, stage.reach)
            known = _measure(stage, tiles, read)
            spool: Spool | None = None
            for tile in tiles:
                y = _run(stage, read(tile.outer), known)
                if number < len(tile_stages) and spool is None:
                    scale = tile.scale(y)
                    spool = Spool((int(shape[0] * scale), int(shape[1] * scale)), y, files)
                try:
                    (spool.write if spool else write)(*tile.core_of(y))
                except OSError as error:
                    raise UserError(
                        f"Cannot keep a large image's features in {cache_folder()}: {error}. They "
                        "take up to 200 bytes a pixel. Set $I2I_CACHE to a larger disk."
                    ) from error
            if earlier:
                earlier.file.close()
            if spool:
                earlier, shape, read = spool, spool.shape, spool.read


def _tiles(shape: tuple[int, int], side: int, reach: int) -> list[Tile]:
    def spans(length: int) -> list[tuple[slice, slice]]:
        cores = (slice(first, min(first + side, length)) for first in range(0, length, side))
        return [(c, slice(max(c.start - reach, 0), min(c.stop + reach, length))) for c in cores]

    grid = itertools.product(*map(spans, shape))
    return [Tile((down[0], across[0]), (down[1], across[1])) for down, across in grid]


def _measure(
    stage: TileStage, tiles: list[Tile], read: Callable[[Box], Tensor]
) -> list[Statistics]:
    known: list[Statistics] = []
    while True:
        sums: Tensor | None = None
        for tile in tiles:
            try:
                _run(stage, read(tile.outer), known)
            except _Unmeasured as reached:
                # In place: a small tensor kept from each tile splits the heap's large free blocks,
                # and memory then grows with the number of tiles.
                sums = _add_sums(sums, tile.core_of(reached.x)[1])
            else:
                return known
        assert sums is not None
        count, total, squares = sums
        mean = total / count
        known.append((mean.float(), (squares / count - mean.square()).clamp(min=0).float()))


def _add_sums(sums: Tensor | None, x: Tensor) -> Tensor:
    """For each channel, the count, the sum and the sum of squares. Only float64 can hold these."""
    x, count = upcast(x), x[0, 0].numel()
    mean = x.mean(dim=(0, 2, 3))
    variance = (x - mean[:, None, None]).square_().mean(dim=(0, 2, 3)).double()
    mean = mean.double()
    own = count * torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
    return own if sums is None else sums.add_(own)


def _run(stage: TileStage, x: Tensor, known: list[Statistics]) -> Tensor:
    in_turn = iter(known)

    def statistics(x: Tensor) -> Statistics:
        if (own := next(in_turn, None)) is None:
            raise _Unmeasured(x)
        return own

    token = SHARED_STATISTICS.set(statistics)
    try:
        return stage.run(x)
    finally:
        SHARED_STATISTICS.reset(token)
