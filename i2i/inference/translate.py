"""Translates a file or a tree of files."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from i2i.data.folders import read_in_batches
from i2i.data.images import encode_png
from i2i.data.layout import image_files
from i2i.data.shards import Rejected
from i2i.data.tensors import inference_batch
from i2i.errors import UserError
from i2i.inference.model import Model
from i2i.methods.base import Guide
from i2i.storage import Location


def translate_files(
    model: Model, guide: Guide, source: Location, out: Location, *, native: bool
) -> tuple[int, list[Rejected]]:
    """Returns how many images were written, and the files that could not be read."""
    targets = _output_names(source, out)
    rejected: list[Rejected] = []

    def prepare(image: Image.Image) -> tuple[np.ndarray, tuple[int, int]]:
        return np.asarray(image) if native else model.translator.view.pixels(image), image.size

    def write(file: Location, pixels: np.ndarray, size: tuple[int, int]) -> None:
        image = Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)
        targets[file].write(encode_png(image))

    together = 1 if native else inference_batch(model.device)
    with ThreadPoolExecutor() as pool:
        for batch in read_in_batches(list(targets), prepare, together, rejected):
            inputs, sizes = zip(*batch.values(), strict=True)
            list(pool.map(write, batch, model.translate(np.stack(inputs), guide), sizes))
    return len(targets) - len(rejected), rejected


def _output_names(source: Location, out: Location) -> dict[Location, Location]:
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
