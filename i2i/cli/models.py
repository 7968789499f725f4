"""The commands that work on finished models and images. They start no Ray of their own."""

from typing import Annotated, Literal

from cyclopts import Parameter, validators

from i2i.cli.app import Device, Json, ProtocolName, app, finish
from i2i.errors import UserError

Side = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=4096))]
Seed = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32))]


@app.command(sort_key=4)
def status(sweep: str, /, *, as_json: Json = False) -> None:
    """Show a sweep's trials, their progress and scores, and the best so far.

    Args:
        sweep: Folder or URI of the sweep, or of a storage root for all of its sweeps.
    """
    from i2i.stages.status import show_status
    from i2i.storage import Location

    finish(show_status(Location.of(sweep)), as_json)


@app.command(name="pull", sort_key=4)
def pull_command(
    sweep: str,
    /,
    *,
    out: str,
    method: str | None = None,
    trial: str | None = None,
    as_json: Json = False,
) -> None:
    """Copy a sweep's best models, and verify their checksums.

    Args:
        sweep: Folder or URI of the sweep: ROOT/sweeps/NAME.
        out: Each model goes to OUT/METHOD.
        method: Only this method's model.
        trial: This trial's best model, in place of the winners.
    """
    from i2i.report.text import NOT_BETTER, say
    from i2i.stages.pull import pull
    from i2i.storage import Location

    folder = Location.of(out)
    cards = pull(Location.of(sweep), folder, method, trial)
    for name, card in cards.items():
        say(f"{folder / name}: trial {card.trial} at step {card.step:,}")
        if not card.test:
            say("  It is the best so far on validation, and has not been tested.")
        elif not card.test.beats_untranslated:
            say(f"  {NOT_BETTER}")
    finish({"models": {name: str(folder / name) for name in cards}}, as_json)


@app.command(sort_key=5)
def translate(
    model: str,
    source: str,
    /,
    *,
    out: str,
    to: str | None = None,
    theta: float | None = None,
    reference: str | None = None,
    seed: Seed = 0,
    scale: Literal["trained", "native"] = "trained",
    precision: Literal["auto", "bfloat16", "float32"] = "auto",
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Translate an image or a tree of images. Each output is a PNG of its input's size.

    As a job on a cluster, with URIs for all three places, it uses the workers. If it is
    interrupted, the same command continues it.

    Args:
        model: Folder or URI of the model.
        source: An image, or a folder of them.
        out: The folder for the outputs.
        to: The target domain, if the model has more than one.
        theta: SANTA: how far along the path, from 0 (the source) to 1 (the target, the default).
        reference: SRIT: an image of the target domain whose style to take.
        seed: SRIT: picks the style when there is no reference.
        scale: The network sees the image resized as in training, or with `native` as it is.
        precision: Of the convolutions. `auto` is bfloat16 where the hardware has it.
    """
    from i2i.config import ComputeSettings
    from i2i.data.images import UnreadableImage, decode
    from i2i.inference.translate import Request
    from i2i.report.text import say, show_rejected
    from i2i.stages.translate import translate_all
    from i2i.storage import Location

    if theta is not None and not 0 <= theta <= 1:
        raise UserError(f"--theta must be from 0 to 1, not {theta}.")
    picture = Location.of(reference).read() if reference else None
    try:
        if picture is not None:
            decode(picture)
    except UnreadableImage as error:
        raise UserError(f"Cannot use {reference} as the reference: {error}") from error
    request = Request(Location.of(model), to, theta, picture, seed, native=scale == "native")
    compute, folder = ComputeSettings(device=device, precision=precision), Location.of(out)
    written, rejected = translate_all(request, Location.of(source), folder, compute)
    say(f"Wrote {written:,} image(s) to {folder}")
    show_rejected(rejected)
    result = {
        "out": str(folder),
        "written": written,
        "rejected": [r.model_dump() for r in rejected],
    }
    errors = [f"{len(rejected)} file(s) could not be read."] if rejected else []
    finish(result | {"errors": errors}, as_json)


@app.command(sort_key=7)
def score(
    real: str,
    fake: str,
    /,
    *,
    protocol: ProtocolName = "stargan",
    weights: str | None = None,
    size: Side = 256,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """FID, KID, Inception Score, precision and recall between two folders of images.

    Args:
        real: Folder or URI of the real images.
        fake: Folder or URI of the images to score.
        protocol: The features in which they are compared.
        weights: A file with that protocol's network, in place of its download.
        size: The side to which the images are first resized.
    """
    from i2i.config import EvaluationSettings
    from i2i.metrics.folders import score_folders
    from i2i.report.text import say, score_grid, show_rejected, show_table
    from i2i.storage import Location
    from i2i.training.device import choose_device

    folders = Location.of(real), Location.of(fake)
    settings = EvaluationSettings(protocol=protocol, weights={protocol: weights} if weights else {})
    scores, used, rejected = score_folders(*folders, size, settings, choose_device(device))
    show_rejected(rejected)
    headings, *rows = score_grid({protocol: scores})
    show_table(headings, rows)
    if used.caveat:
        say(used.caveat)
    details = {"protocol": used.model_dump(), "rejected": [r.model_dump() for r in rejected]}
    finish(scores.model_dump(exclude_unset=True) | details, as_json)


@app.command(name="import", sort_key=8)
def import_command(
    checkpoint: str,
    /,
    *,
    out: str,
    domains: str | None = None,
    size: Side | None = None,
    as_json: Json = False,
) -> None:
    """Make a model from a checkpoint of the authors' SANTA, SRIT or StarGAN v2.

    Args:
        checkpoint: The file, or its URI.
        out: The folder for the model.
        domains: Their names in the checkpoint's order, as in cat,dog,wild.
        size: SANTA: the size it was trained at, if not 256. Its weights do not tell.
    """
    from i2i.inference.importing import import_checkpoint
    from i2i.report.text import say
    from i2i.storage import Location

    names = [name.strip() for name in domains.split(",")] if domains else None
    card = import_checkpoint(Location.of(checkpoint), folder := Location.of(out), names, size)
    say(f"{folder}: {card.method.upper()} at size {card.size}, domains {', '.join(card.domains)}")
    finish({"uri": str(folder)} | card.model_dump(include={"method", "size", "domains"}), as_json)
