"""Scores between two folders of images."""

import functools
import itertools
import random
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from i2i.config import EvaluationSettings
from i2i.data.folders import read_file, read_in_batches
from i2i.data.images import UnreadableImage, describe
from i2i.data.layout import image_files
from i2i.data.shards import Rejected, printable
from i2i.data.tones import Window
from i2i.data.views import View
from i2i.errors import UserError
from i2i.metrics.distances import Gaussian, RealFeatures, inception_score
from i2i.metrics.features import PROTOCOLS
from i2i.metrics.networks import ScoringWeights
from i2i.metrics.scores import Protocol, Scores
from i2i.storage import Location, StorageError
from i2i.training.memory import inference_batch

KID_IMAGES = 10_000  # Of each folder, for all but FID. Their time grows as the square.
WINDOW_IMAGES = 16


def score_folders(
    real: Location, fake: Location, size: int, settings: EvaluationSettings, device: torch.device
) -> tuple[Scores, Protocol, list[Rejected]]:
    listings = {folder: image_files(folder) for folder in (real, fake)}
    name, weights = settings.protocol, ScoringWeights(settings)
    network = PROTOCOLS[name](weights[name], device)
    view = View(size, network.filter)
    rejected: list[Rejected] = []

    window = _window([real / file.path for file in listings[real]])
    pixels = functools.partial(view.pixels, window=window)

    def features(folder: Location) -> tuple[Gaussian, Tensor]:
        """The distribution of all images, and a fixed random sample of them."""
        files = [folder / file.path for file in listings[folder]]
        if len(files) > KID_IMAGES:
            random.Random(0).shuffle(files)
        read = read_in_batches(files, pixels, inference_batch(device, size), rejected)
        batches = (network(torch.from_numpy(np.stack(list(batch.values())))) for batch in read)
        first, count = [], 0
        while count < KID_IMAGES and (batch := next(batches, None)) is not None:
            first.append(batch)
            count += len(batch)
        if count < 2:
            raise UserError(f"A score needs two readable images or more, and {folder} has fewer.")
        return Gaussian(itertools.chain(first, batches)), torch.cat(first)[:KID_IMAGES]

    (reference, real_sample), (outputs, fake_sample) = features(real), features(fake)
    kid, resamples = (sample := RealFeatures(real_sample)).kid(fake_sample[:, None])
    protocol = Protocol(
        name=name,
        networks=weights.used([name]),
        resize=network.resize_rule(view) + (f"; 16-bit window {window}" if window else ""),
        real_split=printable(str(real)),
        real_images={"all": reference.count},
        source_split=printable(str(fake)),
        source_images={"all": outputs.count},
    )
    values = {"fid": reference.distance(outputs), "kid": kid, "kid_error": resamples.std(ddof=1)}
    values |= sample.precision_and_recall(fake_sample)
    if network.classifier:
        values["inception_score"] = inception_score(network.classifier(fake_sample))
    scores = Scores(**values)
    return scores, protocol, sorted(rejected, key=lambda file: file.path)


def _window(real: list[Location]) -> Window | None:
    """For both folders. In the full range, 12-bit pictures would all be black, and all alike."""
    found = []
    for file in real[:: -(-len(real) // WINDOW_IMAGES)]:
        with suppress(UnreadableImage, FileNotFoundError, StorageError):
            found.append(describe(read_file(file)))
    spans = [(each.low or 0, each.high) for each in found if each.high is not None]
    if 2 * len(spans) <= len(found):
        return None
    low = min(low for low, _ in spans)
    return low, max(low + 1, *(high for _, high in spans))
