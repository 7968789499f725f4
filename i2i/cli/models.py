"""The commands that work on finished models and images. They start no Ray of their own."""

import signal
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from i2i.cli.app import Device, Json, ProtocolName, app, finish
from i2i.errors import UserError

Side = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=4096))]
Frames = Annotated[int, Parameter(validator=validators.Number(gte=2, lte=256))]
Port = Annotated[int | None, Parameter(validator=validators.Number(gte=0, lt=2**16))]
Seed = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32))]


@app.command(sort_key=4)
def status(sweep: str, /, *, as_json: Json = False) -> None:
    """Show a sweep's stage, trials, warnings, best so far, cost and time left.

    Args:
        sweep: Folder or URI of the sweep, or of a storage root for all of its sweeps.
    """
    from i2i.stages.status import show_status
    from i2i.storage import Location

    finish(show_status(Location.of(sweep)), as_json)


@app.command(sort_key=4)
def dashboard(
    sweep: str,
    /,
    *,
    optuna_port: Port = None,
    tensorboard_port: Port = None,
    no_browser: bool = False,
    as_json: Json = False,
) -> None:
    """Open optuna-dashboard and TensorBoard on localhost, and follow a sweep until Ctrl-C.

    Args:
        sweep: Folder or URI of the sweep: ROOT/sweeps/NAME.
        optuna_port: By default 8080, or if that is taken any.
        tensorboard_port: By default 6006, or if that is taken any.
        no_browser: Only print the addresses.
    """
    import webbrowser

    from i2i.report.text import console, say
    from i2i.stages.overview import open_sweep
    from i2i.storage import Location

    folder = open_sweep(Location.of(sweep))

    from i2i.stages.dashboard import dashboards, follow

    ports = {"optuna": optuna_port, "tensorboard": tensorboard_port}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it tidies up.
    with suppress(KeyboardInterrupt), dashboards(folder, ports) as (addresses, events):
        say(f"Optuna: {addresses['optuna']}\nTensorBoard: {addresses['tensorboard']}")
        say("They follow the sweep until Ctrl-C.")
        finish(addresses, as_json)
        for address in addresses.values() if console.is_terminal and not no_browser else ():
            webbrowser.open(address)
        follow(events)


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
    method: str | None = None,
    to: str | None = None,
    from_domain: Annotated[str | None, Parameter(name="--from")] = None,
    theta: float | None = None,
    reference: str | None = None,
    seed: Seed = 0,
    samples: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1000))] = 1,
    blend_reference: str | None = None,
    blend_seed: Seed | None = None,
    blend: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=1))] = 0.5,
    strip: Frames | None = None,
    animate: Frames | None = None,
    scale: Literal["trained", "native"] = "trained",
    precision: Literal["auto", "bfloat16", "float32"] = "auto",
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Translate an image or a tree of images. Each output is a PNG of its input's size and depth.

    As a job on a cluster, with URIs for all three places, it uses the workers. If it is
    interrupted, the same command continues it.

    Args:
        model: Folder or URI of the model, or of a sweep for its best.
        source: An image, or a folder of them.
        out: The folder for the outputs.
        method: Which of a sweep's models, if it has two.
        to: The target domain, if the model has more than one.
        from_domain: The images' domain, where the possible ones have different 16-bit ranges.
        theta: SANTA: how far along the path, from 0 (the source) to 1 (the target, the default).
        reference: SRIT: an image of the target domain whose style to take.
        seed: SRIT: picks the style when there is no reference.
        samples: SRIT: this many styles, from the seed up, each in a folder OUT/seed-N.
        blend_reference: SRIT: a second style to blend with, from an image.
        blend_seed: SRIT: a second style to blend with, from a seed.
        blend: The second style's share.
        strip: This many steps side by side, along SANTA's path or between SRIT's two styles.
        animate: The same as the frames of a GIF.
        scale: The network sees the image scaled as in training, or with `native` as it is.
        precision: Of the convolutions. `auto` is bfloat16 where the hardware has it. 16-bit
            images always get float32.
    """
    from i2i.config import ComputeSettings
    from i2i.inference.translate import Choice, Request
    from i2i.report.text import say, show_rejected
    from i2i.stages.pull import find_model
    from i2i.stages.translate import translate_all
    from i2i.storage import Location

    for one, other, both in (
        ("--strip", "--animate", strip and animate),
        ("--samples", "--reference", samples > 1 and reference),
        ("--blend-seed", "--blend-reference", blend_seed is not None and blend_reference),
    ):
        if both:
            raise UserError(f"Give {one} or {other}, not both.")
    blended = blend_seed is not None or blend_reference is not None
    request = Request(
        model=find_model(Location.of(model), method),
        to=to,
        source=from_domain,
        theta=theta,
        choice=Choice(seed, _reference(reference)),
        second=Choice(blend_seed or 0, _reference(blend_reference)) if blended else None,
        blend=blend,
        frames=strip or animate or 1,
        animated=bool(animate),
        native=scale == "native",
    )
    compute, folder = ComputeSettings(device=device, precision=precision), Location.of(out)
    seeds = range(seed, seed + samples) if samples > 1 else ()
    requests = {folder / f"seed-{n}": replace(request, choice=Choice(n % 2**32)) for n in seeds}
    keep = [Location.of(file) for file in (reference, blend_reference) if file]
    written, rejected = translate_all(
        requests or {folder: request}, Location.of(source), compute, keep
    )
    say(f"Wrote {written:,} image(s) to {folder}")
    show_rejected(rejected)
    result = {
        "out": str(folder),
        "written": written,
        "rejected": [r.model_dump() for r in rejected],
    }
    errors = [f"{len(rejected)} file(s) could not be read."] if rejected else []
    finish(result | {"errors": errors}, as_json)


def _reference(file: str | None) -> bytes | None:
    from i2i.data.folders import read_file
    from i2i.data.images import UnreadableImage, describe
    from i2i.storage import Location

    if file is None:
        return None
    try:
        describe(data := read_file(Location.of(file)))
    except UnreadableImage as error:
        raise UserError(f"Cannot use {file} as the reference: {error}") from error
    return data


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


@app.command(sort_key=8)
def export(model: str, /, *, out: str, method: str | None = None, as_json: Json = False) -> None:
    """Write a model as ONNX, with free batch, height and width, and check it against torch.

    Args:
        model: Folder or URI of the model, or of a sweep for its best.
        out: The .onnx file. SRIT's two style networks go beside it.
        method: Which of a sweep's models, if it has two.
    """
    from i2i.inference.export import export_model
    from i2i.report.text import say
    from i2i.stages.pull import find_model
    from i2i.storage import Location

    differences = export_model(find_model(Location.of(model), method), Location.of(out))
    for file, difference in differences.items():
        say(f"{file}: within {difference:.1g} of torch")
    finish({"files": list(differences), "difference": max(differences.values())}, as_json)
