"""A model folder as a working translator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load, save
from torch import Tensor

from i2i.data.tensors import from_pixels, to_pixels
from i2i.errors import UserError
from i2i.inference.card import WEIGHTS, ModelCard, read_card, read_verified
from i2i.methods import METHODS
from i2i.methods.base import Guide, Translator
from i2i.storage import Location

LEAST_INNER_SIDE = 4  # Reflection and instance norm need a few pixels at the narrowest layer.


def serialise(tensors: Mapping[str, Tensor]) -> bytes:
    layout = torch.contiguous_format
    return save(
        {k: v.detach().to("cpu", memory_format=layout, copy=True) for k, v in tensors.items()}
    )


def build_translator(card: ModelCard, weights: Mapping[str, Tensor]) -> Translator:
    if card.method not in METHODS:
        raise UserError(f"This i2i does not know the method {card.method!r}. Upgrade it.")
    settings = METHODS[card.method].model_validate(card.settings)
    translator = settings.implementation().translator_class(settings, card.size, len(card.domains))
    translator.load_state_dict(weights)
    return translator.requires_grad_(False)


@dataclass(frozen=True)
class Model:
    card: ModelCard
    translator: Translator
    device: torch.device

    @classmethod
    def load(cls, location: Location, device: torch.device) -> Self:
        card = read_card(location)
        translator = build_translator(card, load(read_verified(location, card, WEIGHTS)))
        translator.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(card, translator, device)

    def guide(
        self,
        to: str | None = None,
        theta: float | None = None,
        reference: Image.Image | None = None,
        seed: int = 0,
    ) -> Guide:
        """One destination and one style, for any number of images."""
        name, translator = self.card.method.upper(), self.translator
        targets = {self.card.domains[target]: target for _, target in sorted(translator.pairs)}
        if to is None and len(targets) == 1:
            (to,) = targets
        if to not in targets:
            choices = ", ".join(sorted(targets))
            raise UserError(f"Say where to translate with --to. This model goes to: {choices}.")
        if theta is not None and translator.style_modes:
            raise UserError(f"A {name} model has styles, not a path: leave out --theta.")
        if reference is None:
            latents = np.random.RandomState(seed).standard_normal((1, translator.latent_size))
            latent = torch.from_numpy(latents).to(self.device, torch.float32)
            return Guide(targets[to], 1.0 if theta is None else theta, latents=latent)
        if "reference" not in translator.style_modes:
            raise UserError(f"A {name} model has no styles: leave out --reference.")
        return Guide(targets[to], references=self._tensor(translator.view.pixels(reference)[None]))

    @torch.no_grad()
    def translate(self, pixels: np.ndarray, guide: Guide) -> np.ndarray:
        """Pixels of any one size, which the network sees as they are."""
        _, height, width, _ = pixels.shape
        multiple = self.translator.side_multiple
        below, right = (
            max(-side % multiple, LEAST_INNER_SIDE * multiple - side) for side in (height, width)
        )
        padded = np.pad(pixels, ((0, 0), (0, below), (0, right), (0, 0)), mode="symmetric")
        outputs = self.translator(self._tensor(padded), guide)
        return to_pixels(outputs[:, :, :height, :width]).cpu().numpy()

    def _tensor(self, pixels: np.ndarray) -> Tensor:
        return from_pixels(torch.tensor(pixels, device=self.device))
