"""What a method gives to the training loop and to inference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn

from i2i.data.feed import Picks
from i2i.data.sampling import Draw
from i2i.data.tones import USUAL, Look
from i2i.data.views import View
from i2i.methods.settings import MethodSettings

if TYPE_CHECKING:
    from i2i.methods.feature_critic import FeatureCritic

Tensors = dict[str, Tensor]
Result = TypeVar("Result")
Content = Any
"""What a translator's `encode` gives and its `decode` takes: a tensor, or a tuple of them."""
StyleMode = Literal["latent", "reference"]


@dataclass(frozen=True)
class Guide:
    """Where a batch is to go. A method reads the fields that it has a use for."""

    target: int
    theta: float = 1.0
    latents: Tensor | None = None
    references: Tensor | None = None


class Section(NamedTuple):
    run: Callable[[Tensor], Tensor]
    reach: int
    """How far an output depends on its input's neighbours. A multiple of any stride within."""
    tile_side: int | None = None
    """The side of its tiles, where the usual one would be mostly margin."""


class Translator(nn.Module, ABC):
    """The networks that are averaged and published."""

    view: View
    side_multiple: int
    pairs: list[tuple[int, int]]
    latent_size: int = 0
    style_modes: ClassVar[tuple[StyleMode, ...]] = ()

    @abstractmethod
    def __init__(self, settings: Any, size: int, domains: int, look: Look = USUAL) -> None:
        super().__init__()

    @abstractmethod
    def encode(self, images: Tensor) -> Content:
        """The part of a translation that is the same for every guide."""

    @abstractmethod
    def style(self, guide: Guide) -> Tensor:
        """A row for each image, or one row for all."""

    @abstractmethod
    def decode(self, content: Content, style: Tensor) -> Tensor: ...

    @abstractmethod
    def sections(self, style: Tensor) -> list[Section]:
        """`encode` and `decode` as a chain, for tiles. It is cut where the maps are small."""

    def forward(self, images: Tensor, guide: Guide) -> Tensor:
        return self.decode(self.encode(images), self.style(guide))

    def trained(self) -> dict[str, nn.Module]:
        """The children that have weights to learn. Each gets an optimiser of its own."""
        return {name: child for name, child in self.named_children() if [*child.parameters()]}


class StyledTranslator(Translator):
    """A translator whose styles come from random latents or from reference images."""

    style_modes = ("latent", "reference")

    @abstractmethod
    def latent_styles(self, latents: Tensor, domains: Tensor) -> Tensor:
        """A style for each latent, in the domain with its number."""

    @abstractmethod
    def reference_styles(self, references: Tensor, domains: Tensor) -> Tensor:
        """The style of each image, in the domain with its number."""

    def style(self, guide: Guide) -> Tensor:
        inputs = guide.latents if guide.references is None else guide.references
        assert inputs is not None
        domains = torch.full((len(inputs),), guide.target, device=inputs.device)
        if guide.references is None:
            return self.latent_styles(inputs, domains)
        return self.reference_styles(inputs, domains)


class Adam(NamedTuple):
    betas: tuple[float, float]
    weight_decay: float = 0.0


class Updater(Protocol):
    """The loop's side of a step.

    It holds the batch, and calls the functions that it is given on one part of it after another.
    A batch that fits in memory is one part.
    """

    scalars: Tensors
    """This step's `Method.schedule`, on the device."""

    def update(
        self,
        name: str,
        networks: Sequence[str],
        terms: Callable[[Tensors], Tensors],
        meanwhile: Callable[[Tensors], object] | None = None,
    ) -> None:
        """One optimiser step on the sum of the terms, each times the scalar of its name, if any.

        `meanwhile` runs while the gradients travel between workers. It must not use `networks`.
        """

    def batch_mean(self, mean: Callable[[Tensors], Tensor]) -> Tensor:
        """A mean over every part of every worker's batch. It has no gradient."""


class Imported(NamedTuple):
    settings: dict[str, Any]
    size: int
    domains: int
    weights: Tensors
    channels: int


class Method(ABC):
    translator_class: ClassVar[type[Translator]]
    compiled: ClassVar[tuple[str, ...]]
    """The attributes that the loop may replace with their compiled form."""

    translator: Translator
    critic: nn.Module
    adam: Adam
    feature_critic: "FeatureCritic | None" = None
    lazy: bool = False
    """It has a `lazy_step`, which follows one `step` in `regularise_every`."""
    lazy_replaces_step: ClassVar[bool] = False
    """Its `lazy_step` is a whole step with the regularisers added, in place of that `step`."""
    statistics: nn.Module | None = None
    """Running statistics in buffers. They are stored with the training state."""

    @abstractmethod
    def __init__(self, settings: Any, size: int, domains: int, look: Look = USUAL) -> None: ...

    def networks(self) -> dict[str, nn.Module]:
        """Those that are trained."""
        second = {"feature_critic": self.feature_critic.heads} if self.feature_critic else {}
        return dict(self.translator.trained(), critic=self.critic, **second)

    def pretrained(self) -> list[nn.Module]:
        """Those that are not. They are no part of the training state."""
        return [self.feature_critic.backbone] if self.feature_critic else []

    def critics(self) -> dict[str, nn.Module]:
        return {name: network for name, network in self.networks().items() if "critic" in name}

    def adapted(self, weights: Tensors, domains: Sequence[int]) -> Tensors:
        """Another model's weights, by `<network>.<name>`, for training to start from.

        Each of this model's domains takes over that model's domain with the number given.
        """
        return weights

    @abstractmethod
    def schedule(self, step: int) -> dict[str, float]:
        """Every number that may differ between steps or trials, with `rate/<network>` for Adam.

        A network that also has `muon/<network>` trains its wide convolutions by Muon at that rate.
        """

    def before_step(self, step: int) -> None:  # noqa: B027 (most methods have none)
        """Does any work that cannot be part of a CUDA graph."""

    @abstractmethod
    def pick(self, draw: Draw) -> Picks:
        """Called some steps early, so that the images can be read in time."""

    @abstractmethod
    def batch(self, draw: Draw, picks: Picks, pixels: Tensor) -> Tensors:
        """Every tensor has a row for each sample."""

    @abstractmethod
    def step(self, loop: Updater) -> None:
        """Replayed as a CUDA graph: so fixed shapes, and no tensor's value is read on the host."""

    @abstractmethod
    def lazy_step(self, loop: Updater) -> None:
        """The occasional regularisers. It is a second graph, under the same rules."""

    @staticmethod
    def judging_critic(
        settings: Any, size: int, domains: int, look: Look = USUAL
    ) -> nn.Module | None:
        """The critic, if it gives one logit for an image and a domain."""
        return None

    @staticmethod
    def from_authors(checkpoint: Mapping[str, Any]) -> Imported | None:
        """Converts a checkpoint of the authors' program; None if it is not this method's."""
        return None


def outline(settings: MethodSettings, size: int, domains: int, look: Look = USUAL) -> Translator:
    """A translator with no weights yet. Random ones would take longer than loading does."""
    with torch.device("meta"):
        return settings.implementation().translator_class(settings, size, domains, look)


def shared(function: Callable[[Tensors], Result]) -> Callable[[Tensors], Result]:
    """Keeps the result for the latest part alone.

    So updates share one pass over a whole batch, and a split batch holds one part's activations.
    """
    latest: list[tuple[Tensors, Result]] = []

    def result_for(part: Tensors) -> Result:
        if not latest or latest[0][0] is not part:
            latest.clear()
            latest.append((part, function(part)))
        return latest[0][1]

    return result_for


@contextmanager
def frozen(*networks: nn.Module) -> Iterator[None]:
    """Gradients pass through these networks, and none is computed for their weights."""
    parameters = [parameter for network in networks for parameter in network.parameters()]
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)
