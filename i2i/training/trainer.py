"""A method's networks with all that trains them. It needs no Ray and no storage."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from i2i.data.dataset.cache import Images
from i2i.data.images.formats import COLOUR_8_BIT, ImageFormat
from i2i.data.images.tensors import upload
from i2i.data.images.transforms import View
from i2i.data.loading.loader import BatchIndices, ImagePool, batches
from i2i.data.loading.sampler import StepSampler
from i2i.methods.base import Tensors
from i2i.methods.settings import MethodSettings
from i2i.nn.conv import set_precision, with_channels_of
from i2i.runtime.compilation import compiled
from i2i.runtime.device import Execution
from i2i.training.graph import GraphedStep, GraphMemory
from i2i.training.loss_tracker import LossTracker
from i2i.training.muon import Muon
from i2i.training.optimiser import FlatWeights, Optimiser
from i2i.training.rehearsal import Losses, rehearse
from i2i.training.updater import PartwiseUpdater
from i2i.training.workers import Workers


class Trainer:
    """Trains one method's networks, a step at a time."""

    def __init__(
        self,
        settings: MethodSettings,
        size: int,
        domains: int,
        images: Callable[[View], Sequence[Images]],
        execution: Execution,
        image_format: ImageFormat = COLOUR_8_BIT,
    ) -> None:
        """`images` gives each domain's training images in the view that the method asks for."""
        self.settings = settings
        self.size = size
        self.execution = execution
        self.workers = Workers(execution.device)
        self.loss_tracker = LossTracker()
        self.step = 0
        self.pool = functools.cache(lambda view: ImagePool(images(view), execution.device))
        self.parts = 1
        self.routines: list[Callable[[Tensors], None]] = []
        self.rehearsed_losses: Losses = {}
        self.notes: list[str] = []
        """Why it does not train in the form that was asked for."""

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.method = settings.implementation()(settings, size, domains, image_format)
        networks = self.method.networks()
        published = self.method.translator.trained()
        helpers = [network for name, network in networks.items() if name not in published]
        everything = [self.method.translator, *helpers]
        for network in everything:
            network.to(execution.device, execution.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.method.statistics:
            self.method.statistics.to(execution.device, execution.dtype)
        self.average = copy.deepcopy(self.method.translator).requires_grad_(False)
        self.optimisers = {name: self._optimiser(name, net) for name, net in networks.items()}
        self.averages = {
            name: FlatWeights(network, order=self.optimisers[name].parameters)
            for name, network in self.average.trained().items()
        }
        for network in everything:
            set_precision(network, execution.precision)
        for network in self.method.pretrained():
            network.to(execution.device, execution.precision, memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.scalar_values = self._schedule()
        self.scalars = dict(zip(self._numbers(), self.scalar_values, strict=True))
        if execution.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        self.compilable = [
            (owner, name, getattr(owner, name), compiled(getattr(owner, name)))
            for owner in (self.method, self.method.feature_critic)
            if owner and execution.compile
            for name in owner.compiled
        ]
        """Each attribute that may be compiled, with its eager and its compiled form."""

    def _optimiser(self, name: str, network: nn.Module) -> Optimiser:
        if f"muon/{name}" in self._numbers():
            return Muon(network, self.method.adam, self.execution.precision)
        return Optimiser(network, self.method.adam)

    def __str__(self) -> str:
        return (
            f"{self.execution}, each batch in {self.parts} parts"
            if self.parts > 1
            else str(self.execution)
        )

    def batches(self) -> Iterator[Tensors]:
        """Yields the batches from this step on."""

        def plan(step: int) -> tuple[BatchIndices, Callable[[Tensor], Tensors]]:
            sampler = self._sampler(step)
            indices = self.method.pick(sampler)
            return indices, functools.partial(self.method.batch, sampler, indices)

        return batches(plan, self.step)

    def _sampler(self, step: int) -> StepSampler:
        places, execution = self.workers.places(self.settings.batch_size), self.execution
        return StepSampler(
            self.settings.seed, step, places, self.pool, execution.device, execution.dtype
        )

    def prepare(self, batch: Tensors) -> None:
        """Compiles, captures, and finds how much of a batch fits, by steps that change nothing."""
        self.scalar_values.copy_(self._schedule(warming_up=True))
        with self.workers.rehearsing():
            self.notes = rehearse(self, batch)

    def use_form(self, form: Execution, parts: int) -> None:
        """Makes the step eager or compiled as `form` says, with the batch in so many parts."""
        self.execution, self.parts = form, parts
        for owner, name, eager, quick in self.compilable:
            setattr(owner, name, quick if form.compile else eager)
        self.routines = [self._step, self._lazy_step] if self.method.lazy else [self._step]

    def try_form(self, form: Execution, parts: int, batch: Tensors) -> Losses:
        """Takes on a form of the step, captures it if it is a CUDA graph, and returns its losses.

        It is for `rehearse`, during which steps change nothing.
        """
        self.use_form(form, parts)
        if form.cuda_graph:
            memory = GraphMemory()
            self.routines = [GraphedStep(r, batch, self.workers, memory) for r in self.routines]
        self.loss_tracker.clear()
        for routine in self.routines:
            routine(batch)
        self.rehearsed_losses = self.loss_tracker.drain()
        self.loss_tracker.clear()
        return self.rehearsed_losses

    def train(self, batch: Tensors) -> None:
        """Takes one step on a batch."""
        if not self.routines:
            self.prepare(batch)
        self.scalar_values.copy_(self._schedule())
        self.method.before_step(self.step)
        due = self.routines[: 1 if self.step % self.settings.regularise_every else 2]
        for routine in due[-1:] if self.method.lazy_replaces_step else due:
            routine(batch)
        self.step += 1

    def _updater(self, batch: Tensors) -> PartwiseUpdater:
        chunks = zip(*(tensor.chunk(self.parts) for tensor in batch.values()), strict=True)
        parts = [dict(zip(batch, chunk, strict=True)) for chunk in chunks]
        return PartwiseUpdater(
            parts, self.scalars, self.optimisers, self.workers, self.loss_tracker
        )

    def _lazy_step(self, batch: Tensors) -> None:
        self.method.lazy_step(self._updater(batch))
        if self.method.lazy_replaces_step:
            self._move_average()

    def _step(self, batch: Tensors) -> None:
        self.method.step(self._updater(batch))
        self._move_average()

    def _move_average(self) -> None:
        for name, average in self.averages.items():
            average.flat.lerp_(self.optimisers[name].flat, self.scalars["average"])

    def _numbers(self, warming_up: bool = False) -> dict[str, float]:
        decay = self.settings.average_decay
        if self.settings.average_warmup:
            decay = min(decay, (1 + self.step) / (10 + self.step))
        own = {"average": 0 if warming_up else 1 - decay, "warming_up": float(warming_up)}
        return self.method.schedule(self.step) | own

    def _schedule(self, warming_up: bool = False) -> Tensor:
        values = list(self._numbers(warming_up).values())
        return upload(values, self.execution.device, self.execution.dtype)

    def state(self) -> Tensors:
        """Returns views of all that training changes, apart from the step."""
        state = {
            f"{network}/{key}": tensor
            for network, optimiser in self.optimisers.items()
            for key, tensor in optimiser.state().items()
        }
        for network, average in self.averages.items():
            state |= {f"{network}/average/{k}": v for k, v in average.views(average.flat).items()}
        if self.method.statistics:
            state |= {f"statistics/{k}": v for k, v in self.method.statistics.named_buffers()}
        return state

    @torch.no_grad()
    def start_from(self, weights: Tensors, domains: Sequence[int]) -> None:
        """Loads another model's weights, as `Method.adapted` takes them.

        A network that is not among them stays as it is.
        """
        weights = self.method.adapted(weights, domains)
        for network, optimiser in self.optimisers.items():
            if any(name.startswith(f"{network}.") for name in weights):
                for name, parameter in optimiser.parameters.items():
                    parameter.copy_(with_channels_of(parameter, weights[f"{network}.{name}"]))
        for network, average in self.averages.items():
            average.flat.copy_(self.optimisers[network].flat)

    def restore(self, state: Tensors, step: int) -> None:
        """Loads a state that `state` gave at this step."""
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.step = step

    def check_workers_agree(self) -> None:
        """Raises an error if the workers' weights have drifted apart."""
        sums = torch.stack([o.flat.sum(dtype=torch.float64) for o in self.optimisers.values()])
        if not self.workers.agree_on(sums):
            raise RuntimeError(f"The workers' weights differ at step {self.step}.")
