"""A model folder describes itself in model.json. Nothing here needs torch."""

import hashlib
from importlib.metadata import version
from typing import Any

from pydantic import Field

from i2i.config import EvaluationSettings, Value
from i2i.errors import UserError
from i2i.metrics.scores import Measurement
from i2i.storage import Location, Stored

CARD = "model.json"
WEIGHTS = "model.safetensors"
CRITIC = "critic.safetensors"


class ModelCard(Stored):
    method: str
    size: int
    """The side of the square at which the network was shown whole images."""
    domains: list[str]
    settings: dict[str, Any]
    checksums: dict[str, str] = Field(default_factory=dict)
    """SHA-256 of each weights file."""
    code_version: str = Field(default_factory=lambda: version("i2i"))
    data_name: str | None = None
    data_fingerprint: str | None = None
    trial: str | None = None
    step: int | None = None
    searched: dict[str, Value | None] = Field(default_factory=dict)
    evaluation: EvaluationSettings = EvaluationSettings()
    validation: Measurement | None = None
    test: Measurement | None = None


def read_card(model: Location) -> ModelCard:
    if (model / CARD).exists():
        return ModelCard.read(model / CARD)
    if not model.exists():
        raise UserError(f"{model} does not exist.")
    holders = [] if model.is_file() else [model, model / "best"]
    near = [f / name for f in holders for name in f.children() if (f / name / CARD).exists()]
    remedy = (
        f"Did you mean {' or '.join(map(str, near))}?"
        if near
        else "`i2i pull` and `i2i import` make such folders."
    )
    raise UserError(f"{model} is not a model folder: it has no {CARD}. {remedy}")


def read_verified(model: Location, card: ModelCard, name: str) -> bytes:
    data = (model / name).read()
    if hashlib.sha256(data).hexdigest() != card.checksums.get(name):
        raise UserError(f"{model / name} does not match its checksum in {CARD}. Copy it again.")
    return data


def copy_model(source: Location, target: Location) -> ModelCard:
    """Copies a model folder. The weights are verified before anything is written."""
    card = read_card(source)
    files = {name: read_verified(source, card, name) for name in card.checksums}
    others = [name for name in source.children() if name not in files and name[0] != "."]
    for name in sorted(others, key=lambda name: name == CARD):  # The card marks it whole.
        files[name] = (source / name).read()
    for name, data in files.items():
        (target / name).write(data)
    return card
