"""A method's networks with all that trains them. It needs no Ray and no storage."""

import copy
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from i2i.data.cache import Images
from i2i.data.images import View
from i2i.data.sampling import Draw, Pool
from i2i.data.tensors import upload
from i2i.methods.base import Tensors
from i2i.methods.settings import MethodSettings
from i2i.nn.conv import set_precision
from i2i.training.device import Execution
from i2i.training.graph import GraphedStep
from i2i.training.ledger import Ledger
from i2i.training.optimiser import FlatWeights, Optimiser
from i2i.training.team import Team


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
        self.execution = execution
        self.team = Team(execution.device)
        self.ledger = Ledger()
        self.step = 0
        self.pool = functools.lru_cache(1)(lambda view: Pool(images(view), execution.device))
        self.graphed: GraphedStep | None = None

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.method = settings.implementation()(settings, size, domains)
        networks = self.method.networks()
        for network in networks.values():
            network.to(execution.device, execution.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Copied before the precision is set: what is scored runs as a published model does.
        self.average = copy.deepcopy(self.method.translator).requires_grad_(False)
        self.averages = {name: FlatWeights(net) for name, net in self.average.named_children()}
        self.optimisers = {name: Optimiser(net, self.method.adam) for name, net in networks.items()}
        for network in networks.values():
            set_precision(network, execution.precision)

        names = list(self._schedule())
        self.scalar_values = torch.zeros(len(names), dtype=execution.dtype, device=execution.device)
        self.scalars = dict(zip(names, self.scalar_values, strict=True))
        if execution.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        if execution.compile:
            # One function is compiled for each batch size and set of gradients that it is used
            # with, and SRIT's trunk alone reaches torch's limit of eight.
            torch._dynamo.config.recompile_limit = 32
            for name in self.method.compiled:
                function = torch.compile(getattr(self.method, name), fullgraph=True, dynamic=False)
                setattr(self.method, name, function)

    def draw(self) -> Tensors:
        places = self.team.places(self.settings.batch_size)
        device, dtype = self.execution.device, self.execution.dtype
        return self.method.batch(
            Draw(self.settings.seed, self.step, places, self.pool, device, dtype)
        )

    def train(self, batch: Tensors) -> None:
        values = list(self._schedule().values())
        self.scalar_values.copy_(upload(values, self.execution.device, self.execution.dtype))
        # Collectives stay outside CUDA graphs, so several workers run the compiled step directly.
        if self.execution.cuda_graph and self.team.size == 1 and self.graphed is None:
            self.graphed = GraphedStep(self._step, batch, self.state())
            self.ledger.clear()
        (self.graphed or self._step)(batch)
        self.step += 1

    def _step(self, batch: Tensors) -> None:
        self.method.step(batch, self)
        for name, average in self.averages.items():
            average.flat.lerp_(self.optimisers[name].flat, self.scalars["average"])

    def _schedule(self) -> dict[str, float]:
        decay = self.settings.average_decay
        if self.settings.average_warmup:
            decay = min(decay, (1 + self.step) / (10 + self.step))
        return self.method.schedule(self.step) | {"average": 1 - decay}

    def update(self, name: str, terms: Tensors, networks: Sequence[str]) -> None:
        weighted = torch.stack([term * self.scalars.get(key, 1) for key, term in terms.items()])
        total = weighted.sum()
        optimisers = [self.optimisers[network] for network in networks]
        parameters = [p for optimiser in optimisers for p in optimiser.parameters.values()]
        gradients = iter(torch.autograd.grad(total, parameters, materialize_grads=True))
        for optimiser in optimisers:
            optimiser.set_gradient([next(gradients) for _ in optimiser.parameters])
            self.team.average_(optimiser.gradient)

        # A term that overflows only once it is weighted is still the one to blame.
        shown = torch.stack(list(terms.values())).where(weighted.isfinite(), torch.nan)
        # All of these are averages over the workers, so they skip an update together. A norm
        # overflows before a square does, which keeps Adam's second moment finite too.
        losses = self.team.average_(torch.cat([shown, total[None]]).detach())
        norms = torch.stack([optimiser.gradient.norm() for optimiser in optimisers])
        values = torch.cat([losses, norms])
        skip = ~values.isfinite().all()
        for network, optimiser in zip(networks, optimisers, strict=True):
            optimiser.apply(self.scalars[f"rate/{network}"], skip.float())
        names = [*terms, "total", *(f"gradient/{network}" for network in networks)]
        self.ledger.add(name, names, values, skip)

    def batch_mean(self, mean: Tensor) -> Tensor:
        if self.team.size == 1:
            return mean
        # The value is everyone's; the gradient is this worker's, and is averaged with the rest.
        return self.team.average_(mean.detach().clone()) + (mean - mean.detach())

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
