"""`i2i.load`: a model as a function of Pillow images, arrays and tensors."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from i2i.config import ComputeSettings
from i2i.data.images.codec import as_image, over_white, picture_of
from i2i.data.images.limits import UnreadableImage
from i2i.data.images.opacity import as_shares, opacity_of_image, with_opacity
from i2i.data.images.transforms import needs_window, own_window
from i2i.errors import UserError
from i2i.inference.model import Model, Scale, Style, checked_scale
from i2i.models.card import ModelCard
from i2i.results.pull import find_model
from i2i.runtime.device import Execution
from i2i.storage.location import Location

FORMS = (
    "Give a Pillow image, an array ([batch,] height, width[, channels]), a tensor ([batch,] "
    "channels, height, width) or a list of them, as uint8, uint16, int16 or floats from 0 to 1."
)
ROUNDING = 1e-3


def load(
    model: str | os.PathLike[str],
    *,
    method: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Literal["auto", "bfloat16", "float32"] = "auto",
) -> "LoadedModel":
    """Loads a model from its folder or URI, or as `hf://OWNER/NAME` from the Hugging Face Hub.

    A sweep stands for its best model, of `method` if it has several.
    """
    execution = Execution.for_inference(ComputeSettings(device=device, precision=precision))
    return LoadedModel(Model.load(find_model(Location.of(os.fspath(model)), method), execution))


@dataclass(frozen=True)
class LoadedModel:
    """A model that can be called on images, as `i2i.load` returns it."""

    _model: Model

    @property
    def card(self) -> ModelCard:
        """The method, domains, settings and scores."""
        return self._model.card

    def __repr__(self) -> str:
        return f"<i2i {self.card.method.upper()} translator: {', '.join(self.card.domains)}>"

    def style(
        self,
        to: str | None = None,
        *,
        theta: float | None = None,
        seed: int = 0,
        reference: Image.Image | np.ndarray | Tensor | None = None,
    ) -> Style:
        """Returns a target and a style, to use for many images or to `blend` with another."""
        picture = None if reference is None else _as_batch(reference)[0][0]
        return self._model.style(to, theta, picture, seed)

    def __call__[Pictures: (Image.Image, np.ndarray, Tensor, list[Any])](
        self,
        images: Pictures,
        to: str | Style | None = None,
        *,
        source: str | None = None,
        scale: Scale = "trained",
        theta: float | Sequence[float] | np.ndarray | Tensor | None = None,
        **style: Any,
    ) -> Pictures:
        """Translates the images, and returns them in the kind, size and type given.

        `theta` is one number, or one for each image. Other keywords go to `style`.
        """
        if isinstance(to, Style) and (style or theta is not None):
            raise UserError("A Style takes no theta, seed or reference. It has its own.")
        scale = checked_scale(scale)
        batch, as_given = (images, None) if isinstance(images, list) else _as_batch(images)
        thetas: Any = theta.tolist() if isinstance(theta, np.ndarray | Tensor) else theta
        if not isinstance(thetas, Sequence):
            styles = [to if isinstance(to, Style) else self.style(to, theta=thetas, **style)]
        elif len(thetas) == len(batch):
            styles = [self.style(cast(str | None, to), theta=each, **style) for each in thetas]
        else:
            raise UserError(f"There are {len(batch)} image(s), but {len(thetas)} values of theta.")
        if as_given is None:
            pairs = zip(batch, itertools.cycle(styles))
            return cast(
                Pictures, [self(each, own, source=source, scale=scale) for each, own in pairs]
            )
        parts = zip(np.split(batch, len(styles)), styles, strict=True)
        outputs = [each for part, own in parts for each in self._run(part, own, source, scale)]
        if len({(each.shape, each.dtype) for each in outputs}) > 1:
            raise UserError("At these values of theta the outputs' types differ. Give a list.")
        return as_given(np.stack(outputs))

    def _run(
        self, batch: np.ndarray, style: Style, source: str | None, scale: Scale
    ) -> list[np.ndarray]:
        model, is_measured = self._model, needs_window(batch.dtype)
        window = model.source_window(source, style) if source or is_measured else None
        window = window or own_window(batch)
        try:
            inputs = np.stack([model.prepare(each, window, scale) for each in batch])
        except UnreadableImage as error:
            raise UserError(f"Cannot translate this image: {error}.") from None
        stages = zip(model.translate(inputs, style, window), inputs, batch, strict=True)
        return [model.restore(*each, style, window) for each in stages]


def _as_batch(images: object) -> tuple[np.ndarray, Callable[[np.ndarray], Any]]:
    """Pictures with a row for each, and what brings such a batch back to the form given."""
    if isinstance(images, Image.Image):
        try:
            return picture_of(images)[None], partial(_to_pillow, opacity_of_image(images))
        except UnreadableImage as error:
            raise UserError(f"Cannot use this image: {error}.") from None
    if isinstance(images, Tensor) and images.ndim in (3, 4):
        floating = images.is_floating_point()
        plain = images.detach().cpu().to(torch.float32 if floating else images.dtype)
        batch, as_array = _as_batch(plain.movedim(-3, -1).numpy())

        def as_tensor(outputs: np.ndarray) -> Tensor:
            tensor = torch.from_numpy(as_array(outputs)).movedim(-1, -3)
            return tensor.to(images.device, images.dtype if floating else tensor.dtype)

        return batch, as_tensor
    if not isinstance(images, np.ndarray) or images.ndim not in (2, 3, 4) or not images.size:
        raise UserError(FORMS)
    batch = images if images.ndim == 4 else np.atleast_3d(images)[None]
    floating = images.dtype.kind == "f"
    if batch.shape[3] not in ((1, 2, 3, 4) if images.dtype.kind == "u" else (1, 3)):
        raise UserError(f"This has {batch.shape[3]} channels. {FORMS}")
    if floating and not -ROUNDING <= images.min() <= images.max() <= 1 + ROUNDING:
        raise UserError(f"These floats go from {images.min():g} to {images.max():g}. {FORMS}")
    if not floating and images.dtype not in (np.uint8, np.uint16, np.int16):
        raise UserError(f"This is {images.dtype}. {FORMS}")

    def as_given(outputs: np.ndarray) -> np.ndarray:
        outputs = (outputs / 255).astype(images.dtype) if floating else outputs
        if batch.shape[3] % 2 == 0:
            outputs = with_opacity(outputs, as_shares(batch[..., -1:]))
        if images.ndim == 4:
            return outputs
        return outputs[0, :, :, 0] if images.ndim == 2 and outputs.shape[3] == 1 else outputs[0]

    if floating:
        return 255 * batch.astype(np.float32), as_given
    return batch if batch.shape[3] % 2 else np.stack([*map(over_white, batch)]), as_given


def _to_pillow(opacity: np.ndarray | None, outputs: np.ndarray) -> Image.Image:
    if outputs.dtype != np.uint8 and outputs.shape[3] == 3:
        raise UserError("The result is 16-bit colour, which Pillow cannot hold. Give an array.")
    return as_image(with_opacity(outputs[0], opacity if outputs.dtype == np.uint8 else None))
