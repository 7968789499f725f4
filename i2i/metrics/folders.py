"""FID and KID between two folders of images."""

import numpy as np
import torch
from torch import Tensor

from i2i.data.folders import read_in_batches
from i2i.data.images import View
from i2i.data.layout import image_files
from i2i.data.shards import Rejected, printable
from i2i.data.tensors import inference_batch
from i2i.errors import UserError
from i2i.metrics.distances import RealFeatures
from i2i.metrics.features import Inception
from i2i.metrics.scores import Protocol, Scores, resize_rule
from i2i.storage import Location


def score_folders(
    real: Location, fake: Location, size: int, device: torch.device
) -> tuple[Scores, Protocol, list[Rejected]]:
    files = {
        folder: [folder / file.path for file in image_files(folder)] for folder in (real, fake)
    }
    inception, view = Inception(device), View(size, "bilinear")
    rejected: list[Rejected] = []

    def features(folder: Location) -> Tensor:
        batches = read_in_batches(files[folder], view.pixels, inference_batch(device), rejected)
        parts = [inception(torch.from_numpy(np.stack(list(batch.values())))) for batch in batches]
        if sum(map(len, parts)) < 2:
            raise UserError(f"A score needs two readable images or more, and {folder} has fewer.")
        return torch.cat(parts)

    reference, outputs = RealFeatures(features(real)), features(fake)
    kid, resamples = reference.kid(outputs[:, None])
    protocol = Protocol(
        resize=resize_rule(size),
        real_split=printable(str(real)),
        real_images={"all": len(reference.features)},
        source_split=printable(str(fake)),
        source_images={"all": len(outputs)},
        patch_network=None,
        patch_weights_sha256=None,
    )
    scores = Scores(fid=reference.fid(outputs), kid=kid, kid_error=resamples.std(ddof=1))
    return scores, protocol, rejected
