"""A whole step, optimisers included, as CUDA graphs. Without them, launches bound the step."""

from collections.abc import Callable
from contextlib import ExitStack

import torch

from i2i.methods.base import Tensors
from i2i.training.workers import Exchange, Workers

WARM_UP_STEPS = 3  # Compilation and cuDNN's autotuning cannot happen during capture.


class GraphMemory:
    """The memory that a trainer's graphs share, since none leaves a result there for another.

    They need one stream too: torch reuses a block only on the stream that it was made for.
    """

    def __init__(self) -> None:
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream()


class GraphedStep:
    """A training step that is captured once, and then replayed for each batch.

    For one worker it is one graph. Several workers' exchanges cannot be captured, so each stretch
    between two of them is a graph.
    """

    def __init__(
        self, step: Callable[[Tensors], None], batch: Tensors, workers: Workers, memory: GraphMemory
    ) -> None:
        """Captures `step`, after taking it a few times."""
        self.inputs = {name: tensor.clone() for name, tensor in batch.items()}
        self.calls: list[Callable[[], None]] = []
        """The graphs' replays and the exchanges, in their order."""
        memory.stream.wait_stream(torch.cuda.current_stream())
        # Gradients are sent from within the backward pass, and only the thread that began a
        # capture may end it.
        with torch.cuda.stream(memory.stream), torch.autograd.set_multithreading_enabled(False):
            for _ in range(WARM_UP_STEPS):
                step(self.inputs)
            self._capture(step, workers, memory)
        torch.cuda.current_stream().wait_stream(memory.stream)

    def _capture(
        self, step: Callable[[Tensors], None], workers: Workers, memory: GraphMemory
    ) -> None:
        capture = ExitStack()

        def begin_graph() -> None:
            graph = torch.cuda.CUDAGraph()
            self.calls.append(graph.replay)
            # Ray's threads share this process, and what they do must not void the capture.
            mode = "thread_local"
            capture.enter_context(
                torch.cuda.graph(graph, memory.pool, memory.stream, capture_error_mode=mode)
            )

        def cut_at(exchange: Exchange) -> None:
            capture.close()
            self.calls.append(exchange)
            begin_graph()

        with capture, workers.deferring(cut_at):
            begin_graph()
            step(self.inputs)

    def __call__(self, batch: Tensors) -> None:
        for name, tensor in self.inputs.items():
            tensor.copy_(batch[name])
        for call in self.calls:
            call()
