"""SRIT's two sources of styles for the compact generator.

A style begins with a picture's colour statistics, which are measured and not learned. So the style
loss makes an output take on its reference's colours, and references steer from the first step.
Next come numbers that are learned, as in the paper. The last are a fixed random code of the domain,
so that the generator knows its target before either source of styles has learned anything.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.methods.compact.generator import CompactTranslator, Encoded
from i2i.methods.srit.networks import MappingNetwork, of_domain
from i2i.methods.srit.settings import LATENT_SIZE, STYLE_SIZE, SritSettings
from i2i.methods.translator import StyledTranslator
from i2i.nn.backbone import STAGE_CHANNELS
from i2i.nn.norm import upcast

MEASURED = 6
"""The mean and the spread of brightness, of red against green, and of yellow against blue."""
LEARNED = 16
NAMING = STYLE_SIZE - MEASURED - LEARNED
# Scaled so that each statistic varies by about 1 among photographs.
OPPONENT_AXES = [[1.5, 1.5, 1.5], [10.0, -10.0, 0.0], [3.0, 3.0, -6.0]]
USUAL_SPREADS = [2.0, 0.7, 1.0]
ENCODER_WIDTH = 128


def colour_statistics(images: Tensor) -> Tensor:
    """Returns the measured part of each image's style."""
    red, green, blue = images.expand(-1, 3, -1, -1).unbind(dim=1)
    axes = [a * red + b * green + c * blue for a, b, c in OPPONENT_AXES]
    means = [axis.mean(dim=(1, 2)) for axis in axes]
    variances = [axis.var(dim=(1, 2), correction=0) for axis in axes]
    spreads = [(v + 1e-4).sqrt() - usual for v, usual in zip(variances, USUAL_SPREADS, strict=True)]
    return torch.stack(means + spreads, dim=1)


class StyleEncoder(nn.Module):
    """Reads a style's measured and learned parts from an image and its features' means."""

    def __init__(self, domains: int) -> None:
        super().__init__()
        self.shared = nn.Linear(sum(STAGE_CHANNELS[:3]), ENCODER_WIDTH)
        self.heads = nn.Linear(ENCODER_WIDTH, domains * LEARNED)

    def forward(self, seen: Encoded, domains: Tensor) -> Tensor:
        pooled = torch.cat([upcast(each).mean(dim=(2, 3)) for each in seen[1:4]], dim=1)
        learned = self.heads(F.leaky_relu(self.shared(pooled), 0.2)).unflatten(1, (-1, LEARNED))
        return torch.cat([colour_statistics(seen.images), of_domain(learned, domains)], dim=1)


class Palette(nn.Module):
    """A normal distribution of each domain's colour statistics, from which latent styles draw."""

    def __init__(self, domains: int) -> None:
        super().__init__()
        self.heads = nn.Embedding(domains, MEASURED * (1 + MEASURED))
        self.codes = nn.Embedding(domains, NAMING)
        with torch.no_grad():
            self.heads.weight.copy_(F.pad(torch.eye(MEASURED) / 2, [0, 0, 1, 0]).flatten())

    def forward(self, latents: Tensor, domains: Tensor) -> Tensor:
        mean, factor = self._distribution(domains)
        return mean + (latents[:, :MEASURED, None] * factor).sum(dim=1)

    def named(self, styles: Tensor, domains: Tensor) -> Tensor:
        """Completes each style with its domain's code."""
        return torch.cat([styles, self.codes(domains).detach()], dim=1)

    def misfit(self, measured: Tensor, domains: Tensor) -> Tensor:
        """Returns a loss that is least at the mean and the covariance of real images."""
        mean, factor = self._distribution(domains)
        centred = measured - mean
        covariance = centred.detach()[:, :, None] * centred.detach()[:, None, :]
        return centred.square().mean() + (factor.mT @ factor - covariance).square().mean()

    def _distribution(self, domains: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.heads(domains).unflatten(1, (-1, MEASURED))
        return rows[:, 0], rows[:, 1:]


class CompactSritTranslator(CompactTranslator, StyledTranslator):
    """The compact networks with a style as the generator's whole code."""

    code_size = STYLE_SIZE
    latent_size = LATENT_SIZE

    def __init__(
        self,
        settings: SritSettings,
        size: int,
        domains: int,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        super().__init__(settings, size, domains, image_format)
        self.mapping = MappingNetwork(settings, domains, LEARNED)
        self.palette = Palette(domains)
        self.style_encoder = StyleEncoder(domains)

    def latent_styles(self, latents: Tensor, domains: Tensor) -> Tensor:
        # Only real images teach the palette. The generator's losses would make it narrow.
        measured = self.palette(latents, domains).detach()
        learned = self.mapping(latents, domains)
        return self.palette.named(torch.cat([measured, learned], dim=1), domains)

    def reference_styles(self, references: Tensor, domains: Tensor) -> Tensor:
        return self.styles_of(self.features(references), domains)

    def styles_of(self, seen: Encoded, domains: Tensor) -> Tensor:
        """Returns the styles of images whose features are known already."""
        return self.palette.named(self.style_encoder(seen, domains), domains)

    def change(
        self, seen: Encoded, style: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        return self.generator(seen, style, noise)
