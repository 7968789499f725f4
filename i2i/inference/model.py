"""A model folder as a working translator."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load, save_file
from torch import Tensor, nn

from i2i.data.tensors import from_pixels, to_pixels
from i2i.errors import UserError
from i2i.inference.card import CARD, CRITIC, WEIGHTS, ModelCard, read_card, read_verified
from i2i.methods import METHODS
from i2i.methods.base import Guide, Tensors, Translator, outline
from i2i.methods.settings import MethodSettings
from i2i.storage import Location
from i2i.training.device import Execution
from i2i.training.memory import inference_batch
from i2i.training.tuned import tune

LEAST_INNER_SIDE = 4  # Reflection and instance norm need a few pixels at the narrowest layer.


def snapshot(tensors: Mapping[str, Tensor]) -> Tensors:
    """A copy on the host, which training cannot change, and which is stored with no torch work.

    Such work on a second thread would start a second OpenMP team, and halve a CPU's step rate.
    """
    layout = torch.contiguous_format
    return {k: v.detach().to("cpu", memory_format=layout, copy=True) for k, v in tensors.items()}


def write_tensors(file: Location, tensors: Tensors) -> str:
    """Stores a snapshot, and returns the file's SHA-256."""
    with file.filling() as path:
        path.touch()
        usual_mode = path.stat().st_mode  # safetensors makes a file that only its owner can read.
        # Through a file, because safetensors holds the interpreter's lock while it makes bytes.
        save_file(tensors, path)
        path.chmod(usual_mode)
        with path.open("rb") as written:
            return hashlib.file_digest(written, "sha256").hexdigest()


def write_model(model: Location, card: ModelCard, weights: Mapping[str, Tensors]) -> ModelCard:
    checksums = {name: write_tensors(model / name, tensors) for name, tensors in weights.items()}
    card = card.model_copy(update={"checksums": checksums})
    card.write(model / CARD)
    return card


def settings_of(card: ModelCard) -> MethodSettings:
    if card.method not in METHODS:
        raise UserError(f"This i2i does not know the method {card.method!r}. Upgrade it.")
    return METHODS[card.method].model_validate(card.settings)


def outline_of(card: ModelCard) -> Translator:
    return outline(settings_of(card), card.size, len(card.domains))


def load_critic(model: Location, device: torch.device) -> nn.Module | None:
    """None for an imported model, and for a critic whose outputs are not probabilities."""
    settings = settings_of(card := read_card(model))
    with torch.device("meta"):
        critic = settings.implementation().judging_critic(settings, card.size, len(card.domains))
    if critic is None or CRITIC not in card.checksums:
        return None
    critic.load_state_dict(load(read_verified(model, card, CRITIC)), assign=True)
    return critic.to(device, torch.float32)


def build_translator(card: ModelCard, weights: Mapping[str, Tensor]) -> Translator:
    translator = outline_of(card)
    translator.load_state_dict({name: w.float() for name, w in weights.items()}, assign=True)
    return translator


@dataclass(frozen=True)
class Model:
    card: ModelCard
    translator: Translator
    device: torch.device

    @classmethod
    def load(cls, location: Location, execution: Execution) -> Self:
        card = read_card(location)
        translator = build_translator(card, load(read_verified(location, card, WEIGHTS)))
        return cls(card, tune(translator, execution), execution.device)

    @property
    def batch_size(self) -> int:
        return inference_batch(self.device, self.card.size)

    def style(
        self,
        to: str | None = None,
        theta: float | None = None,
        reference: Image.Image | None = None,
        seed: int = 0,
    ) -> Tensor:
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
            return translator.style(Guide(targets[to], 1.0 if theta is None else theta, latent))
        if "reference" not in translator.style_modes:
            raise UserError(f"A {name} model has no styles: leave out --reference.")
        references = self._tensor(translator.view.pixels(reference)[None])
        return translator.style(Guide(targets[to], references=references))

    @torch.no_grad()
    def translate(self, pixels: np.ndarray, style: Tensor) -> np.ndarray:
        """Pixels of any one size, which the network sees as they are."""
        _, height, width, _ = pixels.shape
        multiple = self.translator.side_multiple
        below, right = (
            max(-side % multiple, LEAST_INNER_SIDE * multiple - side) for side in (height, width)
        )
        padded = np.pad(pixels, ((0, 0), (0, below), (0, right), (0, 0)), mode="symmetric")
        outputs = [
            to_pixels(self.translator.decode(self.translator.encode(images), style))
            for images in self._tensor(padded).split(self.batch_size)
        ]
        return torch.cat(outputs)[:, :height, :width].cpu().numpy()

    def _tensor(self, pixels: np.ndarray) -> Tensor:
        return from_pixels(torch.tensor(pixels, device=self.device))
