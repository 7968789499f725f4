"""`i2i translate`."""

import os
from dataclasses import replace
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from i2i.cli.app import Channels, Device, Json, Overwrite, app, channel_numbers, finish
from i2i.errors import UserError
from i2i.runtime.environment import environment

Frames = Annotated[int, Parameter(validator=validators.Number(gte=2, lte=256))]
Seed = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32))]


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
    scale: str = "trained",
    file_format: Annotated[
        Literal["same", "png", "jpg", "webp", "tiff"] | None, Parameter(name="--format")
    ] = None,
    quality: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100))] = 95,
    copy_other_files: bool = False,
    precision: Literal["auto", "bfloat16", "float32"] = "auto",
    channels: Channels = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Translate an image, a video or a tree of them. Each output has its input's size and depth.

    As a job on a cluster, with URIs for all three places, it uses the workers. If it is
    interrupted, the same command continues it.

    Args:
        model: Folder or URI of the model, or of a sweep for its best.
        source: An image or a video, or a folder of them.
        out: The folder for the outputs. For one input it may be a file, such as one.jpg.
        method: Which of a sweep's models, if it has two.
        to: The target domain, if the model has more than one.
        from_domain: The images' domain, where the possible ones have different 16-bit ranges.
        theta: For a model with a path: from 0 (the source) to 1 (the target, the default).
        reference: For a model with styles: an image of the target domain whose style to take.
        seed: Picks the style when there is no reference.
        samples: This many styles, from the seed up, each in a folder OUT/seed-N.
        blend_reference: A second style to blend with, from an image.
        blend_seed: A second style to blend with, from a seed.
        blend: The second style's share.
        strip: This many steps side by side, along the path or between the two styles.
        animate: The same as the frames of a GIF.
        scale: The network sees the image scaled as in training, with `native` as it is, or with a
            number as if it had been trained at that size.
        file_format: The format of still images. By default PNG; `same` keeps each input's.
        quality: Of JPEG, WebP and video, from 1 to 100.
        copy_other_files: Copy labels, masks and all else to the same places among the outputs.
        precision: The convolutions' type. `auto` is bfloat16 where the hardware has it.
            16-bit images always get float32.
    """
    # By default torch's idle threads spin, on the cores that reading and writing need.
    with environment({"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "passive")}):
        import torch  # noqa: F401

    from i2i.config import ComputeSettings
    from i2i.inference.model import checked_scale
    from i2i.inference.other_files import counted
    from i2i.inference.request import StyleChoice, TranslationRequest
    from i2i.results.pull import find_model
    from i2i.storage.location import Location
    from i2i.terminal.output import say, show_rejected
    from i2i.workflows.translate import OutputRules, names_a_file, translate_all

    single_file = names_a_file(Location.of(source), out)
    for one, other, both in (
        ("--samples", "a file as --out", samples > 1 and single_file),
        ("--animate", "--format", animate and file_format),
        ("--strip", "--animate", strip and animate),
        ("--samples", "--reference", samples > 1 and reference),
        ("--blend-seed", "--blend-reference", blend_seed is not None and blend_reference),
    ):
        if both:
            raise UserError(f"Give {one} or {other}, not both.")
    picked = channel_numbers(channels)
    blended = blend_seed is not None or blend_reference is not None
    request = TranslationRequest(
        model=find_model(Location.of(model), method),
        to=to,
        source=from_domain,
        theta=theta,
        choice=StyleChoice(seed, _reference(reference, picked)),
        second=StyleChoice(blend_seed or 0, _reference(blend_reference, picked))
        if blended
        else None,
        blend=blend,
        frames=strip or animate or 1,
        animated=bool(animate),
        scale=checked_scale(int(scale) if scale.isdecimal() and len(scale) < 9 else scale),
        channels=picked,
        format=file_format,
        quality=quality,
    )
    compute, folder = ComputeSettings(device=device, precision=precision), Location.of(out)
    seeds = range(seed, seed + samples) if samples > 1 else ()
    requests = {
        folder / f"seed-{n}": replace(request, choice=StyleChoice(n % 2**32)) for n in seeds
    }
    keep = [Location.of(file) for file in (reference, blend_reference) if file]
    rules = OutputRules(keep, overwrite, copy_other_files, single_file)
    written, rejected, others = translate_all(
        requests or {folder: request}, Location.of(source), compute, rules
    )
    say(f"Wrote {written:,} translation(s) to {folder}")
    if others and copy_other_files:
        say(f"Copied {counted(others)}.")
    elif others:
        say(f"Passed over {counted(others)}. --copy-other-files copies them.")
    show_rejected(rejected)
    result = {
        "out": str(folder),
        "written": written,
        "copied": len(others) if copy_other_files else 0,
        "passed_over": 0 if copy_other_files else len(others),
        "rejected": [r.model_dump() for r in rejected],
    }
    errors = [f"{len(rejected)} file(s) could not be read."] if rejected else []
    finish(result | {"errors": errors}, as_json)


def _reference(file: str | None, channels: tuple[int, ...] | None) -> bytes | None:
    from i2i.data.images.codec import describe
    from i2i.data.images.limits import UnreadableImage
    from i2i.data.images.plain_files import as_plain
    from i2i.data.loading.folders import read_file
    from i2i.storage.location import Location

    if file is None:
        return None
    try:
        describe(data := as_plain(read_file(Location.of(file)), channels))
    except UnreadableImage as error:
        raise UserError(f"Cannot use {file} as the reference: {error}") from error
    return data
