"""All that models are measured against, each loaded when first needed and then kept."""

import functools
import hashlib
from collections.abc import Callable, Iterator

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from i2i.config import EvaluationSettings
from i2i.data.dataset.cache import Images, Selection
from i2i.data.dataset.splits import Role, Splits
from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.images.tensors import upload
from i2i.data.images.transforms import View
from i2i.metrics.colour import sample_colours
from i2i.metrics.custom import custom_score_point
from i2i.metrics.distances import RealFeatures
from i2i.metrics.networks.features import DINO_GRID, PROTOCOLS, Dino, FeatureNetwork
from i2i.metrics.networks.lpips import Lpips
from i2i.metrics.networks.segmentation import Segmenter
from i2i.metrics.networks.weights import SEGMENTER, ScoringWeights
from i2i.plugins import load_plugin
from i2i.runtime.memory import inference_batch
from i2i.storage.location import Location
from i2i.storage.prefetch import in_batches

# The most real images of a domain for these two scores. More would hardly change either.
DINO_KID_IMAGES = 400
COLOUR_IMAGES = 400
Measure = Callable[[Tensor], Tensor]


class ReferenceFeatures:
    """The scoring networks, the held-out images and the real images' features of one data set."""

    def __init__(
        self,
        splits: Splits,
        size: int,
        settings: EvaluationSettings,
        store: Location,
        device: torch.device,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        """Real images' features are kept in `store`, which belongs to the data set."""
        self.splits, self.settings, self.store, self.device = splits, settings, store, device
        self.view = View(size, PROTOCOLS[settings.protocol].filter, image_format)
        self.batch = inference_batch(device, size)
        self.weights = ScoringWeights(settings)
        self.images = functools.cache(self._images)
        self.real = functools.cache(self._real)
        self.real_in_dino = functools.cache(self._real_in_dino)
        self.real_colours = functools.cache(self._real_colours)
        self.untranslated = functools.cache(self._untranslated)

    @functools.cached_property
    def features(self) -> FeatureNetwork:
        """The protocol's network."""
        name = self.settings.protocol
        if name == "dino" and self.settings.patch_grid == DINO_GRID:
            return self.dino
        return PROTOCOLS[name](self.weights[name], self.device)

    @functools.cached_property
    def dino(self) -> Dino:
        """The network of structure, diversity and DINO KID."""
        return Dino(self.weights["dino"], self.device, self.settings.patch_grid)

    @functools.cached_property
    def lpips(self) -> Lpips | None:
        """The LPIPS network, if the settings name one."""
        name = self.settings.lpips
        return Lpips(name, self.weights[name], self.device) if name else None

    @functools.cached_property
    def segmenter(self) -> Segmenter | None:
        """The segmenter, if the settings name one."""
        settings = self.settings
        return (
            Segmenter(self.weights[SEGMENTER], settings, self.device)
            if settings.segmenter
            else None
        )

    @functools.cached_property
    def custom_score(self) -> Callable[[Tensor, Tensor], Tensor] | None:
        """The score of another package, if the settings name one."""
        name = self.settings.objective
        return load_plugin(custom_score_point(name)) if name else None

    def load_networks(self) -> list[object]:
        """Loads every network now, so that one that cannot be loaded fails early."""
        return [self.features, self.dino, self.lpips, self.segmenter, self.custom_score]

    def load_for_validation(self) -> list[object]:
        """Loads the networks that every validation uses."""
        return [self.features, self.dino]

    def sources(self, role: Role, domain: int, view: View) -> Selection:
        """Returns the images of a domain that a validation or a test translates."""
        settings = self.settings
        limit = settings.validation_images if role == "validation" else settings.test_images
        return self.splits.select(role, self.splits.domains[domain], view, limit)

    def _images(self, role: Role, domain: int, view: View) -> Images:
        return self.sources(role, domain, view).images()

    def batches(self, images: Images) -> Iterator[tuple[slice, Tensor]]:
        """Yields the images on the device, each batch with its rows."""
        for first in range(0, len(images), self.batch):
            rows = slice(first, first + self.batch)
            yield rows, upload(images[rows], self.device)

    def _untranslated(self, role: Role, domain: int) -> Tensor:
        batches = self.batches(self.images(role, domain, self.view))
        return torch.cat([self.features(pixels) for _, pixels in batches])

    def _real(self, role: Role, domain: str) -> RealFeatures:
        selection = self._real_images(role, domain, self.settings.real_images)
        name = self.weights[self.settings.protocol].sha256[:16]
        return self._stored(selection, name, lambda pixels: self.features(pixels))

    def _real_in_dino(self, role: Role, domain: str) -> RealFeatures:
        name = f"{self.weights['dino'].sha256[:16]}-grid-{self.settings.patch_grid}"
        selection = self._real_images(role, domain, DINO_KID_IMAGES)
        return self._stored(selection, name, lambda pixels: self.dino(pixels))

    def _real_colours(self, role: Role, domain: str) -> Tensor:
        return self._of_each(self._real_images(role, domain, COLOUR_IMAGES), sample_colours)

    def _real_images(self, role: Role, domain: str, most: int) -> Selection:
        return self.splits.select(role, domain, self.view, min(most, self.settings.real_images))

    def _stored(self, selection: Selection, name: str, network: Measure) -> RealFeatures:
        """A network's features of real images, which are computed once for the data set."""
        file = self.store / f"{selection.key}-{name}.safetensors"
        if (features := _read_features(file)) is None:
            features = self._of_each(selection, network).cpu()
            file.write(save({"features": features, "sha256": _checksum(features)}))
        return RealFeatures(features.to(self.device))

    def _of_each(self, selection: Selection, measure: Measure) -> Tensor:
        # Straight from the shards: these pixels are needed only once.
        batches = map(np.stack, in_batches(selection.decoded(), self.batch))
        return torch.cat([measure(upload(each, self.device)) for each in batches])


def _read_features(file: Location) -> Tensor | None:
    """The stored features, or None if the file is missing or damaged."""
    try:
        stored = load(file.read())
        return stored["features"] if stored["sha256"].equal(_checksum(stored["features"])) else None
    except (FileNotFoundError, SafetensorError, KeyError):
        return None


def _checksum(features: Tensor) -> Tensor:
    return torch.tensor(list(hashlib.sha256(features.numpy().tobytes()).digest()))
