"""Translates files: images in batches, and clips one by one."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from i2i.config import ComputeSettings
from i2i.data.dataset.shards import Rejected
from i2i.data.images.codec import decode
from i2i.data.images.exif import exif_for_output
from i2i.data.images.formats import Window
from i2i.data.images.limits import UnreadableImage, check_pixels
from i2i.data.images.opacity import opacity_of_file
from i2i.data.images.plain_files import as_plain
from i2i.data.images.transforms import own_window
from i2i.data.loading.folders import READ_ERRORS, read_each, read_file, rejection
from i2i.inference import file_formats
from i2i.inference.clips import translate_frames, translate_gif
from i2i.inference.model import Model, Style
from i2i.inference.request import TranslationRequest
from i2i.inference.stamps import origin_for, stamped
from i2i.inference.targets import Targets
from i2i.storage.location import Location
from i2i.storage.prefetch import prefetch, threads_for
from i2i.terminal.progress import StageProgress

ANIMATION_MS = 2000  # Each way.
BATCH_PIXELS = 2**22  # Of the originals, which wait in memory until their outputs are written.


class Prepared(NamedTuple):
    """An input that is ready for the network."""

    file: Location
    original: np.ndarray
    scaled: np.ndarray
    window: Window | None
    opacity: np.ndarray | None
    exif: bytes | None
    origin: str


def translate_files(
    model: Model, request: TranslationRequest, targets: Targets, compute: ComputeSettings
) -> list[Rejected]:
    """Translates each file into its target. Returns the files that could not be read."""
    translation = FileTranslation(model, request, targets, request.job(model.card, compute))
    clips = dict.fromkeys(filter(translation.is_clip, targets))
    with translation.progress:
        if images := [file for file in targets if file not in clips]:
            translation.translate_images(images)
        for file in clips:
            translation.translate_clip(file)
    return translation.rejected


class FileTranslation:
    """One request at work on some files."""

    def __init__(
        self, model: Model, request: TranslationRequest, targets: Targets, job: str
    ) -> None:
        self.model, self.request, self.targets, self.job = model, request, targets, job
        self.styles, self.window = request.styles(model)
        self.rejected: list[Rejected] = []
        self.progress = StageProgress("translate", len(targets), scope="")

    def is_clip(self, file: Location) -> bool:
        """Returns whether the file is a video, or a GIF that keeps its frames."""
        try:
            is_gif = file_formats.extension(self.targets[file].name) == ".gif"
            is_gif &= not self.request.animated
            return file_formats.is_video(file.name) or (
                is_gif and file_formats.is_animated_gif(read_file(file))
            )
        except READ_ERRORS:  # Its translation reports it.
            return False

    def translate_clip(self, file: Location) -> None:
        """Translates a video or an animated GIF."""
        request, target = self.request, self.targets[file]
        translate = partial(translate_frames, self.model, self.styles[0], request.scale)
        advance = partial(self.progress.advance_to, str(file))
        try:
            if request.frames > 1:
                raise UnreadableImage("--strip and --animate take only still images")
            data = read_file(file)
            if file_formats.is_video(file.name):
                from i2i.inference.video import translate_video  # PyAV is slow to import.

                output = translate_video(data, target.name, translate, request.quality, advance)
            else:
                output = translate_gif(data, translate)
        except READ_ERRORS as error:
            self.rejected.append(rejection(file, error))
        else:
            target.write(stamped(output, origin_for(self.job, data)))
        advance(1)

    def translate_images(self, files: Sequence[Location]) -> None:
        """Reads, translates and writes side by side."""
        together = self.model.together(self.request.scale)
        threads = min(threads_for(self.targets[files[0]]), together)
        translated = self._translated(read_each(files, self._prepare, together, self.rejected))
        written = prefetch(lambda each: self._write(*each), translated, threads)
        for count, _ in enumerate(written, start=1):
            self.progress.advance_to("images", count)

    def _prepare(self, file: Location) -> Prepared:
        request, data = self.request, read_file(file)
        picture = decode(plain := as_plain(data, request.channels))
        height, width, _ = picture.shape
        try:
            check_pixels(height, width * request.frames)
        except UnreadableImage as error:
            raise UnreadableImage(f"its {request.frames} frames are too large: {error}") from None
        width *= 1 if request.animated else request.frames
        file_formats.check_fits(self.targets[file].name, height, width)
        return Prepared(
            file=file,
            original=picture,
            scaled=self.model.prepare(picture, self.window, request.scale),
            window=self.window or own_window(picture),
            opacity=opacity_of_file(plain),
            exif=exif_for_output(data, height, width),
            origin=origin_for(self.job, data),
        )

    def _translated(
        self, inputs: Iterator[Prepared]
    ) -> Iterator[tuple[Prepared, Sequence[np.ndarray]]]:
        """Yields each input with its small output in each style."""
        for _, alike in itertools.groupby(inputs, _kind):
            for batch in _batches(alike, self.model.together(self.request.scale)):
                scaled, window = np.stack([each.scaled for each in batch]), batch[0].window
                outputs = (self.model.translate(scaled, style, window) for style in self.styles)
                yield from zip(batch, zip(*outputs, strict=True), strict=True)

    def _write(self, source: Prepared, outputs: Sequence[np.ndarray]) -> None:
        request, target = self.request, self.targets[source.file]
        frames = [
            self.model.restore(output, source.scaled, source.original, style, source.window)
            for output, style in zip(outputs, self.styles, strict=True)
        ]
        if request.animated:
            data = _there_and_back(frames, self.styles)
        else:
            opacity = source.opacity
            data = file_formats.encode_still(
                target.name,
                np.hstack(frames) if len(frames) > 1 else frames[0],
                self.styles[-1].output_window(frames[0].dtype, source.window),
                None if opacity is None else np.hstack([opacity] * len(frames)),
                source.exif,
                request.quality,
            )
        target.write(stamped(data, source.origin))


def _kind(source: Prepared) -> object:
    return source.scaled.shape, source.scaled.dtype, source.window


def _batches(inputs: Iterator[Prepared], most: int) -> Iterator[list[Prepared]]:
    """Groups the inputs. A batch ends early once its originals are large."""
    batch: list[Prepared] = []
    for each in inputs:
        batch.append(each)
        if len(batch) == most or sum(one.original[..., 0].size for one in batch) > BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


def _there_and_back(frames: Sequence[np.ndarray], styles: Sequence[Style]) -> bytes:
    shown = list(map(file_formats.in_8_bits, frames, (style.format.window for style in styles)))
    both_ways, milliseconds = shown + shown[-2:0:-1], max(ANIMATION_MS // (len(shown) - 1), 20)
    return file_formats.encode_gif(both_ways, [milliseconds] * len(both_ways), loop=0)
