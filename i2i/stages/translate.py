"""A whole translation: where it runs, and which of its files an earlier attempt has done."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

from i2i.config import ComputeSettings
from i2i.data.layout import image_files
from i2i.data.shards import Rejected
from i2i.inference.translate import Request, Targets, output_names, translate_files
from i2i.inference.unfinished import continuing
from i2i.report.text import say
from i2i.stages import is_embedded
from i2i.storage import Location


def translate_all(
    requests: Mapping[Location, Request],
    source: Location,
    compute: ComputeSettings,
    keep: Sequence[Location] = (),
) -> tuple[int, list[Rejected]]:
    """Each output folder has its request, all of one model. No file in `keep` is overwritten.

    Returns how many images are written, and the files that could not be read.
    """
    files = None if source.is_file() else image_files(source)
    targets = {
        out: output_names(source.patiently(), files, out.patiently(), request.ending, keep)
        for out, request in requests.items()
    }
    count, first = sum(map(len, targets.values())), next(iter(requests.values()))
    remote = not any(place.is_local for place in (first.model, source, *requests))
    on_cluster = remote and files is not None and not is_embedded()
    # Loaded here in any case, so that a wrong request fails before any node starts.
    model = first.load(ComputeSettings(device="cpu") if on_cluster else compute, count)
    for request in requests.values():
        request.styles(model)

    def translate(request: Request, left: Targets) -> list[Rejected]:
        if not on_cluster:
            return translate_files(model, request, left)
        from i2i.stages.translate_on_cluster import translate_on_cluster  # It alone imports Ray.

        return translate_on_cluster(
            replace(request, model=request.model.patiently()), left, compute
        )

    rejected: list[Rejected] = []
    for out, request in requests.items():
        options = vars(request) | {"model": model.card.checksums, "precision": compute.precision}
        job, own = (options, str(source), files), targets[out]
        with continuing(job, own, out) if files else nullcontext(own) as left:
            if len(left) < len(own):
                say(f"Continuing: {len(own) - len(left):,} of {len(own):,} images are done.")
            rejected += translate(request, left) if left else []
    return count - len(rejected), list({file.path: file for file in rejected}.values())
