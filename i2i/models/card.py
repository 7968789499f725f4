"""A model folder describes itself in model.json. Nothing here needs torch."""

import hashlib
import re
from importlib.metadata import version
from typing import Annotated, Any

from pydantic import Field, ValidationError

from i2i.config import Carved, EvaluationSettings, Fit, Value
from i2i.data.images.formats import DomainFormat, ImageFormat
from i2i.errors import Damaged, UserError
from i2i.methods.one_way import OneWaySettings
from i2i.methods.registry import METHODS
from i2i.methods.settings import MethodSettings
from i2i.metrics.scores import Measurement
from i2i.storage.documents import Stored
from i2i.storage.location import Location

CARD = "model.json"
WEIGHTS = "model.safetensors"
CRITIC = "critic.safetensors"
IMPORTING = "`i2i import` converts a checkpoint of a method's authors."
LENGTH_BYTES = 8
FileName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
"""A name that a stored document gives to a file or folder. It cannot lead out of its folder."""


class ModelCard(Stored):
    """The content of model.json: what a model is, how it was trained, and its scores."""

    method: str
    size: int
    """The side of the squares that the network was trained on."""
    fit: Fit = "square"
    """How those squares were made from the images."""
    domains: list[str]
    tones: list[DomainFormat] = Field(default_factory=list)
    """The format of each domain. Without them, all are 8-bit colour."""
    started_from: str | None = None
    """The SHA-256 of the weights that were fine-tuned."""
    settings: dict[str, Any]
    checksums: dict[FileName, str] = Field(default_factory=dict)
    """SHA-256 of each weights file."""
    code_version: str = Field(default_factory=lambda: version("i2i"))
    data_name: str | None = None
    data_fingerprint: str | None = None
    held_out_digest: str | None = None
    """A hash of its validation and test images."""
    carved: Carved | None = None
    """The hashes of the images that it held out, if an earlier sweep decided those."""
    trial: str | None = None
    step: int | None = None
    searched: dict[str, Value | None] = Field(default_factory=dict)
    evaluation: EvaluationSettings = EvaluationSettings()
    validation: Measurement | None = None
    test: Measurement | None = None

    @property
    def domain_formats(self) -> list[DomainFormat]:
        """The format of each domain."""
        return self.tones or [DomainFormat()] * len(self.domains)

    @property
    def direction(self) -> str:
        """The domains that it translates between, in words."""
        return direction_of(self.method, self.domains)

    @property
    def image_format(self) -> ImageFormat:
        """The format in which the networks see all domains."""
        return ImageFormat.of(self.fit, self.domain_formats)


def direction_of(method: str, domains: list[str]) -> str:
    """Returns, in words, which way a method translates between these domains."""
    is_one_way = issubclass(METHODS.get(method, MethodSettings), OneWaySettings)
    return (" → " if is_one_way else " ↔ ").join(domains)


def read_card(model: Location) -> ModelCard:
    """Reads a model folder's card, or explains why the place is no model."""
    if (model / CARD).exists():
        return ModelCard.read(model / CARD)
    if not model.exists():
        raise UserError(f"{model} does not exist.")
    if model.is_file():
        raise UserError(
            f"{model} is a file, and a model of i2i is a folder with {CARD}. "
            + ("Give its folder." if (model.parent / CARD).exists() else IMPORTING)
        )
    near = [model / name for name in model.children() if (model / name / CARD).exists()]
    remedy = (
        f"Did you mean {' or '.join(map(str, near))}?"
        if near
        else "`i2i pull` and `i2i import` make such folders."
    )
    raise UserError(f"{model} is not a model folder: it has no {CARD}. {remedy}")


def method_named(name: str) -> type[MethodSettings]:
    """Returns the settings class of a method that a stored document names."""
    if name not in METHODS:
        raise UserError(
            f"This i2i does not know the method {name!r}. Upgrade it, or install the package that "
            "has it."
        )
    return METHODS[name]


def settings_of(card: ModelCard) -> MethodSettings:
    """Returns the settings that a model was trained with."""
    try:
        return method_named(card.method).model_validate(card.settings)
    except ValidationError as error:
        raise UserError(
            f"The model is from i2i {card.code_version}, and this one does not know its setting "
            f"{error.errors()[0]['loc'][0]}. Upgrade to open it."
        ) from error


def read_verified(model: Location, card: ModelCard, name: str) -> bytes:
    """Reads one of a model's weights files, and checks it against the card."""
    data = (model / name).read()
    if hashlib.sha256(data).hexdigest() != card.checksums.get(name):
        fault = "is cut short" if _is_cut_short(data) else "is damaged, or another model's"
        raise Damaged(
            f"{model / name} {fault}: its checksum is not that in {CARD}. "
            "Copy it again. In a sweep, the sweep's command repairs a published model."
        )
    return data


def is_whole(model: Location) -> bool:
    """Returns whether the folder has a readable card, and the weights that it names."""
    try:
        card = ModelCard.read(model / CARD)
        return all(read_verified(model, card, name) for name in card.checksums)
    except (FileNotFoundError, Damaged):
        return False


def _is_cut_short(data: bytes) -> bool:
    """A safetensors file is the length of a JSON header, the header, and the tensors it lists."""
    start = LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES], "little")
    if data[LENGTH_BYTES : LENGTH_BYTES + 1] not in (b"{", b""):
        return False
    ends = re.findall(rb'"data_offsets":\[\d+,(\d+)\]', data[:start])
    return len(data) < start + max(map(int, ends), default=0)


def model_files(source: Location) -> dict[str, bytes]:
    """Returns a model folder's files by name, with the weights verified. The card is the last."""
    card = read_card(source)
    files = {name: read_verified(source, card, name) for name in card.checksums}
    others = [name for name in source.children() if name not in files and name[0] != "."]
    for name in sorted(others, key=lambda name: name == CARD):  # The card marks it whole.
        files[name] = (source / name).read()
    return files


def copy_model(source: Location, target: Location) -> ModelCard:
    """Copies a model folder within a sweep. Nothing is written if the weights are damaged."""
    for name, data in model_files(source).items():
        (target / name).write(data)
    return read_card(target)
