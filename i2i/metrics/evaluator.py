"""Scores a translator on held-out images, on draws that are the same for every model."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from i2i.config import EvaluationSettings
from i2i.data.cache import CACHE_FORMAT, Images
from i2i.data.images import View
from i2i.data.splits import Role, Splits
from i2i.data.tensors import from_pixels, inference_batch, to_pixels
from i2i.errors import Diverged
from i2i.methods.base import Guide, Translator
from i2i.metrics.distances import RealFeatures, diversity, structure_distance
from i2i.metrics.features import Dino, Inception
from i2i.metrics.scores import UNTRANSLATED, Measurement, Protocol, Scores, resize_rule
from i2i.metrics.weights import INCEPTION
from i2i.storage import Location


class Outputs(NamedTuple):
    """Of one pair of domains. The first dimension of each is the source image."""

    features: Tensor
    structure: Tensor | None = None
    diversity: Tensor | None = None


class Evaluator:
    def __init__(
        self,
        splits: Splits,
        size: int,
        settings: EvaluationSettings,
        store: Location,
        device: torch.device,
    ) -> None:
        """Real images' features are kept in `store`, which belongs to the data set."""
        self.splits = splits
        self.view = View(size, "bilinear")
        self.settings = settings
        self.store = store
        self.device = device
        self.real = functools.cache(self._real)

    @functools.cached_property
    def inception(self) -> Inception:
        return Inception(self.device)

    @functools.cached_property
    def dino(self) -> Dino:
        return Dino(self.device, self.settings.patch_grid)

    def held_out(self, role: Role, domain: int, view: View) -> Images:
        limit = self.settings.test_images if role == "test" else self.settings.validation_images
        return self.splits.images(role, self.splits.domains[domain], view, limit)

    def measure(self, translator: Translator, role: Role) -> Measurement:
        """A validation has one mode of style. A test has all, and the untranslated inputs too."""
        testing, pairs, names = role == "test", translator.pairs, self.splits.domains
        modes: Sequence[str] = translator.style_modes or ["translated"]
        count = self.settings.test_outputs if testing else self.settings.validation_outputs
        count = count if translator.style_modes else 1
        scores = {
            mode: self._score(
                pairs, (self._translate(translator, role, p, mode, count) for p in pairs)
            )
            for mode in (modes if testing else modes[:1])
        }
        sources = {source: self.held_out(role, source, self.view) for source, _ in pairs}
        if testing:
            plain = {s: Outputs(self._features(images)[:, None]) for s, images in sources.items()}
            scores[UNTRANSLATED] = self._score(pairs, (plain[source] for source, _ in pairs))
        protocol = Protocol(
            resize=resize_rule(self.view.size),
            real_split="train",
            real_images={names[target]: len(self.real(target).features) for _, target in pairs},
            source_split=role,
            source_images={names[source]: len(images) for source, images in sources.items()},
            patch_grid=self.settings.patch_grid,
        )
        return Measurement(protocol=protocol, modes=scores)

    def _real(self, domain: int) -> RealFeatures:
        name, limit = self.splits.domains[domain], self.settings.real_images
        rows = self.splits.parts[name]["train"].rows[:limit]
        key = repr((name, rows, tuple(self.view), INCEPTION.sha256, CACHE_FORMAT))
        file = self.store / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.safetensors"
        if not file.exists():
            features = self._features(self.splits.images("train", name, self.view, limit))
            file.write(save({"features": features.cpu()}))
        return RealFeatures(load(file.read())["features"].to(self.device))

    def _features(self, images: Images) -> Tensor:
        return torch.cat(
            [self.inception(self._load(images, rows)) for rows in self._batches(images)]
        )

    def _batches(self, images: Images) -> Iterator[slice]:
        step = inference_batch(self.device)
        return (slice(first, first + step) for first in range(0, len(images), step))

    def _load(self, images: Images, rows: slice | np.ndarray) -> Tensor:
        return torch.from_numpy(images[rows]).to(self.device)

    @torch.no_grad()
    def _translate(
        self, translator: Translator, role: Role, pair: tuple[int, int], mode: str, count: int
    ) -> Outputs:
        sources, references = (self.held_out(role, domain, translator.view) for domain in pair)
        dtype = next(translator.parameters()).dtype
        draws = np.random.RandomState(pair)
        latents = draws.standard_normal((count, len(sources), translator.latent_size))
        # A source's references all differ, as far as there are enough.
        picks = draws.randint(len(references), size=len(sources)) + np.arange(count)[:, None]

        def guide(output: int, rows: slice) -> Guide:
            if mode == "reference":
                chosen = self._load(references, picks[output, rows] % len(references))
                return Guide(pair[1], references=from_pixels(chosen, dtype))
            return Guide(
                pair[1], latents=torch.from_numpy(latents[output, rows]).to(self.device, dtype)
            )

        features, structure, variety = [], [], []
        for rows in self._batches(sources):
            inputs = self._load(sources, rows)
            images = [translator(from_pixels(inputs, dtype), guide(n, rows)) for n in range(count)]
            if not torch.stack(images).isfinite().all():
                raise Diverged("the averaged networks give pixels that are not finite")
            outputs = [to_pixels(batch) for batch in images]
            features.append(torch.stack([self.inception(pixels) for pixels in outputs], dim=1))
            before, *after = (self.dino(pixels) for pixels in (inputs, *outputs))
            structure += [structure_distance(before, patches) for patches in after]
            if count > 1:
                variety.append(diversity(torch.stack(after, dim=1)))
        return Outputs(
            torch.cat(features), torch.cat(structure), torch.cat(variety) if variety else None
        )

    def _score(self, pairs: list[tuple[int, int]], all_outputs: Iterable[Outputs]) -> Scores:
        rows, resamples = [], []
        for (source, target), outputs in zip(pairs, all_outputs, strict=True):
            real = self.real(target)
            kid, resampled = real.kid(outputs.features, seed=source)
            resamples.append(resampled)
            extras = {"structure": outputs.structure, "diversity": outputs.diversity}
            rows.append(
                {"fid": real.fid(outputs.features.flatten(0, 1)), "kid": kid}
                | {name: each.mean().item() for name, each in extras.items() if each is not None}
            )
        return Scores(
            **{name: np.mean([row[name] for row in rows]) for name in rows[0]},
            kid_error=np.mean(resamples, axis=0).std(ddof=1),
            outputs_per_source=outputs.features.shape[1],
        )
