"""A model folder as a working translator of pictures."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from i2i.config import Fit
from i2i.data.images.formats import DomainFormat, Window
from i2i.data.images.limits import UnreadableImage, check_pixels
from i2i.data.images.tensors import from_pixels, to_levels
from i2i.data.images.transforms import from_levels, levels, needs_window, resized, with_channels
from i2i.errors import UserError
from i2i.inference.detail import with_detail
from i2i.inference.optimise import optimise_for_inference
from i2i.inference.tiles import Box, in_tiles
from i2i.methods.translator import Conditioning, Translator
from i2i.models.card import ModelCard
from i2i.models.files import load_translator
from i2i.models.padding import at_any_size, mirrored
from i2i.nn.conv import set_precision
from i2i.runtime.device import Execution, without_tf32
from i2i.runtime.memory import inference_batch, untiled_pixels
from i2i.storage.location import Location

Scale = Literal["trained", "native"] | int
"""The network sees a picture scaled as in training, as it is, or as if trained at this size."""
LEAST_SCALE, MOST_SCALE = 16, 16_384


def checked_scale(scale: object) -> Scale:
    """Returns a scale that the user gave, or refuses it."""
    if isinstance(scale, int | np.integer) and LEAST_SCALE <= scale <= MOST_SCALE:
        return int(scale)
    if scale == "trained" or scale == "native":
        return scale
    raise UserError(
        f"The scale is trained, native or a number of pixels from {LEAST_SCALE} to "
        f"{MOST_SCALE:,}, not {scale!r}."
    )


@dataclass(frozen=True)
class Style:
    """A target domain, with the θ or the style that pictures are translated in."""

    code: Tensor
    target: int
    format: DomainFormat

    def blend(self, other: "Style", share: float = 0.5) -> "Style":
        """Returns the style that lies `share` of the way from this one to the other."""
        ours, theirs = self.format.window, other.format.window
        window = theirs or ours
        if ours and theirs:
            low, high = (a + share * (b - a) for a, b in zip(ours, theirs, strict=True))
            window = low, high
        blended = DomainFormat(
            channels=max(self.format.channels, other.format.channels),
            window=window,
            sample_type=(other if theirs else self).format.sample_type,
        )
        return replace(other, code=self.code.lerp(other.code, share), format=blended)

    def in_8_bits(self) -> "Style":
        """Returns the same style for outputs that show the target's window in 8 bits."""
        return replace(self, format=DomainFormat(channels=self.format.channels))

    def output_window(self, dtype: np.dtype, input_window: Window | None) -> Window | None:
        """Returns the window of outputs of this type.

        Signed and fractional values have no full range, so they go back to the range they had.
        """
        return self.format.window or (None if dtype == np.uint16 else input_window)


@dataclass(frozen=True)
class Model:
    """A translator with its card, ready to translate pictures on one device."""

    card: ModelCard
    translator: Translator
    execution: Execution

    @classmethod
    def load(cls, location: Location, execution: Execution) -> Self:
        """Loads a model from its folder."""
        card, translator = load_translator(location)
        return cls(card, optimise_for_inference(translator, execution), execution)

    @property
    def device(self) -> torch.device:
        """The device that it runs on."""
        return self.execution.device

    @property
    def batch_size(self) -> int:
        """The most pictures of the trained size that it takes at once."""
        return inference_batch(self.device, self.card.size)

    def together(self, scale: Scale) -> int:
        """Returns how many pictures to hold for one batch at this scale."""
        if scale == "native" or (scale == "trained" and self.card.fit == "native"):
            return 1
        return self.batch_size if scale == "trained" else inference_batch(self.device, scale)

    def style(
        self,
        to: str | None = None,
        theta: float | None = None,
        reference: np.ndarray | None = None,
        seed: int = 0,
    ) -> Style:
        """Returns a target and a style for any number of pictures, or refuses what the model cannot
        do.
        """
        name, translator, formats = (
            self.card.method.upper(),
            self.translator,
            self.card.domain_formats,
        )
        targets = {self.card.domains[target]: target for _, target in sorted(translator.pairs)}
        if to is None and len(targets) == 1:
            (to,) = targets
        if to not in targets:
            choices = ", ".join(sorted(targets))
            if to is None:
                raise UserError(f"Say where to translate with --to. This model goes to: {choices}.")
            raise UserError(f"This model does not translate to {to!r}. It goes only to: {choices}.")
        if theta is not None and translator.conditioned_by != "path":
            has = "styles, not a path" if translator.conditioned_by == "style" else "no path"
            raise UserError(f"A {name} model has {has}: leave out --theta.")
        if theta is not None and not 0 <= theta <= 1:
            raise UserError(f"--theta must be from 0 to 1, not {theta}.")
        if reference is not None and "reference" not in translator.style_modes:
            raise UserError(f"A {name} model has no styles: leave out --reference.")
        target = targets[to]
        if reference is None:
            latents = np.random.RandomState(seed).standard_normal((1, translator.latent_size))
            conditioning = Conditioning(
                target, latents=torch.from_numpy(latents).to(self.device, torch.float32)
            )
        else:
            shown = translator.view.pixels(reference, formats[target].window)
            conditioning = Conditioning(target, references=self._tensor(shown[None]))
        set_precision(translator, torch.float32)  # So that a style is the same on any hardware.
        style = Style(translator.style(conditioning), target, formats[target])
        if theta is None or theta == 1:
            return style
        start = Style(translator.style(replace(conditioning, theta=0)), 0, formats[0])
        return start.blend(style, theta)

    def source_window(self, source: str | None, style: Style) -> Window | None:
        """Returns the window of 16-bit inputs.

        It needs a `source` only if the possible sources' windows differ.
        """
        domains, formats = self.card.domains, self.card.domain_formats
        if source is None:
            possible = {
                domains[s]: s for s, target in self.translator.pairs if target == style.target
            }
        else:
            possible = {domains[s]: s for s, _ in self.translator.pairs}
        if source is not None and source not in possible:
            raise UserError(
                f"This model does not translate from {source!r}, only from: {', '.join(possible)}."
            )
        windows = {formats[s].window for name, s in possible.items() if source in (None, name)}
        if len(windows) != 1:
            raise UserError(
                f"Say which domain the images are from with --from: {', '.join(possible)}. "
                "Each has its own range of 16-bit values."
            )
        return windows.pop()

    def prepare(self, picture: np.ndarray, window: Window | None, scale: Scale) -> np.ndarray:
        """Returns the picture at the scale at which the network is to see it."""
        if window and needs_window(picture.dtype):
            sample = picture[:: len(picture) // 100 + 1].ravel()
            if np.mean(sample > window[1]) > 0.5 or np.mean(sample < window[0]) > 0.99:
                raise UnreadableImage(
                    f"its values ({picture.min()} to {picture.max()}) lie mostly outside the "
                    f"{window[0]:g} to {window[1]:g} that the model was trained on"
                )
        view, shape = self.translator.view, (picture.shape[0], picture.shape[1])
        if isinstance(scale, int):
            fit: Fit = "square" if view.image_format.fit == "square" else "short_side"
            view = view._replace(size=scale, image_format=view.image_format._replace(fit=fit))
        check_pixels(*(shape := shape if scale == "native" else view.scaled(*shape)))
        if (
            shape[0] * shape[1] > (most := untiled_pixels(self.device))
            and not self.translator.can_tile
        ):
            raise UnreadableImage(
                f"a {self.card.method.upper()} model cannot work in tiles, so it takes at most "
                f"{most:,} pixels here"
            )
        return resized(picture, shape, view.filter)

    @staticmethod
    def restore(
        output: np.ndarray,
        scaled: np.ndarray,
        original: np.ndarray,
        style: Style,
        window: Window | None = None,
    ) -> np.ndarray:
        """Brings the output for a scaled picture to the shape of the original.

        A larger original gives the output its detail, wherever the network has not replaced it.
        """
        shape, channels = (original.shape[0], original.shape[1]), output.shape[2]
        if output.shape[:2] == shape:
            return output
        if shape[0] > output.shape[0] or shape[1] > output.shape[1]:
            target = style.output_window(output.dtype, window)
            before, after = levels(scaled, channels, window), levels(output, channels, target)
            result = np.empty((*shape, channels), output.dtype)
            for rows, band in with_detail(
                before, after, shape, lambda rows: levels(original[rows], channels, window)
            ):
                band = from_levels(band, output.dtype, target)
                for channel in range(channels):  # Several times as quick as all at once.
                    result[rows, :, channel] = band[:, :, channel]
            return result
        # The filter overshoots, and 12-bit values must stay 12-bit.
        output = resized(output, shape, "bicubic")
        if needs_window(output.dtype) and (window := style.format.window):
            low, high = window if output.dtype.kind == "f" else map(round, window)
            output.clip(low, high, out=output)
        return output

    @torch.no_grad()
    def translate(
        self, pictures: np.ndarray, style: Style, window: Window | None = None
    ) -> np.ndarray:
        """Translates a batch at the size given. The outputs have the inputs' type.

        But they have the target's type if it has a window, and the inputs or their domain have
        another type.
        """
        count, height, width, _ = pictures.shape
        translator, dtype = self.translator, pictures.dtype
        from_8_bits = dtype == np.uint8 and not all(t.window for t in self.card.tones)
        if style.format.window and (from_8_bits or needs_window(dtype)):
            dtype = np.dtype(style.format.sample_type)
        target_window = style.output_window(dtype, window)
        outputs = np.empty((count, height, width, style.format.channels), dtype)

        def shown(pixels: np.ndarray) -> Tensor:
            return self._tensor(levels(pixels, translator.view.image_format.channels, window))

        def finished(images: Tensor) -> np.ndarray:
            result = with_channels(to_levels(images).cpu().numpy(), style.format.channels)
            return from_levels(result, dtype, target_window)

        # bfloat16 holds 8 bits, and a GPU's TF32 11.
        is_16_bit = translator.view.image_format.is_16_bit or needs_window(dtype)
        set_precision(translator, torch.float32 if is_16_bit else self.execution.precision)
        at_once = min(untiled_pixels(self.device) // (height * width), self.batch_size)
        with without_tf32() if is_16_bit else nullcontext():
            for first in range(0, count, at_once or 1):
                if at_once:
                    images = shown(pictures[(part := slice(first, first + at_once))])
                    outputs[part] = finished(at_any_size(translator, images, style.code))
                else:
                    self._tiled(pictures[first], outputs[first], style, shown, finished)
        return outputs

    def _tiled(
        self,
        picture: np.ndarray,
        output: np.ndarray,
        style: Style,
        shown: Callable[[np.ndarray], Tensor],
        finished: Callable[[Tensor], np.ndarray],
    ) -> None:
        rows, columns = (mirrored(side, self.translator).numpy() for side in picture.shape[:2])

        def read(box: Box) -> Tensor:
            return shown(picture[np.ix_(rows[box[0]], columns[box[1]])][None])

        def write(box: Box, images: Tensor) -> None:
            height, width, _ = output[box].shape
            output[box] = finished(images)[0, :height, :width]

        in_tiles(self.translator.tile_stages(style.code), (len(rows), len(columns)), read, write)

    def _tensor(self, pixels: np.ndarray) -> Tensor:
        return from_pixels(torch.from_numpy(np.array(pixels, order="C")).to(self.device))
