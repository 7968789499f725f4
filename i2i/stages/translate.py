"""A whole translation: where it runs, and which of its files an earlier attempt has done."""

from contextlib import nullcontext
from dataclasses import replace

from i2i.config import ComputeSettings
from i2i.data.layout import image_files
from i2i.data.shards import Rejected
from i2i.inference.translate import Request, output_names, translate_files
from i2i.inference.unfinished import continuing
from i2i.report.text import say
from i2i.stages import is_embedded
from i2i.storage import Location


def translate_all(
    request: Request, source: Location, out: Location, compute: ComputeSettings
) -> tuple[int, list[Rejected]]:
    """Returns how many images are written, and the files that could not be read."""
    files = None if source.is_file() else image_files(source)
    targets = output_names(source.patiently(), files, out.patiently())
    remote = not any(place.is_local for place in (request.model, source, out))
    on_cluster = remote and files is not None and not is_embedded()
    # Loaded here in any case, so that a wrong request fails before any node starts.
    model = request.load(ComputeSettings(device="cpu") if on_cluster else compute, len(targets))
    request.style(model)
    request = replace(request, model=request.model.patiently())

    options = vars(request) | {"model": model.card.checksums, "precision": compute.precision}
    job = options, str(source), files
    with continuing(job, targets, out) if files else nullcontext(targets) as left:
        if len(left) < len(targets):
            say(f"Continuing: {len(targets) - len(left):,} of {len(targets):,} images are done.")
        if not left:
            rejected = []
        elif on_cluster:
            from i2i.stages.translate_on_cluster import (
                translate_on_cluster,
            )  # Only this imports Ray.

            rejected = translate_on_cluster(request, left, compute)
        else:
            rejected = translate_files(model, request, left)
    return len(targets) - len(rejected), rejected
