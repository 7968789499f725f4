"""Networks to and from the files of a model."""

import hashlib
from collections.abc import Mapping

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn

from i2i.errors import UserError
from i2i.methods.base import Tensors
from i2i.methods.translator import Translator, build_on_meta
from i2i.models.card import CARD, CRITIC, WEIGHTS, ModelCard, read_card, read_verified, settings_of
from i2i.storage.location import Location


def snapshot(tensors: Mapping[str, Tensor]) -> Tensors:
    """Copies tensors to the host, in a layout that can be stored with no more work by torch.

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
    """Stores a model's weights, and then its card with their checksums."""
    checksums = {name: write_tensors(model / name, tensors) for name, tensors in weights.items()}
    card = card.model_copy(update={"checksums": checksums})
    card.write(model / CARD)
    return card


def meta_translator(card: ModelCard) -> Translator:
    """Builds the translator that a card describes, without weights."""
    return build_on_meta(settings_of(card), card.size, len(card.domains), card.image_format)


def load_critic(model: Location, device: torch.device) -> nn.Module | None:
    """Loads a model's critic.

    It returns None for an imported model, and for a critic whose outputs are not probabilities.
    """
    settings = settings_of(card := read_card(model))
    with torch.device("meta"):
        critic = settings.implementation().judging_critic(
            settings, card.size, len(card.domains), card.image_format
        )
    if critic is None or CRITIC not in card.checksums:
        return None
    critic.load_state_dict(load(read_verified(model, card, CRITIC)), assign=True)
    return critic.to(device, torch.float32)


def build_translator(card: ModelCard, weights: Mapping[str, Tensor]) -> Translator:
    """Builds the translator that a card describes, with these weights."""
    translator = meta_translator(card)
    translator.load_state_dict({name: w.float() for name, w in weights.items()}, assign=True)
    return translator


def load_translator(model: Location) -> tuple[ModelCard, Translator]:
    """Reads a model's card and its verified translator."""
    card = read_card(model)
    try:
        return card, build_translator(card, load(read_verified(model, card, WEIGHTS)))
    except (RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{model / WEIGHTS} is not the network of {CARD}: {cause}") from error


def starting_weights(model: Location, card: ModelCard) -> Tensors:
    """Returns the published networks, and the critic if the model has one."""
    critic = load(read_verified(model, card, CRITIC)) if CRITIC in card.checksums else {}
    return load(read_verified(model, card, WEIGHTS)) | {f"critic.{k}": v for k, v in critic.items()}
