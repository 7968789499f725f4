"""Translates a file or a tree of files."""

import io
import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from i2i.config import ComputeSettings
from i2i.data.ahead import ahead, threads_for
from i2i.data.folders import read_in_batches
from i2i.data.images import UnreadableImage, as_image, check_pixels, decode, encode_png
from i2i.data.shards import Rejected
from i2i.data.tones import Window
from i2i.data.views import levels
from i2i.errors import UserError
from i2i.inference.card import read_card
from i2i.inference.model import Model, Style
from i2i.storage import File, Location
from i2i.training.device import Execution

Targets = dict[Location, Location]
Shape = tuple[int, int]
ANIMATION_MS = 2000  # Each way.


class Choice(NamedTuple):
    """Of a style."""

    seed: int = 0
    reference: bytes | None = None


@dataclass(frozen=True)
class Request:
    """A model and what is asked of it, in a form that can go to another machine."""

    model: Location
    to: str | None = None
    source: str | None = None
    theta: float | None = None
    choice: Choice = Choice()  # noqa: RUF009 (it is a tuple)
    second: Choice | None = None
    blend: float = 0.5
    frames: int = 1
    animated: bool = False
    native: bool = False

    @property
    def ending(self) -> str:
        return ".gif" if self.animated else ".png"

    def load(self, compute: ComputeSettings, images: int) -> Model:
        card = read_card(self.model)
        # Where sizes vary, each would be compiled anew.
        pixels = 0 if self.native or card.fit != "square" else images * card.size**2
        return Model.load(self.model, Execution.for_inference(compute, pixels))

    def styles(self, model: Model) -> tuple[list[Style], Window | None]:
        """One for each frame, and the inputs' window. It refuses what the model cannot do."""

        def style(choice: Choice, theta: float | None) -> Style:
            picture = None if choice.reference is None else decode(choice.reference)
            return model.style(self.to, theta, picture, choice.seed)

        chosen = style(self.choice, self.theta)
        if not model.translator.style_modes:
            if self.second or self.choice.seed:
                raise UserError(f"A {model.card.method.upper()} model has no styles, only --theta.")
            first, last = style(self.choice, 0), chosen
        elif self.second:
            first, last = chosen, style(self.second, None)
            chosen = first.blend(last, self.blend)
        elif self.frames > 1:
            raise UserError("Say which style to end in, with --blend-seed or --blend-reference.")
        window = model.source_window(self.source, chosen)
        if self.frames == 1:
            return [chosen], window
        return [first.blend(last, n / (self.frames - 1)) for n in range(self.frames)], window


def translate_files(model: Model, request: Request, targets: Targets) -> list[Rejected]:
    """Reads, translates and writes side by side. Returns the files that could not be read."""
    styles, window = request.styles(model)
    rejected: list[Rejected] = []
    together = 1 if request.native or model.card.fit == "native" else model.batch_size

    def prepare(picture: np.ndarray) -> tuple[np.ndarray, Shape]:
        height, width, _ = picture.shape
        try:
            check_pixels(height, width * request.frames)
        except UnreadableImage as error:
            raise UnreadableImage(f"its {request.frames} frames are too large: {error}") from None
        return model.prepare(picture, window, request.native), (height, width)

    def translated() -> Iterator[tuple[Location, Sequence[np.ndarray], Shape]]:
        for batch in read_in_batches(list(targets), prepare, together, rejected):
            alike = itertools.groupby(batch, lambda file: _kind(batch[file][0]))  # noqa: B023
            for files in (list(group) for _, group in alike):
                inputs = np.stack([batch[file][0] for file in files])
                frames = zip(*(model.translate(inputs, s, window) for s in styles), strict=True)
                yield from zip(files, frames, [batch[file][1] for file in files], strict=True)

    def write(file: Location, frames: Sequence[np.ndarray], shape: Shape) -> None:
        frames = [model.restore(f, shape, style) for f, style in zip(frames, styles, strict=True)]
        if request.animated:
            targets[file].write(_animation(frames, styles))
        else:
            targets[file].write(encode_png(np.hstack(frames) if len(frames) > 1 else frames[0]))

    threads = min(threads_for(next(iter(targets.values()))), together)
    for _ in ahead(lambda output: write(*output), translated(), threads, 2 * together):
        pass
    return rejected


def _kind(picture: np.ndarray) -> object:
    return picture.shape, picture.dtype


def _animation(frames: Sequence[np.ndarray], styles: Sequence[Style]) -> bytes:
    """There and back, for ever. A GIF has 8 bits, so 16 are shown in their window."""
    shown = (levels(f, f.shape[2], s.tones.window) for f, s in zip(frames, styles, strict=True))
    first, *rest = (as_image(np.rint(each).astype(np.uint8)) for each in shown)
    options = {"append_images": rest + rest[-2::-1], "duration": max(ANIMATION_MS // len(rest), 20)}
    first.save(file := io.BytesIO(), "GIF", save_all=True, loop=0, **options)
    return file.getvalue()


def output_names(
    source: Location, files: list[File] | None, out: Location, ending: str, keep: Sequence[Location]
) -> Targets:
    """`files` are the images in `source`, unless it is a single file. `keep` are other inputs."""
    if files is None:
        inputs = {source.name: source}
    else:
        inputs = {file.path: source / file.path for file in files}
        if _resolved(out).startswith(f"{_resolved(source)}/"):
            raise UserError(f"--out must lie outside {source}, or outputs would mix with inputs.")
    names = {path: str(PurePosixPath(path).with_suffix(ending)) for path in inputs}
    # cat.jpg and cat.png keep their extensions, as cat.jpg.png and cat.png.png.
    while len(uses := Counter(name.casefold() for name in names.values())) < len(names):
        longer = {p: p + ending for p, name in names.items() if uses[name.casefold()] > 1}
        if longer.items() <= names.items():  # They differ by letter case alone.
            break
        names |= longer
    targets = {file: out / names[path] for path, file in inputs.items()}
    originals = {_resolved(file) for file in (*targets, *keep)}
    for target in targets.values():
        if _resolved(target) in originals:
            raise UserError(f"{target} is an input and would be overwritten. Use another --out.")
    return targets


def _resolved(file: Location) -> str:
    return os.path.realpath(file.path) if file.is_local else str(file)
