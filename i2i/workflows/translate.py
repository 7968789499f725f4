"""A whole translation: where it runs, and which of its files an earlier attempt has done."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from i2i.cluster import is_embedded
from i2i.config import ComputeSettings
from i2i.data.dataset.shards import Rejected
from i2i.data.ingest.layout import image_files
from i2i.data.ingest.other_files import unread_formats
from i2i.errors import UserError
from i2i.inference import other_files
from i2i.inference.file_formats import STILL_FORMATS, VIDEO_FORMATS, extension, is_video
from i2i.inference.model import Model
from i2i.inference.request import TranslationRequest
from i2i.inference.targets import (
    Targets,
    check_lies_outside,
    check_spares_inputs,
    existing_origins,
    output_names,
    still_to_do,
)
from i2i.inference.translate import translate_files
from i2i.results.lease import folder_lease
from i2i.storage.location import Location, remove_partial_files
from i2i.storage.ownership import refuse_to_replace
from i2i.terminal.output import say


class OutputRules(NamedTuple):
    """What a translation may write, besides its outputs."""

    keep: Sequence[Location] = ()
    """Files that are never replaced."""
    overwrite: bool = False
    """Whether the user's other files may be replaced."""
    copy_other_files: bool = False
    single_file: bool = False
    """Whether the place for the outputs is itself the one output."""


class TranslationResult(NamedTuple):
    """What a translation did with each file."""

    written: int
    rejected: list[Rejected]
    others: list[str]
    """The paths that are neither images nor videos, and were copied or passed over."""


def names_a_file(source: Location, out: str) -> bool:
    """Returns whether `--out` stands for the output of a single input, and not for a folder."""
    has_ending = not out.endswith("/") and extension(out) in STILL_FORMATS | VIDEO_FORMATS
    return has_ending and source.is_file() and not _is_folder(Location.of(out))


def translate_all(
    requests: Mapping[Location, TranslationRequest],
    source: Location,
    compute: ComputeSettings,
    rules: OutputRules = OutputRules(),  # noqa: B008 (it is a tuple)
) -> TranslationResult:
    """Translates `source` into each output folder by that folder's request, all of one model."""
    paths, others = (None, []) if source.is_file() else _sorted_files(source, rules)
    count, first = len(requests) * len(paths or [source]), next(iter(requests.values()))
    remote = not any(place.is_local for place in (first.model, source, *requests))
    on_cluster = remote and paths is not None and not is_embedded()
    # Loaded here in any case, so that a wrong request fails before any node starts.
    model = first.load(ComputeSettings(device="cpu") if on_cluster else compute, count)
    source, copied = source.patiently(), others if rules.copy_other_files else []
    targets = {
        out: _targets(model, request, source, paths, out.patiently(), rules)
        for out, request in requests.items()
    }
    copies = [{source / path: out.patiently() / path for path in copied} for out in requests]
    outputs = [file for own in targets.values() for file in own.values()]
    for own, own_copies in zip(targets.values(), copies, strict=True):
        check_spares_inputs(own | own_copies, rules.keep)
        for clash in set(own.values()) & set(own_copies.values()):
            raise UserError(f"{clash} would be both an output and a copy. Use another --format.")
    for out in requests if paths else ():
        check_lies_outside(out, source)

    rejected: list[Rejected] = []
    with ExitStack() as leases:
        for out in requests if paths else ():
            leases.enter_context(folder_lease(out))
        remove_partial_files({file.parent for file in outputs} if paths else ())
        origins, foreign = existing_origins(outputs), []
        for number, own in enumerate(copies):
            differing = other_files.differing_copies(own)
            foreign += [own[file] for file, is_taken in differing.items() if is_taken]
            copies[number] = {file: own[file] for file in differing}
        if not rules.overwrite:
            refuse_to_replace(
                [file for file, origin in origins.items() if origin is None] + foreign
            )
        for (out, request), own_copies in zip(requests.items(), copies, strict=True):
            own = targets[out]
            left = still_to_do(own, origins, request.job(model.card, compute))
            if len(left) < len(own):
                say(f"{len(own) - len(left):,} of {len(own):,} images are done already.")
            if left:
                rejected += _translate(None if on_cluster else model, request, left, compute)
            other_files.copy_files(own_copies)
    once_each = list({file.path: file for file in rejected}.values())
    return TranslationResult(count - len(rejected), once_each, others)


def _sorted_files(source: Location, rules: OutputRules) -> other_files.SortedFiles:
    listed = source.files()
    found = other_files.sort_files([file.path for file in listed], rules.copy_other_files)
    if not found.translated:
        image_files(source, listed)  # It says why there is nothing to translate.
    for note in () if rules.copy_other_files else unread_formats(found.others):
        say(note)
    return found


def _targets(
    model: Model,
    request: TranslationRequest,
    source: Location,
    paths: Sequence[str] | None,
    out: Location,
    rules: OutputRules,
) -> Targets:
    styles, _ = request.styles(model)
    if not rules.single_file:
        return output_names(source, paths, out, partial(request.ending, styles[-1].format))
    usual, asked = extension(request.ending(styles[-1].format, source)), extension(out.name)
    allowed = (
        [usual] if usual == ".gif" else VIDEO_FORMATS if is_video(source.name) else STILL_FORMATS
    )
    if asked not in allowed:
        raise UserError(f"The output of {source.name} must end in {' or '.join(allowed)}.")
    if request.format and STILL_FORMATS.get(usual, "") != STILL_FORMATS.get(asked, ""):
        raise UserError(f"--format {request.format} does not suit {out.name}. Leave it out.")
    return {source: out}


def _is_folder(place: Location) -> bool:
    return place.exists() and not place.is_file()


def _translate(
    model: Model | None, request: TranslationRequest, targets: Targets, compute: ComputeSettings
) -> list[Rejected]:
    """Translates with this model, or without one on the cluster's workers."""
    if model:
        return translate_files(model, request, targets, compute)
    from i2i.cluster.translate import translate_on_cluster  # It alone imports Ray.

    patient = replace(request, model=request.model.patiently())
    return translate_on_cluster(patient, targets, compute)
