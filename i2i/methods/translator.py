"""A translator is the part of a method that is published: the networks that make the outputs.

Its base class declares how an output is conditioned. `Translator` gives one output for each input,
`PathTranslator` one for each θ from 0 to 1, and `StyledTranslator` one for each style.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.images.transforms import Filter, View
from i2i.methods.settings import MethodSettings

Content = Any
"""What a translator's `encode` gives and its `decode` takes: a tensor, or a tuple of them."""
StyleMode = Literal["latent", "reference"]


@dataclass(frozen=True)
class Conditioning:
    """What a batch is to be translated to. A translator reads the fields that it has a use for."""

    target: int
    theta: float = 1.0
    latents: Tensor | None = None
    references: Tensor | None = None


class TileStage(NamedTuple):
    """A part of a translator that can be run on one tile of a large image at a time."""

    run: Callable[[Tensor], Tensor]
    reach: int
    """How far an output depends on its input's neighbours. A multiple of any stride within."""
    tile_side: int | None = None
    """The side of its tiles, where the usual one would be mostly margin."""


class Translator(nn.Module, ABC):
    """The networks that are averaged and published. This base class has no conditioning."""

    conditioned_by: ClassVar[Literal["nothing", "path", "style"]] = "nothing"
    style_modes: ClassVar[tuple[StyleMode, ...]] = ()
    """The sources of styles. A test scores each of them."""
    resize_filter: ClassVar[Filter] = "bicubic"
    side_multiple: int = 1
    """Inputs are padded until this divides their height and width."""
    least_multiples: ClassVar[int] = 4
    """A padded side is at least so many times that. Reflection and instance norm need a few
    pixels at the narrowest layer."""
    latent_size: int = 0

    def __init__(
        self, settings: Any, size: int, domains: int, image_format: ImageFormat = COLOUR_8_BIT
    ) -> None:
        super().__init__()
        self.view = View(size, self.resize_filter, image_format)
        self.pairs = [(0, 1)]
        """The numbers of the source and the target domain, for each direction."""

    @abstractmethod
    def encode(self, images: Tensor) -> Content:
        """Computes the part of a translation that is the same for every conditioning."""

    @abstractmethod
    def decode(self, content: Content, style: Tensor) -> Tensor:
        """Computes the outputs, from -1 to 1, from the results of `encode` and `style`."""

    def style(self, conditioning: Conditioning) -> Tensor:
        """Turns the conditioning into a tensor with a row for each image, or one row for all."""
        return next(self.parameters()).new_zeros(1)

    def tile_stages(self, style: Tensor) -> list[TileStage]:
        """Returns `encode` and `decode` as a chain that is cut where the feature maps are small.

        It is optional. Without it, an image that is too large for one pass is refused.
        """
        raise NotImplementedError

    @property
    def can_tile(self) -> bool:
        """Whether the subclass has `tile_stages`."""
        return type(self).tile_stages is not Translator.tile_stages

    def outputs_in_test(self, per_mode: int) -> int:
        """Returns how many outputs a test takes of each source, given the number for each mode."""
        return len(self.style_modes) * per_mode if self.conditioned_by == "style" else 1

    def forward(self, images: Tensor, conditioning: Conditioning) -> Tensor:
        return self.decode(self.encode(images), self.style(conditioning))

    def trained(self) -> dict[str, nn.Module]:
        """Returns the children that have weights to learn. Each gets an optimiser of its own."""
        return {name: child for name, child in self.named_children() if [*child.parameters()]}


class PathTranslator(Translator):
    """A translator that follows a path, from the source at θ = 0 to the target at θ = 1."""

    conditioned_by = "path"

    def style(self, conditioning: Conditioning) -> Tensor:
        return next(self.parameters()).new_full((1,), conditioning.theta)


class StyledTranslator(Translator):
    """A translator between all domains, in styles from random latents or from reference images."""

    conditioned_by = "style"
    style_modes = ("latent", "reference")

    def __init__(
        self, settings: Any, size: int, domains: int, image_format: ImageFormat = COLOUR_8_BIT
    ) -> None:
        super().__init__(settings, size, domains, image_format)
        self.pairs = list(itertools.permutations(range(domains), 2))

    @abstractmethod
    def latent_styles(self, latents: Tensor, domains: Tensor) -> Tensor:
        """Returns a style for each latent, in the domain with its number."""

    @abstractmethod
    def reference_styles(self, references: Tensor, domains: Tensor) -> Tensor:
        """Returns the style of each image, in the domain with its number."""

    def style(self, conditioning: Conditioning) -> Tensor:
        references = conditioning.references
        inputs = conditioning.latents if references is None else references
        assert inputs is not None
        domains = torch.full((len(inputs),), conditioning.target, device=inputs.device)
        if references is None:
            return self.latent_styles(inputs, domains)
        return self.reference_styles(inputs, domains)


def build_on_meta(
    settings: MethodSettings, size: int, domains: int, image_format: ImageFormat = COLOUR_8_BIT
) -> Translator:
    """Builds a translator that has no weights yet. Random ones take longer than loading does."""
    with torch.device("meta"):
        return settings.implementation().translator_class(settings, size, domains, image_format)
