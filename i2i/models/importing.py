"""Turns a checkpoint of the authors' programs into a model folder."""

from i2i.data.images.formats import DomainFormat
from i2i.errors import UserError
from i2i.methods.base import Imported
from i2i.methods.registry import METHODS
from i2i.models.card import CARD, WEIGHTS, ModelCard
from i2i.models.files import build_translator, snapshot, write_model
from i2i.nn.torch_files import read_checkpoint
from i2i.storage.location import Location
from i2i.storage.ownership import refuse_to_replace

EXPECTED = ", or ".join(kind.importable for kind in METHODS.values() if kind.importable)


def import_checkpoint(
    file: Location, out: Location, domains: list[str] | None, size: int | None, overwrite: bool
) -> ModelCard:
    """Converts a checkpoint into a model folder, and returns its card."""
    if not overwrite:
        if (out / CARD).exists():
            raise UserError(f"{out} already holds a model. Use another --out, or add --overwrite.")
        refuse_to_replace([out / WEIGHTS] if (out / WEIGHTS).exists() else [])
    method, imported = _recognise(file)
    if domains is None:
        domains = ["A", "B"] if imported.domains == 2 else list(map(str, range(imported.domains)))
    if len(domains) != imported.domains or len(set(filter(None, domains))) != len(domains):
        raise UserError(f"--domains needs {imported.domains} different names for this checkpoint.")
    settings = METHODS[method](**imported.settings)
    card = ModelCard(
        method=method,
        size=size or imported.size,
        domains=domains,
        tones=[DomainFormat(channels=1)] * len(domains) if imported.channels == 1 else [],
        settings=settings.model_dump(mode="json"),
    )
    try:
        settings.check_size(card.size)
        translator = build_translator(card, imported.weights)
    except (ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:400]
        raise UserError(
            f"{file} does not fit {method.upper()} at size {card.size}: {cause}"
        ) from error
    return write_model(out, card, {WEIGHTS: snapshot(translator.state_dict())})


def _recognise(file: Location) -> tuple[str, Imported]:
    data = file.read()
    try:
        checkpoint = read_checkpoint(data)
    except Exception as error:  # A damaged or foreign pickle can fail in any way.
        raise UserError(
            f"{file} is not a torch checkpoint of plain tensors, and nothing else is unpickled. "
            f"Give {EXPECTED}."
        ) from error
    for name, settings in METHODS.items():
        try:
            if imported := settings().implementation().from_authors(checkpoint):
                return name, imported
        except (AttributeError, KeyError, TypeError):  # Not the dictionary that this one writes.
            continue
    raise UserError(f"{file} holds no networks that i2i knows. Give {EXPECTED}.")
