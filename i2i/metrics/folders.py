"""Scores between two folders of images."""

import itertools
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from i2i.config import EvaluationSettings
from i2i.data.dataset.shards import Rejected, printable
from i2i.data.images.codec import decode, describe
from i2i.data.images.formats import Window, nonempty
from i2i.data.images.plain_files import as_plain
from i2i.data.images.transforms import View
from i2i.data.ingest.layout import image_files
from i2i.data.ingest.other_files import masks_among
from i2i.data.loading.folders import READ_ERRORS, read_each, read_file
from i2i.errors import UserError
from i2i.metrics.colour import colour_distance, sample_colours
from i2i.metrics.distances import Gaussian, RealFeatures, inception_score, structure_distance
from i2i.metrics.networks.features import PROTOCOLS, Dino
from i2i.metrics.networks.weights import ScoringWeights
from i2i.metrics.scores import ScoreProtocol, Scores
from i2i.runtime.memory import inference_batch
from i2i.storage.location import Location
from i2i.storage.prefetch import in_batches, prefetch, threads_for
from i2i.terminal.output import say

KID_IMAGES = 10_000  # Of each folder, for all but FID. Their time grows as the square.
WINDOW_IMAGES = 16
Pixels = Callable[[bytes], np.ndarray]


class FolderScores(NamedTuple):
    """The result of comparing folders."""

    scores: Scores
    untranslated: Scores | None
    """The same scores for the inputs, if they were given."""
    protocol: ScoreProtocol
    rejected: list[Rejected]
    images: list[dict[str, Any]]
    """Each output with its input and its own `structure`, the most changed first."""


class FolderFeatures(NamedTuple):
    """What the scores need to know of one folder."""

    gaussian: Gaussian
    """The distribution of all images' features."""
    features: Tensor
    """The features of a fixed random sample."""
    colours: Tensor
    """The sampled colours of that sample."""


def score_folders(
    real: Location,
    fake: Location,
    size: int,
    settings: EvaluationSettings,
    device: torch.device,
    inputs: Location | None = None,
    channels: Sequence[int] | None = None,
) -> FolderScores:
    """Scores `fake` against `real`. `inputs` holds the images that `fake` was translated from."""
    listings = {folder: _without_masks(folder) for folder in (real, fake, inputs) if folder}
    partners = _partners(fake, inputs, listings) if inputs else {}
    name, weights = settings.protocol, ScoringWeights(settings)
    network = PROTOCOLS[name](weights[name], device)
    view, batch_size = View(size, network.filter), inference_batch(device, size)
    rejected: list[Rejected] = []

    # Where only one of the two folders is 16-bit, it is shown in its own range.
    windows = (
        _window([folder / path for path in listings[folder]], channels) for folder in (real, fake)
    )
    window = next(filter(None, windows), None)
    # Each domain has its own range of 16-bit values.
    input_window = (
        _window([inputs / path for path in listings[inputs]], channels) if inputs else None
    )

    def of_target(data: bytes) -> np.ndarray:
        return view.pixels(decode(as_plain(data, channels)), window)

    def of_source(data: bytes) -> np.ndarray:
        return view.pixels(decode(as_plain(data, channels)), input_window)

    def described(folder: Location, pixels: Pixels) -> FolderFeatures:
        files = [folder / path for path in listings[folder]]
        if len(files) > KID_IMAGES:
            random.Random(0).shuffle(files)
        read = read_each(files, lambda file: pixels(read_file(file)), batch_size, rejected)
        batches = map(_stacked, in_batches(read, batch_size))
        features, colours, count = [], [], 0
        while count < KID_IMAGES and (batch := next(batches, None)) is not None:
            features.append(network(batch))
            colours.append(sample_colours(batch))
            count += len(batch)
        if count < 2:
            raise UserError(f"A score needs two readable images or more, and {folder} has fewer.")
        gaussian = Gaussian(itertools.chain(features, map(network, batches)))
        return FolderFeatures(gaussian, torch.cat(features)[:KID_IMAGES], torch.cat(colours))

    reference, outputs = described(real, of_target), described(fake, of_target)
    sample = RealFeatures(reference.features)

    def scored(images: FolderFeatures) -> Scores:
        kid, resamples = sample.kid(images.features[:, None])
        values = {"fid": reference.gaussian.distance(images.gaussian), "kid": kid}
        values["kid_error"] = resamples.std(ddof=1)
        values["colour"] = colour_distance(images.colours, reference.colours)
        values |= sample.precision_and_recall(images.features)
        if network.classifier:
            values["inception_score"] = inception_score(network.classifier(images.features))
        return Scores(**values)

    scores, untranslated, images = scored(outputs), None, []
    if inputs:
        untranslated = scored(described(inputs, of_source))
        unreadable = {file.path for file in rejected}
        pairs = [
            pair
            for pair in partners.items()
            if not any(printable(str(file)) in unreadable for file in pair)
        ]
        if not pairs:
            raise UserError(f"No image in {fake} can be read together with its input in {inputs}.")
        dino = network if isinstance(network, Dino) else Dino(weights["dino"], device)
        distances = _structures(dino, pairs, of_target, of_source, batch_size)
        scores.structure = statistics.fmean(distances)
        images = [
            {"output": _path_in(fake, output), "input": _path_in(inputs, source), "structure": each}
            for (output, source), each in zip(pairs, distances, strict=True)
        ]
        images.sort(key=lambda row: -row["structure"])  # type: ignore[operator]
    protocol = ScoreProtocol(
        name=name,
        networks=weights.used([name, "dino"] if inputs else [name]),
        resize=network.resize_rule(view) + (f"; 16-bit window {window}" if window else ""),
        real_split=printable(str(real)),
        real_images={"all": reference.gaussian.count},
        source_split=printable(str(fake)),
        source_images={"all": outputs.gaussian.count},
    )
    rejected.sort(key=lambda file: file.path)
    return FolderScores(scores, untranslated, protocol, rejected, images)


def _without_masks(folder: Location) -> list[str]:
    paths = [file.path for file in image_files(folder)]
    masks = masks_among(paths)
    if masks:
        say(f"Passed over {len(masks):,} mask(s) in {folder}")
    return [path for path in paths if path not in masks]


def _path_in(folder: Location, file: Location) -> str:
    return printable(file.path.removeprefix(f"{folder.path}/"))


def _partners(
    fake: Location, inputs: Location, listings: Mapping[Location, list[str]]
) -> dict[Location, Location]:
    """Each output's input: the image with the same path, apart from its extension.

    Where two inputs differ by extension alone, `i2i translate` names the outputs as in
    cat.jpg.png, so those names are matched too.
    """
    by_name = defaultdict(list)
    for path in listings[inputs]:
        for name in (path, _without_extension(path)):
            by_name[name].append(inputs / path)
    partners = {}
    for path in listings[fake]:
        found = by_name[_without_extension(path)]
        if len(found) > 1 and inputs / path in found:  # As `--format same` names them.
            found = [inputs / path]
        if len(found) != 1:
            raise UserError(
                f"{fake / path} has {'several inputs' if found else 'no input'} of its name in "
                f"{inputs}. Each output must have its input's path, apart from the extension."
            )
        partners[fake / path] = found[0]
    return partners


def _without_extension(path: str) -> str:
    return str(PurePosixPath(path).with_suffix(""))


def _structures(
    dino: Dino,
    pairs: list[tuple[Location, Location]],
    of_output: Pixels,
    of_input: Pixels,
    batch_size: int,
) -> list[float]:
    """The structure distance of each pair of an output and its input."""

    def read(pair: tuple[Location, Location]) -> tuple[np.ndarray, np.ndarray]:
        return of_output(read_file(pair[0])), of_input(read_file(pair[1]))

    distances = []
    for batch in in_batches(prefetch(read, pairs, threads_for(pairs[0][0])), batch_size):
        after, before = (dino.tokens(_stacked(side)).patches for side in zip(*batch, strict=True))
        distances += structure_distance(before, after).tolist()
    return distances


def _stacked(images: Iterable[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(list(images)))


def _window(files: list[Location], channels: Sequence[int] | None) -> Window | None:
    """The range of a 16-bit folder's values. In the full range, 12-bit pictures would be black."""
    found = []
    for file in files[:: -(-len(files) // WINDOW_IMAGES)]:
        with suppress(*READ_ERRORS):
            found.append(describe(as_plain(read_file(file), channels)))
    spans = [(each.low or 0, each.high) for each in found if each.high is not None]
    if 2 * len(spans) <= len(found):
        return None
    return nonempty(min(low for low, _ in spans), max(high for _, high in spans))
