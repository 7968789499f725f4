"""Scores a translator on held-out images, on draws that are the same for every model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from i2i.data.dataset.splits import Role
from i2i.data.images.tensors import from_pixels, to_pixels, upload
from i2i.errors import Diverged
from i2i.methods.base import Tensors
from i2i.methods.translator import Conditioning, Translator
from i2i.metrics.batch import BatchMetrics, joined
from i2i.metrics.colour import colour_distance
from i2i.metrics.distances import bootstrap_weights, inception_score
from i2i.metrics.networks.segmentation import pixel_accuracy, segmentation_scores
from i2i.metrics.reference import ReferenceFeatures
from i2i.metrics.scores import UNTRANSLATED, Direction, Measurement, ScoreProtocol, Scores
from i2i.runtime.device import Execution

Pair = tuple[int, int]
MEANS = (
    "structure",
    "diversity",
    "brightness",
    "lpips",
    "psnr",
    "ssim",
    "path_length",
    "style_response",
    "custom",
)


class DirectionScores(NamedTuple):
    """The scores of one direction in one mode of style."""

    values: dict[str, float]
    resamples: dict[str, np.ndarray]
    """The bootstrap's values of each score that has a standard error."""
    by_source: dict[str, np.ndarray]


class EvaluationResult(NamedTuple):
    """A measurement, with the details that figures are drawn from."""

    measurement: Measurement
    by_source: dict[tuple[Pair, str], dict[str, np.ndarray]]
    """For each direction and mode, the scores that each source has by itself."""
    real_logits: dict[int, np.ndarray]
    """The critic's, for each target domain's held-out images."""


class Evaluator:
    """Scores translators against one data set."""

    def __init__(self, reference: ReferenceFeatures, execution: Execution) -> None:
        self.reference, self.settings, self.execution = reference, reference.settings, execution

    def source_role(self, role: Role) -> Role:
        """Returns which images are translated in a validation or a test."""
        return self.settings.source_split if role == "test" else role

    def real_role(self, role: Role) -> Role:
        """Returns which real images are compared with.

        A validation never sees the test images, whatever the protocol.
        """
        return self.settings.real_role if role == "test" else "train"

    @torch.no_grad()
    def measure(
        self, translator: Translator, role: Role, critic: nn.Module | None = None
    ) -> EvaluationResult:
        """Scores a translator.

        A validation has one mode of style. A test has all, and the untranslated inputs too.
        """
        reference, names = self.reference, self.reference.splits.domains
        scored: dict[Pair, dict[str, DirectionScores]] = {}
        real_logits: dict[int, Tensor] = {}
        for pair in translator.pairs:
            metrics = BatchMetrics(reference, translator, critic, self.source_role(role), *pair)
            if critic and metrics.target not in real_logits:
                real = reference.batches(reference.images(role, metrics.target, translator.view))
                real_logits[metrics.target] = torch.cat([metrics.judge(each) for _, each in real])
            scored[pair] = {
                mode: self._score(role, pair, found, real_logits.get(metrics.target))
                for mode, found in self._observe(metrics).items()
            }
        custom = self.settings.objective
        directions = [
            Direction(
                source=names[s],
                target=names[t],
                modes={m: _mean([x], custom) for m, x in of.items()},
            )
            for (s, t), of in scored.items()
        ]
        measurement = Measurement(
            protocol=self._protocol(translator, role),
            modes={
                mode: _mean([of[mode] for of in scored.values()], custom)
                for mode in directions[0].modes
            },
            directions=directions if role == "test" else [],
        )
        by_source = {(pair, m): x.by_source for pair, of in scored.items() for m, x in of.items()}
        return EvaluationResult(
            measurement, by_source, {t: x.cpu().numpy() for t, x in real_logits.items()}
        )

    def _protocol(self, translator: Translator, role: Role) -> ScoreProtocol:
        reference, names = self.reference, self.reference.splits.domains
        real, sources = self.real_role(role), self.source_role(role)
        return ScoreProtocol(
            name=self.settings.protocol,
            networks=reference.weights.used(reference.weights.names(testing=role == "test")),
            resize=reference.features.resize_rule(reference.view),
            real_split=real,
            real_images={
                names[t]: len(reference.real(real, names[t]).features) for _, t in translator.pairs
            },
            source_split=sources,
            source_images={
                names[s]: len(reference.sources(sources, s, reference.view).rows)
                for s, _ in translator.pairs
            },
            patch_grid=self.settings.patch_grid,
            precision=self.execution.precision_name,
        )

    def _styles(self, metrics: BatchMetrics, mode: str, count: int) -> Tensor:
        """As (output, source, ...)."""
        reference, translator, target = self.reference, metrics.translator, metrics.target
        sources = len(reference.images(metrics.role, metrics.source, translator.view))
        draws = np.random.RandomState((metrics.source, target))
        latents = draws.standard_normal((count * sources, translator.latent_size))
        if mode != "reference":
            styles = translator.style(
                Conditioning(target, latents=upload(latents, reference.device).float())
            )
            return styles.expand(count * sources, *styles.shape[1:]).unflatten(0, (count, sources))
        references = reference.batches(reference.images(metrics.role, target, translator.view))
        styles = torch.cat(
            [
                translator.style(Conditioning(target, references=from_pixels(r)))
                for _, r in references
            ]
        )
        # A source's references all differ, as far as there are enough.
        picks = draws.randint(len(styles), size=sources) + np.arange(count)[:, None]
        return styles[upload(picks % len(styles), reference.device)]

    def _observe(self, metrics: BatchMetrics) -> dict[str, Tensors]:
        """For each mode, what the probes find, over all sources."""
        reference, translator, testing = (
            self.reference,
            metrics.translator,
            metrics.role != "validation",
        )
        modes: Sequence[str] = translator.style_modes[: None if testing else 1] or ["translated"]
        count = self.settings.test_outputs if testing else self.settings.validation_outputs
        count = count if translator.conditioned_by == "style" else 1
        styles = {mode: self._styles(metrics, mode, count) for mode in modes}
        found: dict[str, list[Tensors]] = {mode: [] for mode in modes}
        finite, input_tokens = [], []
        for rows, inputs in reference.batches(
            reference.images(metrics.role, metrics.source, translator.view)
        ):
            content, before = translator.encode(from_pixels(inputs)), reference.dino.tokens(inputs)
            input_tokens.append(before.whole)
            has_path = testing and translator.conditioned_by == "path"
            path = metrics.of_path(content, len(inputs)) if has_path else {}
            for mode in modes:
                pixels = []
                for style in styles[mode][:, rows]:
                    images = translator.decode(content, style.contiguous())
                    finite.append(images.isfinite().all())
                    pixels.append(to_pixels(images))
                outputs = torch.stack(pixels, dim=1)
                found[mode].append(metrics.of_outputs(rows, inputs, before.patches, outputs) | path)
                if not testing:
                    found[mode][-1] |= metrics.of_swap(
                        inputs, content, styles[mode][0, rows], pixels[0]
                    )
        if not torch.stack(finite).all():  # Only now, since reading it makes the host wait.
            raise Diverged("the averaged networks give pixels that are not finite")
        by_mode = {mode: joined(batches) for mode, batches in found.items()}
        if testing:
            colours = by_mode[modes[0]]["input_colours"]
            by_mode[UNTRANSLATED] = metrics.of_inputs(torch.cat(input_tokens), colours)
        return by_mode

    def _score(
        self, role: Role, pair: Pair, found: Tensors, real_logits: Tensor | None
    ) -> DirectionScores:
        reference, features = self.reference, found["features"].flatten(0, 1)
        compared_with = self.real_role(role), reference.splits.domains[pair[1]]
        real = reference.real(*compared_with)
        kids = {"kid": real.kid(found["features"], seed=pair[0])}
        if self.settings.needs_dino_kid:
            kids["dino_kid"] = reference.real_in_dino(*compared_with).kid(
                found["dino"], seed=pair[0]
            )
        by_source = {
            name: found[name].reshape(len(found[name]), -1).mean(dim=1)
            for name in MEANS
            if name in found
        }
        values = {name: each.nanmean().item() for name, each in by_source.items()}
        values |= {"fid": real.fid(features), **{name: kid for name, (kid, _) in kids.items()}}
        real_colours = reference.real_colours(*compared_with)
        values["colour"] = colour_distance(found["colours"], real_colours)
        if "input_colours" in found:
            values["input_colour"] = colour_distance(found["input_colours"], real_colours)
        values["outputs_per_source"] = found["features"].shape[1]
        if role == "test":
            values |= real.precision_and_recall(features)
            if classifier := reference.features.classifier:
                values["inception_score"] = inception_score(classifier(features))
        if "swap_gaps" in found:
            of_outputs, of_inputs = found["swap_gaps"].sum(dim=0)
            values["input_response"] = (of_outputs / of_inputs).item()
        if "confusion" in found:
            values |= segmentation_scores(found["confusion"].sum(dim=0))
            by_source["pixel_accuracy"] = pixel_accuracy(found["confusion"])
        if "middle_features" in found:
            middle = reference.real("train", self.settings.middle_domain)
            values["interpolation_fid"] = middle.fid(found["middle_features"].flatten(0, 1))
        if "critic" in found and real_logits is not None:
            for name, logits in (("d_real", real_logits), ("d_fake", found["critic"])):
                deviation, mean = torch.std_mean(logits.double().sigmoid())
                values |= {name: mean.item(), f"{name}_deviation": deviation.item()}
        arrays = {name: each.cpu().numpy() for name, each in by_source.items()}
        if {"path_length", "pixel_accuracy"} <= arrays.keys():
            values |= _correlation(arrays["path_length"], arrays["pixel_accuracy"])
        resamples = {name: each for name, (_, each) in kids.items()}
        if "custom" in arrays:
            if not np.isfinite(arrays["custom"]).all():
                raise Diverged(f"the score {self.settings.objective} is not finite")
            resamples["custom"] = (
                bootstrap_weights(len(arrays["custom"]), pair[0]) @ arrays["custom"]
            )
        return DirectionScores(values, resamples, arrays)


def _correlation(lengths: np.ndarray, accuracies: np.ndarray) -> dict[str, float]:
    from scipy.stats import pearsonr

    if not (np.ptp(lengths) and np.ptp(accuracies)):
        return {}
    correlation, p = pearsonr(lengths, accuracies)
    return {"path_correlation": correlation, "path_correlation_p": p}


def _mean(directions: list[DirectionScores], custom_name: str | None) -> Scores:
    shared = set.intersection(*(set(each.values) for each in directions))
    means = {name: np.mean([each.values[name] for each in directions]) for name in shared}
    if means.get("d_real"):
        means["gamma"] = means["d_fake"] / means["d_real"]
    errors = {
        f"{name}_error": np.mean([each.resamples[name] for each in directions], axis=0).std(ddof=1)
        for name in directions[0].resamples
    }
    finite = {name: value for name, value in means.items() if math.isfinite(value)}
    return Scores(**finite, **errors, custom_name=custom_name)
