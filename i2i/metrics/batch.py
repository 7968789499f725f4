"""What is measured on a batch of translations. Each probe gives tensors with a row for each source.

`inputs` are pixels, and `outputs` are pixels laid out as (source, output, ...).
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from i2i.data.dataset.splits import Role
from i2i.data.images.tensors import from_pixels, to_pixels, upload
from i2i.methods.base import Tensors
from i2i.methods.translator import Conditioning, Content, Translator
from i2i.metrics.colour import sample_colours
from i2i.metrics.distances import brightness_correlation, diversity, structure_distance
from i2i.metrics.reference import ReferenceFeatures

PATH_STEPS = 10
MIDDLE_STEPS = (2, 4, 6, 8)  # The steps of those that the interpolation FID scores.
GREATEST_PSNR = 100  # For a picture that is exactly right.


@dataclass
class BatchMetrics:
    """Measures batches of one direction's translations."""

    reference: ReferenceFeatures
    translator: Translator
    critic: nn.Module | None
    role: Role
    source: int
    target: int

    def of_outputs(self, rows: slice, inputs: Tensor, before: Tensor, outputs: Tensor) -> Tensors:
        """Measures a batch of outputs. `before` is the inputs' patches."""
        reference, several = self.reference, outputs.shape[1] > 1
        tokens = [reference.dino.tokens(batch) for batch in outputs.unbind(dim=1)]
        after = torch.stack([each.patches for each in tokens], dim=1)
        found = {
            "features": _for_each(reference.features, outputs),
            "dino": torch.stack([each.whole for each in tokens], dim=1),
            "colours": _for_each(sample_colours, outputs),
            "input_colours": sample_colours(inputs),
            "structure": structure_distance(before[:, None], after),
            "brightness": brightness_correlation(inputs[:, None], outputs),
        }
        if score := reference.custom_score:
            found["custom"] = _for_each(
                lambda y: score(from_pixels(inputs), from_pixels(y)), outputs
            )
        if several:
            found["diversity"] = diversity(after)
            found["style_response"] = _gap(outputs[:, 0], outputs[:, 1])
        if self.role == "validation":
            return found
        if several and reference.lpips:
            found["lpips"] = torch.stack([reference.lpips.diversity(each) for each in outputs])
        if len(self.translator.pairs) == 1 and (segmenter := reference.segmenter):
            counts = [
                torch.stack([segmenter.confusion(labels, output) for output in own]).sum(dim=0)
                for labels, own in zip(inputs, outputs, strict=True)
            ]
            found["confusion"] = torch.stack(counts)
        if self.critic:
            found["critic"] = _for_each(self.judge, outputs)
        return found | self.paired_errors(rows, outputs)

    def of_inputs(self, dino: Tensor, colours: Tensor) -> Tensors:
        """Measures the untranslated inputs, given their class tokens and sampled colours."""
        reference = self.reference
        found = {"features": reference.untranslated(self.role, self.source), "dino": dino}
        found = {name: each[:, None] for name, each in found.items()} | {"colours": colours}
        if self._partners:
            batches = reference.batches(
                reference.images(self.role, self.source, self.translator.view)
            )
            errors = [self.paired_errors(rows, inputs[:, None]) for rows, inputs in batches]
            found |= joined(errors)
        return found

    def of_swap(self, inputs: Tensor, content: Content, style: Tensor, outputs: Tensor) -> Tensors:
        """Measures how far each output moves if it keeps its style and swaps its input."""
        swapped = outputs
        if self.translator.conditioned_by == "style":
            swapped = to_pixels(self.translator.decode(content, style.roll(-1, dims=0)))
        swapped = swapped.roll(1, dims=0)
        return {
            "swap_gaps": torch.stack([_gap(outputs, swapped), _gap(inputs, inputs.roll(1, 0))], 1)
        }

    def of_path(self, content: Content, sources: int) -> Tensors:
        """Measures the path's length and its middle, as far as the settings ask for them."""
        settings, translator, found = self.reference.settings, self.translator, {}

        @functools.cache
        def at(step: int) -> Tensor:
            style = translator.style(Conditioning(self.target, theta=step / PATH_STEPS))
            return translator.decode(content, style.expand(sources).contiguous())

        if settings.figures:
            moves = [(at(n + 1) - at(n)).square().mean(dim=(1, 2, 3)) for n in range(PATH_STEPS)]
            found["path_length"] = torch.stack(moves).sqrt().sum(dim=0)
        if settings.middle_domain:
            middles = [self.reference.features(to_pixels(at(step))) for step in MIDDLE_STEPS]
            found["middle_features"] = torch.stack(middles, dim=1)
        return found

    def judge(self, pixels: Tensor) -> Tensor:
        """Returns the critic's logit in the target domain."""
        assert self.critic
        domains = torch.full((len(pixels),), self.target, device=pixels.device)
        return self.critic(from_pixels(pixels), domains).flatten()

    def paired_errors(self, rows: slice, outputs: Tensor) -> Tensors:
        """Measures PSNR and SSIM against the true translations.

        They are NaN for a source that has none.
        """
        if self._partners is None:
            return {}
        from torchmetrics.functional.image import structural_similarity_index_measure as ssim

        read, places = self._partners
        truth = upload(np.stack([read(max(place, 0)) for place in places[rows]]), outputs.device)
        truth = from_pixels(truth) + 1

        def errors(pixels: Tensor) -> Tensor:
            images = from_pixels(pixels) + 1  # SSIM's constants are for a range that starts at 0.
            psnr = 10 * (4 / (images - truth).square().mean(dim=(1, 2, 3))).log10()
            similarity = ssim(images, truth, data_range=2.0, reduction="none")
            return torch.stack([psnr.clamp(max=GREATEST_PSNR), similarity], dim=1)  # type: ignore[list-item]

        both = _for_each(errors, outputs)
        both[upload(places[rows] < 0, outputs.device)] = torch.nan
        return {"psnr": both[..., 0], "ssim": both[..., 1]}

    @functools.cached_property
    def _partners(self) -> tuple[Callable[[int], np.ndarray], np.ndarray] | None:
        splits, view = self.reference.splits, self.translator.view
        sources = self.reference.sources(self.role, self.source, view).column("pair")
        targets = splits.select(self.role, splits.domains[self.target], view)
        known = {pair: place for place, pair in enumerate(targets.column("pair")) if pair}
        places = np.array([known.get(pair, -1) for pair in sources])
        return (targets.images().read, places) if places.max() >= 0 else None


def joined(batches: list[Tensors]) -> Tensors:
    """Joins the measurements of several batches."""
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def _gap(a: Tensor, b: Tensor) -> Tensor:
    return (a.float() - b).abs().mean(dim=(1, 2, 3))


def _for_each(measure: Callable[[Tensor], Tensor], outputs: Tensor) -> Tensor:
    return torch.stack([measure(batch) for batch in outputs.unbind(dim=1)], dim=1)
