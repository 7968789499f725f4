"""The interface between a method and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from torch import Tensor, nn

from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.loading.loader import BatchIndices
from i2i.data.loading.sampler import StepSampler
from i2i.methods.translator import Translator

if TYPE_CHECKING:
    from i2i.methods.feature_critic import FeatureCritic

Tensors = dict[str, Tensor]


class Adam(NamedTuple):
    """The settings of a method's Adam optimisers."""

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
        """Takes one optimiser step on the sum of the terms.

        Each term is multiplied by the scalar of its name, if there is one.

        `meanwhile` runs while the gradients travel between workers. It must not use `networks`.
        """

    def batch_mean(self, mean: Callable[[Tensors], Tensor]) -> Tensor:
        """Returns a mean over every part of every worker's batch. It has no gradient."""


class Imported(NamedTuple):
    """A checkpoint of a method's authors, converted to i2i's settings and names."""

    settings: dict[str, Any]
    size: int
    domains: int
    weights: Tensors
    channels: int


class Method(ABC):
    """A way of training a translator: its networks, its batches and its losses."""

    translator_class: ClassVar[type[Translator]]
    compiled: ClassVar[tuple[str, ...]] = ()
    """The attributes that the loop may replace with their compiled form."""

    translator: Translator
    critic: nn.Module
    adam: Adam
    feature_critic: "FeatureCritic | None" = None
    lazy: bool = False
    """Whether it has a `lazy_step`, which follows one `step` in `regularise_every`."""
    lazy_replaces_step: ClassVar[bool] = False
    """Whether `lazy_step` is a whole step with the regularisers, in place of that `step`."""
    statistics: nn.Module | None = None
    """Running statistics in buffers. They are stored with the training state."""

    @abstractmethod
    def __init__(
        self, settings: Any, size: int, domains: int, image_format: ImageFormat = COLOUR_8_BIT
    ) -> None: ...

    def networks(self) -> dict[str, nn.Module]:
        """Returns the networks that are trained, by name."""
        return self.translator.trained() | self.critics()

    def pretrained(self) -> list[nn.Module]:
        """Returns the frozen pretrained networks. They are not saved with the training state."""
        return [self.feature_critic.backbone] if self.feature_critic else []

    def critics(self) -> dict[str, nn.Module]:
        """Returns the critics, by name."""
        second = {"feature_critic": self.feature_critic.heads} if self.feature_critic else {}
        return {"critic": self.critic, **second}

    def adapted(self, weights: Tensors, domains: Sequence[int]) -> Tensors:
        """Adapts another model's weights, named `<network>.<name>`, for training to start from.

        Each of this model's domains takes over that model's domain with the number given.
        """
        return weights

    @abstractmethod
    def schedule(self, step: int) -> dict[str, float]:
        """Returns every number that may differ between steps or trials, with `rate/<network>` for
        Adam.

        A network that also has `muon/<network>` trains its wide convolutions by Muon at that rate.
        """

    def before_step(self, step: int) -> None:  # noqa: B027 (most methods have none)
        """Does any work that cannot be part of a CUDA graph."""

    @abstractmethod
    def pick(self, sampler: StepSampler) -> BatchIndices:
        """Chooses the images of a step.

        It is called some steps early, so that they can be read in time.
        """

    @abstractmethod
    def batch(self, sampler: StepSampler, indices: BatchIndices, pixels: Tensor) -> Tensors:
        """Builds a step's batch from the pixels that `pick` chose.

        Every tensor has a row for each sample.
        """

    @abstractmethod
    def step(self, loop: Updater) -> None:
        """Takes one training step.

        It is replayed as a CUDA graph, so it must keep its shapes and read no tensor's value on the
        host.
        """

    def lazy_step(self, loop: Updater) -> None:  # noqa: B027 (it is optional)
        """Takes the regularisers that a `lazy` method applies only now and then.

        It is a second graph, under the same rules as `step`.
        """

    @staticmethod
    def judging_critic(
        settings: Any, size: int, domains: int, image_format: ImageFormat = COLOUR_8_BIT
    ) -> nn.Module | None:
        """Builds the critic for the critic's scores and figures, if it gives one logit for an image
        and a domain.
        """
        return None

    @staticmethod
    def from_authors(checkpoint: Mapping[str, Any]) -> Imported | None:
        """Converts a checkpoint of the authors' program; None if it is not this method's."""
        return None


def shared[Result](function: Callable[[Tensors], Result]) -> Callable[[Tensors], Result]:
    """Caches a function's result for the latest part of the batch alone.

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
    """Lets gradients pass through these networks, without computing any for their weights."""
    parameters = [parameter for network in networks for parameter in network.parameters()]
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)
