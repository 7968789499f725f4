"""Translates a file or a tree of files."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from PIL import Image
from torch import Tensor

from i2i.config import ComputeSettings
from i2i.data.ahead import ahead, threads_for
from i2i.data.folders import read_in_batches
from i2i.data.images import decode, encode_png
from i2i.data.shards import Rejected
from i2i.errors import UserError
from i2i.inference.card import read_card
from i2i.inference.model import Model
from i2i.storage import File, Location
from i2i.training.device import Execution

Targets = dict[Location, Location]


@dataclass(frozen=True)
class Request:
    """A model and what is asked of it, in a form that can go to another machine."""

    model: Location
    to: str | None
    theta: float | None
    reference: bytes | None
    seed: int
    native: bool

    def load(self, compute: ComputeSettings, images: int) -> Model:
        # Native sizes vary, and each would be compiled anew.
        pixels = 0 if self.native else images * read_card(self.model).size ** 2
        return Model.load(self.model, Execution.for_inference(compute, pixels))

    def style(self, model: Model) -> Tensor:
        picture = None if self.reference is None else decode(self.reference)
        return model.style(self.to, self.theta, picture, self.seed)


def translate_files(model: Model, request: Request, targets: Targets) -> list[Rejected]:
    """Reads, translates and writes side by side. Returns the files that could not be read."""
    style, native = request.style(model), request.native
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


def output_names(source: Location, files: list[File] | None, out: Location) -> Targets:
    """`files` are the images in `source`, unless it is a single file."""
    if files is None:
        inputs = {source.name: source}
    else:
        inputs = {file.path: source / file.path for file in files}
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
