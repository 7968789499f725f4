"""Translates a file or a tree of files."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np
from PIL import Image
from torch import Tensor

from i2i.data.ahead import ahead, threads_for
from i2i.data.folders import read_in_batches
from i2i.data.images import encode_png
from i2i.data.layout import image_files
from i2i.data.shards import Rejected
from i2i.errors import UserError
from i2i.inference.model import Model
from i2i.storage import Location


def translate_files(
    model: Model, style: Tensor, targets: dict[Location, Location], *, native: bool
) -> list[Rejected]:
    """Reads, translates and writes side by side. Returns the files that could not be read."""
    rejected: list[Rejected] = []
    together = 1 if native else model.batch_size

    def prepare(image: Image.Image) -> tuple[np.ndarray, tuple[int, int]]:
        return np.asarray(image) if native else model.translator.view.pixels(image), image.size

    def translated() -> Iterator[tuple[Location, np.ndarray, tuple[int, int]]]:
        for batch in read_in_batches(list(targets), prepare, together, rejected):
            inputs, sizes = zip(*batch.values(), strict=True)
            yield from zip(batch, model.translate(np.stack(inputs), style), sizes, strict=True)

    def write(file: Location, pixels: np.ndarray, size: tuple[int, int]) -> None:
        image = Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)
        targets[file].write(encode_png(image))

    threads = min(threads_for(next(iter(targets.values()))), together)
    for _ in ahead(lambda output: write(*output), translated(), threads, 2 * together):
        pass
    return rejected


def output_names(source: Location, out: Location) -> dict[Location, Location]:
    if source.is_file():
        inputs = {source.name: source}
    else:
        inputs = {file.path: source / file.path for file in image_files(source)}
        if out.path.startswith(f"{source.path}/"):
            raise UserError(f"--out must lie outside {source}, or outputs would mix with inputs.")
    names = {path: str(PurePosixPath(path).with_suffix(".png")) for path in inputs}
    # cat.jpg and cat.png keep their extensions, as cat.jpg.png and cat.png.png.
    while len(uses := Counter(name.casefold() for name in names.values())) < len(names):
        longer = {p: f"{p}.png" for p, name in names.items() if uses[name.casefold()] > 1}
        if longer.items() <= names.items():  # They differ by letter case alone.
            break
        names |= longer
    targets = {file: out / names[path] for path, file in inputs.items()}
    originals = {_resolved(file) for file in targets}
    for target in targets.values():
        if _resolved(target) in originals:
            raise UserError(f"{target} is an input and would be overwritten. Use another --out.")
    return targets


def _resolved(file: Location) -> str:
    return os.path.realpath(file.path) if file.is_local else str(file)
