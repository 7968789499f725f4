"""A whole translation: where it runs, and which of its files an earlier attempt has done."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from i2i.cluster import is_embedded
from i2i.config import ComputeSettings
from i2i.data.dataset.shards import Rejected
from i2i.data.ingest.layout import image_files
from i2i.data.ingest.other_files import unread_formats
from i2i.inference.model import Model
from i2i.inference.targets import Targets, existing_origins, output_names, still_to_do
from i2i.inference.translate import TranslationRequest, translate_files
from i2i.results.lease import folder_lease
from i2i.storage.location import Location, remove_partial_files
from i2i.storage.ownership import refuse_to_replace
from i2i.terminal.output import say


def translate_all(
    requests: Mapping[Location, TranslationRequest],
    source: Location,
    compute: ComputeSettings,
    keep: Sequence[Location] = (),
    overwrite: bool = False,
) -> tuple[int, list[Rejected]]:
    """Translates `source` into each output folder by that folder's request, all of one model.

    No file in `keep` is replaced, and other files of the user's only with `overwrite`. Returns how
    many images are written, and the files that could not be read.
    """
    listed = None if source.is_file() else source.files()
    files = None if listed is None else image_files(source, listed)
    for note in unread_formats(file.path for file in listed or ()):
        say(note)
    count, first = len(requests) * (len(files) if files else 1), next(iter(requests.values()))
    remote = not any(place.is_local for place in (first.model, source, *requests))
    on_cluster = remote and files is not None and not is_embedded()
    # Loaded here in any case, so that a wrong request fails before any node starts.
    model = first.load(ComputeSettings(device="cpu") if on_cluster else compute, count)
    targets = {}
    for out, request in requests.items():
        styles, _ = request.styles(model)
        ending = partial(request.ending, styles[-1].format)
        targets[out] = output_names(source.patiently(), files, out.patiently(), ending, keep)

    rejected: list[Rejected] = []
    with ExitStack() as leases:
        for out in requests if files else ():
            leases.enter_context(folder_lease(out))
        outputs = [file for own in targets.values() for file in own.values()]
        remove_partial_files({file.parent for file in outputs} if files else ())
        origins = existing_origins(outputs)
        if not overwrite:
            refuse_to_replace([file for file, origin in origins.items() if origin is None])
        for out, request in requests.items():
            own = targets[out]
            left = still_to_do(own, origins, request.job(model.card, compute))
            if len(left) < len(own):
                say(f"{len(own) - len(left):,} of {len(own):,} images are done already.")
            if left:
                rejected += _translate(None if on_cluster else model, request, left, compute)
    return count - len(rejected), list({file.path: file for file in rejected}.values())


def _translate(
    model: Model | None, request: TranslationRequest, targets: Targets, compute: ComputeSettings
) -> list[Rejected]:
    """Translates with this model, or without one on the cluster's workers."""
    if model:
        return translate_files(model, request, targets, compute)
    from i2i.cluster.translate import translate_on_cluster  # It alone imports Ray.

    patient = replace(request, model=request.model.patiently())
    return translate_on_cluster(patient, targets, compute)
