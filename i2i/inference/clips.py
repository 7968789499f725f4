"""Translates the frames of a clip, and animated GIFs."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from PIL import ImageSequence

from i2i.data.images.codec import opened, picture_of
from i2i.data.images.limits import MOST_PIXELS, UnreadableImage
from i2i.data.images.opacity import opacity_of_image
from i2i.data.images.transforms import from_levels, levels
from i2i.inference.file_formats import encode_gif
from i2i.inference.model import Model, Scale, Style
from i2i.inference.steady import Steadier
from i2i.storage.prefetch import in_batches, prefetch

FrameTranslator = Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]
"""Takes a clip's 8-bit frames, and yields their 8-bit translations."""
USUAL_GIF_MS = 100
RESTORING_THREADS = 2


def translate_frames(
    model: Model, style: Style, scale: Scale, frames: Iterable[np.ndarray]
) -> Iterator[np.ndarray]:
    """Yields the translation of each frame, all in one style. It holds only a few at a time."""
    # A clip has 8 bits, so a deeper target is shown in its window.
    style, steadier = style.in_8_bits(), Steadier()

    def as_tensor(picture: np.ndarray) -> torch.Tensor:
        shown = levels(picture, style.format.channels, None).astype(np.float32)
        return torch.from_numpy(shown).permute(2, 0, 1)[None].contiguous()

    def at_small_size() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for _, alike in itertools.groupby(frames, np.shape):
            for batch in in_batches(alike, model.together(scale)):
                inputs = np.stack([model.prepare(frame, None, scale) for frame in batch])
                outputs = model.translate(inputs, style)
                for frame, small, output in zip(batch, inputs, outputs, strict=True):
                    steady = steadier(as_tensor(small), as_tensor(output))[0].permute(1, 2, 0)
                    yield from_levels(steady.numpy(), output.dtype, None), small, frame

    return prefetch(lambda each: model.restore(*each, style), at_small_size(), RESTORING_THREADS)


def translate_gif(data: bytes, translate: FrameTranslator) -> bytes:
    """Returns an animated GIF with its frames translated, and with its timing and transparency."""
    frames, milliseconds, opacities = [], [], []
    with opened(data) as image:
        loop, count = image.info.get("loop"), getattr(image, "n_frames", 1)
        if count * image.height * image.width > MOST_PIXELS:
            raise UnreadableImage(f"its {count:,} frames are over {MOST_PIXELS:,} pixels together")
        for frame in ImageSequence.Iterator(image):
            frames.append(picture_of(frame.copy()))
            opacities.append(opacity_of_image(frame))
            milliseconds.append(frame.info.get("duration", USUAL_GIF_MS))
    return encode_gif(list(translate(frames)), milliseconds, loop, opacities)
