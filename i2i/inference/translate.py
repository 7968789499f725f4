"""Translates a file or a tree of files."""

import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from i2i.config import ComputeSettings
from i2i.data.dataset.shards import Rejected
from i2i.data.images.codec import as_image, decode, encode_png
from i2i.data.images.formats import DomainFormat, Window
from i2i.data.images.limits import UnreadableImage, check_pixels
from i2i.data.images.opacity import opacity_of_file, with_opacity
from i2i.data.images.plain_files import as_plain
from i2i.data.images.tiff import encode_tiff, wide_type
from i2i.data.images.transforms import levels, own_window
from i2i.data.loading.folders import READ_ERRORS, read_file, read_in_batches
from i2i.errors import UserError
from i2i.inference.model import Model, Style
from i2i.inference.stamps import origin_for, stamped
from i2i.inference.targets import Targets
from i2i.models.card import ModelCard, read_card
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from i2i.storage.ownership import digest
from i2i.storage.prefetch import prefetch, threads_for

Shape = tuple[int, int]
ANIMATION_MS = 2000  # Each way.


class StyleChoice(NamedTuple):
    """A style as the user names it: by a seed, or by a reference image's file."""

    seed: int = 0
    reference: bytes | None = None


class Prepared(NamedTuple):
    """An input that is ready for the network."""

    picture: np.ndarray
    shape: Shape
    """The shape that the input had, and that its output gets."""
    window: Window | None
    opacity: np.ndarray | None
    origin: str


@dataclass(frozen=True)
class TranslationRequest:
    """A model and what is asked of it, in a form that can go to another machine."""

    model: Location
    to: str | None = None
    source: str | None = None
    theta: float | None = None
    choice: StyleChoice = StyleChoice()  # noqa: RUF009 (it is a tuple)
    second: StyleChoice | None = None
    blend: float = 0.5
    frames: int = 1
    animated: bool = False
    native: bool = False
    channels: tuple[int, ...] | None = None

    def ending(self, target: DomainFormat, file: Location) -> str:
        """Returns the extension of a file's output.

        Only TIFF holds signed and fractional values.
        """
        if self.animated:
            return ".gif"
        if target.window:
            return ".png" if target.sample_type == "uint16" else ".tif"
        with suppress(*READ_ERRORS):  # The translation reports it.
            if file.name.lower().endswith((".tif", ".tiff")) and wide_type(read_file(file)):
                return ".tif"
        return ".png"

    def job(self, card: ModelCard, compute: ComputeSettings) -> str:
        """Returns a digest of all that decides the outputs, apart from the inputs."""
        model = card.checksums, card.size, card.fit, card.domains, card.tones
        return digest(repr((vars(self) | {"model": model}, compute.precision)).encode())

    def load(self, compute: ComputeSettings, images: int) -> Model:
        """Loads the model, in the form that is quickest for so many images."""
        card = read_card(self.model)
        # Where sizes vary, each would be compiled anew.
        pixels = 0 if self.native or card.fit != "square" else images * card.size**2
        return Model.load(self.model, Execution.for_inference(compute, pixels))

    def styles(self, model: Model) -> tuple[list[Style], Window | None]:
        """Returns a style for each frame, and the inputs' window.

        It refuses what the model cannot do.
        """

        def style(choice: StyleChoice, theta: float | None) -> Style:
            picture = None if choice.reference is None else decode(choice.reference)
            return model.style(self.to, theta, picture, choice.seed)

        chosen = style(self.choice, self.theta)
        name, conditioned_by = model.card.method.upper(), model.translator.conditioned_by
        if conditioned_by == "nothing":
            if self.second or self.choice.seed or self.frames > 1:
                raise UserError(
                    f"A {name} model has one output for each image: no styles, no path."
                )
        elif conditioned_by == "path":
            if self.second or self.choice.seed:
                raise UserError(f"A {name} model has no styles, only --theta.")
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


def translate_files(
    model: Model, request: TranslationRequest, targets: Targets, compute: ComputeSettings
) -> list[Rejected]:
    """Reads, translates and writes side by side. Returns the files that could not be read."""
    styles, window = request.styles(model)
    job = request.job(model.card, compute)
    rejected: list[Rejected] = []
    together = 1 if request.native or model.card.fit == "native" else model.batch_size

    def prepare(data: bytes) -> Prepared:
        picture = decode(plain := as_plain(data, request.channels))
        height, width, _ = picture.shape
        try:
            check_pixels(height, width * request.frames)
        except UnreadableImage as error:
            raise UnreadableImage(f"its {request.frames} frames are too large: {error}") from None
        scaled = model.prepare(picture, window, request.native)
        opacity = None if request.animated else opacity_of_file(plain)
        own = window or own_window(picture)
        return Prepared(scaled, (height, width), own, opacity, origin_for(job, data))

    def translated() -> Iterator[tuple[Location, Sequence[np.ndarray], Prepared]]:
        for batch in read_in_batches(list(targets), prepare, together, rejected):
            alike = itertools.groupby(batch, lambda file: _kind(batch[file]))  # noqa: B023
            for files in (list(group) for _, group in alike):
                inputs = np.stack([batch[file].picture for file in files])
                own = batch[files[0]].window
                frames = zip(*(model.translate(inputs, s, own) for s in styles), strict=True)
                yield from zip(files, frames, [batch[file] for file in files], strict=True)

    def write(file: Location, frames: Sequence[np.ndarray], source: Prepared) -> None:
        frames = [model.restore(f, source.shape, s) for f, s in zip(frames, styles, strict=True)]
        if request.animated:
            data = _animation(frames, styles)
        else:
            frames = [with_opacity(frame, source.opacity) for frame in frames]
            is_png = targets[file].name.endswith(".png") and frames[0].dtype.kind == "u"
            encode = encode_png if is_png else encode_tiff
            data = encode(np.hstack(frames) if len(frames) > 1 else frames[0])
        targets[file].write(stamped(data, source.origin))

    threads = min(threads_for(next(iter(targets.values()))), together)
    for _ in prefetch(lambda output: write(*output), translated(), threads, 2 * together):
        pass
    return rejected


def _kind(source: Prepared) -> object:
    return source.picture.shape, source.picture.dtype, source.window


def _animation(frames: Sequence[np.ndarray], styles: Sequence[Style]) -> bytes:
    """There and back, for ever. A GIF has 8 bits, so 16 are shown in their window."""
    shown = (levels(f, f.shape[2], s.format.window) for f, s in zip(frames, styles, strict=True))
    first, *rest = (as_image(np.rint(each).astype(np.uint8)) for each in shown)
    options = {"append_images": rest + rest[-2::-1], "duration": max(ANIMATION_MS // len(rest), 20)}
    first.save(file := io.BytesIO(), "GIF", save_all=True, loop=0, **options)
    return file.getvalue()
