"""Finds the segmenter that the user names. Nothing here needs torch."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

from i2i.errors import UserError
from i2i.storage.location import Location
from i2i.storage.weights import WeightsFile, file_hash, local_copy

PROGRAM = ".pt2"
MODEL_FILES = ["*.json", "*.safetensors", "pytorch_model.bin"]
KINDS = (
    f"A segmenter is a program saved by torch.export ({PROGRAM}), a model's name on "
    "huggingface.co, or such a model's folder. docs/experiments.md shows how to export the "
    "paper's DRN."
)


def find_segmenter(name: str) -> WeightsFile:
    """Returns the segmenter's file or folder, and downloads it if need be."""
    if name.endswith(PROGRAM):
        try:
            path = local_copy(name, "evaluation.segmenter")
        except UserError as error:
            raise UserError(f"{error} {KINDS}") from error
        return WeightsFile(path, file_hash(path), published=True)
    if not find_spec("transformers"):
        raise UserError(f"{name} needs transformers, from i2i's extra `segmenter`. {KINDS}")
    place = Location.of(name)
    folder = Path(place.path) if place.is_local and place.exists() else _from_hub(name)
    if not (folder / "config.json").exists():
        raise UserError(f"{name} has no config.json. {KINDS}")
    files = sorted(file for pattern in MODEL_FILES for file in folder.glob(pattern))
    digest = hashlib.sha256("".join(map(file_hash, files)).encode()).hexdigest()
    return WeightsFile(folder, digest, published=True)


def _from_hub(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=MODEL_FILES))
    except Exception as error:  # The hub's client passes on its transport's exceptions.
        raise UserError(f"Cannot fetch the segmenter {name}: {error}\n{KINDS}") from error
