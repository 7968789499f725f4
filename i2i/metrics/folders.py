"""Scores between two folders of images."""

import itertools
import random

import numpy as np
import torch
from torch import Tensor

from i2i.config import EvaluationSettings
from i2i.data.folders import read_in_batches
from i2i.data.images import View
from i2i.data.layout import image_files
from i2i.data.shards import Rejected, printable
from i2i.errors import UserError
from i2i.metrics.distances import Gaussian, RealFeatures, inception_score
from i2i.metrics.features import PROTOCOLS
from i2i.metrics.networks import ScoringWeights
from i2i.metrics.scores import Protocol, Scores
from i2i.storage import Location
from i2i.training.memory import inference_batch

KID_IMAGES = 10_000  # Of each folder, for all but FID. Their time grows as the square.


def score_folders(
    real: Location, fake: Location, size: int, settings: EvaluationSettings, device: torch.device
) -> tuple[Scores, Protocol, list[Rejected]]:
    listings = {folder: image_files(folder) for folder in (real, fake)}
    name, weights = settings.protocol, ScoringWeights(settings)
    network = PROTOCOLS[name](weights[name], device)
    view = View(size, network.filter)
    rejected: list[Rejected] = []

    def features(folder: Location) -> tuple[Gaussian, Tensor]:
        """The distribution of all images, and a fixed random sample of them."""
        files = [folder / file.path for file in listings[folder]]
        if len(files) > KID_IMAGES:
            random.Random(0).shuffle(files)
        read = read_in_batches(files, view.pixels, inference_batch(device, size), rejected)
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
        resize=network.resize_rule(size),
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
