"""What a method gives to the training loop and to inference."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from torch import Tensor, nn

from i2i.data.images import View
from i2i.data.sampling import Draw

Tensors = dict[str, Tensor]
StyleMode = Literal["latent", "reference"]


@dataclass(frozen=True)
class Guide:
    """Where a batch is to go. A method reads the fields that it has a use for."""

    target: int
    theta: float = 1.0
    latents: Tensor | None = None
    references: Tensor | None = None


class Translator(nn.Module, ABC):
    """The networks that are averaged and published. Each child has an optimiser of its own."""

    view: View
    side_multiple: int
    pairs: list[tuple[int, int]]
    latent_size: ClassVar[int] = 0
    style_modes: ClassVar[tuple[StyleMode, ...]] = ()

    @abstractmethod
    def __init__(self, settings: Any, size: int, domains: int) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, images: Tensor, guide: Guide) -> Tensor: ...


class Adam(NamedTuple):
    betas: tuple[float, float]
    weight_decay: float = 0.0


class Updater(Protocol):
    """The loop's side of a step."""

    scalars: Tensors
    """This step's `Method.schedule`, on the device."""

    def update(self, name: str, terms: Tensors, networks: Sequence[str]) -> None:
        """One Adam step on the sum of the terms, each times the scalar of its name, if any."""

    def batch_mean(self, mean: Tensor) -> Tensor:
        """Turns a mean over this worker's samples into the mean over the whole batch."""


class Imported(NamedTuple):
    settings: dict[str, Any]
    size: int
    domains: int
    weights: Tensors


class Method(ABC):
    translator_class: ClassVar[type[Translator]]
    compiled: ClassVar[tuple[str, ...]]
    """The attributes that the loop may replace with their compiled form."""

    translator: Translator
    critic: nn.Module
    adam: Adam

    @abstractmethod
    def __init__(self, settings: Any, size: int, domains: int) -> None: ...

    def networks(self) -> dict[str, nn.Module]:
        return dict(self.translator.named_children(), critic=self.critic)

    @abstractmethod
    def schedule(self, step: int) -> dict[str, float]:
        """Every number that may differ between steps or trials, with `rate/<network>` for Adam."""

    @abstractmethod
    def batch(self, draw: Draw) -> Tensors: ...

    @abstractmethod
    def step(self, batch: Tensors, loop: Updater) -> None:
        """Replayed as a CUDA graph: so fixed shapes, and no tensor's value is read on the host."""

    @staticmethod
    @abstractmethod
    def from_authors(checkpoint: Mapping[str, Any]) -> Imported | None:
        """Converts a checkpoint of the authors' program; None if it is not this method's."""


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
