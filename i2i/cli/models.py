"""The commands that score folders and convert models. They start no Ray."""

import re
from typing import Annotated

from cyclopts import Parameter, validators

from i2i.cli.app import (
    Channels,
    Device,
    Json,
    Overwrite,
    ProtocolName,
    app,
    channel_numbers,
    finish,
)
from i2i.errors import UserError

MOST_CHANGED = 3
MOST_EXPORTED_SIDE = 2048  # Its check runs the whole image in one pass.
Side = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=4096))]


@app.command(sort_key=7)
def score(
    real: str,
    fake: str,
    /,
    *,
    inputs: str | None = None,
    out: str | None = None,
    protocol: ProtocolName = "stargan",
    weights: str | None = None,
    size: Side = 256,
    channels: Channels = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """FID, KID, colour distance and other scores between two folders of images.

    Args:
        real: Folder or URI of the real images.
        fake: Folder or URI of the images to score.
        inputs: The images that those were translated from, under the same names. It adds
            `structure`, and the scores of the untranslated images.
        out: With `--inputs`, a .csv file for each output's own `structure`.
        protocol: The features in which they are compared.
        weights: A file with that protocol's network, in place of its download.
        size: The side to which the images are first resized.
    """
    from i2i.config import EvaluationSettings
    from i2i.metrics.display import score_grid
    from i2i.metrics.folders import score_folders
    from i2i.metrics.scores import UNTRANSLATED
    from i2i.report.spreadsheet import as_csv
    from i2i.runtime.device import choose_device
    from i2i.storage.location import Location
    from i2i.terminal.output import say, show_rejected, show_table

    if out and not (inputs and out.lower().endswith(".csv")):
        raise UserError("--out takes a file that ends in .csv, and needs --inputs.")
    if out and not overwrite and Location.of(out).exists():
        raise UserError(f"{Location.of(out)} exists. Use another --out, or add --overwrite.")
    folders = Location.of(real), Location.of(fake)
    settings = EvaluationSettings(protocol=protocol, weights={protocol: weights} if weights else {})
    scores, untranslated, used, rejected, images = score_folders(
        *folders,
        size,
        settings,
        choose_device(device),
        Location.of(inputs) if inputs else None,
        channel_numbers(channels),
    )
    baseline = {UNTRANSLATED: untranslated} if untranslated else {}
    show_rejected(rejected)
    headings, *rows = score_grid({protocol: scores} | baseline)
    show_table(headings, rows)
    if used.caveat:
        say(used.caveat)
    if images:
        worst = (f"{row['output']} ({row['structure']:.3f})" for row in images[:MOST_CHANGED])
        say(f"Structure changed most in: {', '.join(worst)}")
    if out:
        Location.of(out).write(as_csv(images))
        say(f"Each image's score is in {Location.of(out)}")
    details: dict[str, object] = {"images": images} if images else {}
    details |= {"protocol": used.model_dump(), "rejected": [r.model_dump() for r in rejected]}
    details |= {name: each.model_dump(exclude_unset=True) for name, each in baseline.items()}
    finish(scores.model_dump(exclude_unset=True) | details, as_json)


@app.command(name="import", sort_key=8)
def import_command(
    checkpoint: str,
    /,
    *,
    out: str,
    domains: str | None = None,
    size: Side | None = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Make a model from a checkpoint that the program of a method's authors wrote.

    Args:
        checkpoint: The file, or its URI.
        out: The folder for the model.
        domains: Their names in the checkpoint's order, as in cat,dog,wild.
        size: The size it was trained at, where its weights do not tell and it is not 256.
    """
    from i2i.models.importing import import_checkpoint
    from i2i.storage.location import Location
    from i2i.terminal.output import say

    names = [name.strip() for name in domains.split(",")] if domains else None
    folder = Location.of(out)
    card = import_checkpoint(Location.of(checkpoint), folder, names, size, overwrite)
    say(f"{folder}: {card.method.upper()} at size {card.size}, domains {', '.join(card.domains)}")
    finish({"uri": str(folder)} | card.model_dump(include={"method", "size", "domains"}), as_json)


@app.command(sort_key=8)
def export(
    model: str,
    /,
    *,
    out: str,
    method: str | None = None,
    size: str | None = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, and check it against torch.

    Args:
        model: Folder or URI of the model, or of a sweep for its best.
        out: The .onnx file. A model with styles has two more, which go beside it.
        method: Which of a sweep's models, if it has two.
        size: Take one image of this size, as OpenCV needs: 256, or WIDTHxHEIGHT. By default the
            batch, the height and the width are free.
    """
    from i2i.models.export import export_model
    from i2i.results.pull import find_model
    from i2i.storage.location import Location
    from i2i.terminal.output import say

    shape = _height_and_width(size) if size else None
    folder = find_model(Location.of(model), method)
    differences = export_model(folder, Location.of(out), overwrite, shape)
    for file, difference in differences.items():
        say(f"{file}: within {difference:.1g} of torch")
    finish({"files": list(differences), "difference": max(differences.values())}, as_json)


def _height_and_width(size: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})(?:[xX×](\d{1,9}))?", size)
    height, width = (int(found[2] or found[1]), int(found[1])) if found else (0, 0)
    if not 1 <= min(height, width) <= max(height, width) <= MOST_EXPORTED_SIDE:
        raise UserError(
            f"--size takes a side or WIDTHxHEIGHT, from 1 to {MOST_EXPORTED_SIDE}, not {size!r}."
        )
    return height, width
