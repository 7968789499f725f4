"""A method's networks with all that trains them. It needs no Ray and no storage."""

import copy
import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from i2i.data.cache import Images
from i2i.data.feed import Picks, Pool, batches
from i2i.data.images import View
from i2i.data.sampling import Draw
from i2i.data.tensors import upload
from i2i.errors import UserError
from i2i.methods.base import Tensors
from i2i.methods.settings import MethodSettings
from i2i.nn.conv import set_precision
from i2i.training.compilation import compiled
from i2i.training.device import Execution
from i2i.training.graph import GraphedStep
from i2i.training.ledger import Ledger
from i2i.training.memory import cpu_training_samples, inference_bytes
from i2i.training.optimiser import FlatWeights, Optimiser
from i2i.training.team import Team
from i2i.training.updater import PartwiseUpdater


class Trainer:
    def __init__(
        self,
        settings: MethodSettings,
        size: int,
        domains: int,
        images: Callable[[View], Sequence[Images]],
        execution: Execution,
    ) -> None:
        """`images` gives each domain's training images in the view that the method asks for."""
        self.settings = settings
        self.size = size
        self.execution = execution
        self.team = Team(execution.device)
        self.ledger = Ledger()
        self.step = 0
        self.pool = functools.cache(lambda view: Pool(images(view), execution.device))
        self.parts = 1
        self.take_step: Callable[[Tensors], None] | None = None

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.method = settings.implementation()(settings, size, domains)
        networks = self.method.networks()
        for network in networks.values():
            network.to(execution.device, execution.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.method.translator).requires_grad_(False)
        self.averages = {name: FlatWeights(net) for name, net in self.average.named_children()}
        self.optimisers = {name: Optimiser(net, self.method.adam) for name, net in networks.items()}
        for network in networks.values():
            set_precision(network, execution.precision)

        self.scalar_values = self._schedule()
        self.scalars = dict(zip(self._numbers(), self.scalar_values, strict=True))
        if execution.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        if execution.compile:
            for name in self.method.compiled:
                setattr(self.method, name, compiled(getattr(self.method, name)))

    def __str__(self) -> str:
        return str(self.execution) + f", each batch in {self.parts} parts" * (self.parts > 1)

    def batches(self) -> Iterator[Tensors]:
        """From this step on."""

        def plan(step: int) -> tuple[Picks, Callable[[Tensor], Tensors]]:
            draw = self._draw(step)
            picks = self.method.pick(draw)
            return picks, functools.partial(self.method.batch, draw, picks)

        return batches(plan, self.step)

    def _draw(self, step: int) -> Draw:
        places, execution = self.team.places(self.settings.batch_size), self.execution
        return Draw(self.settings.seed, step, places, self.pool, execution.device, execution.dtype)

    def prepare(self, batch: Tensors) -> None:
        """Compiles, captures, and finds how much of a batch fits, by steps that change nothing.

        They involve no other worker, who would wait for ever on one that ran out of memory.
        """
        samples = len(next(iter(batch.values())))
        most = self.execution.micro_batch or samples
        if self.execution.device.type == "cpu" and not self.execution.micro_batch:
            most = max(cpu_training_samples(self.size, self.execution.precision), 1)
        self.scalar_values.copy_(self._schedule(rehearsal=True))
        for at_once in range(min(most, samples), 0, -1):
            if samples % at_once == 0:
                self.parts = samples // at_once
                with suppress(torch.OutOfMemoryError):
                    self.take_step = self._rehearse(batch)
                    self.ledger.clear()
                    return
                gc.collect()  # The failed step's tensors hang on its traceback's cycles.
                torch.cuda.empty_cache()
        raise UserError(
            f"Even one sample of {self.size} × {self.size} does not fit in the memory of "
            f"{self.execution}. Lower --size or the method's width, or use a larger GPU."
        )

    def _rehearse(self, batch: Tensors) -> Callable[[Tensors], None]:
        device = self.execution.device
        _for_validation = torch.empty(inference_bytes(device), dtype=torch.uint8, device=device)
        alone = functools.partial(self._step, Team(device, alone=True))
        # Collectives stay outside CUDA graphs, so several workers run the compiled step directly.
        if self.execution.cuda_graph and self.team.size == 1:
            return GraphedStep(alone, batch)
        alone(batch)
        return functools.partial(self._step, self.team)

    def train(self, batch: Tensors) -> None:
        if self.take_step is None:
            self.prepare(batch)
        assert self.take_step
        self.scalar_values.copy_(self._schedule())
        self.take_step(batch)
        self.step += 1

    def _step(self, team: Team, batch: Tensors) -> None:
        chunks = zip(*(tensor.chunk(self.parts) for tensor in batch.values()), strict=True)
        parts = [dict(zip(batch, chunk, strict=True)) for chunk in chunks]
        self.method.step(PartwiseUpdater(parts, self.scalars, self.optimisers, team, self.ledger))
        for name, average in self.averages.items():
            average.flat.lerp_(self.optimisers[name].flat, self.scalars["average"])

    def _numbers(self, rehearsal: bool = False) -> dict[str, float]:
        decay = self.settings.average_decay
        if self.settings.average_warmup:
            decay = min(decay, (1 + self.step) / (10 + self.step))
        own = {"average": 0 if rehearsal else 1 - decay, "rehearsal": float(rehearsal)}
        return self.method.schedule(self.step) | own

    def _schedule(self, rehearsal: bool = False) -> Tensor:
        values = list(self._numbers(rehearsal).values())
        return upload(values, self.execution.device, self.execution.dtype)

    def state(self) -> Tensors:
        """Views of all that training changes, but for the step."""
        state = {
            f"{network}/{key}": tensor
            for network, optimiser in self.optimisers.items()
            for key, tensor in optimiser.state().items()
        }
        for network, average in self.averages.items():
            state |= {f"{network}/average/{k}": v for k, v in average.views(average.flat).items()}
        return state

    def restore(self, state: Tensors, step: int) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.step = step

    def check_workers_agree(self) -> None:
        sums = torch.stack([o.flat.sum(dtype=torch.float64) for o in self.optimisers.values()])
        if not self.team.agree_on(sums):
            raise RuntimeError(f"The workers' weights differ at step {self.step}.")
