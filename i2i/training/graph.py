"""A whole step, optimisers included, as one CUDA graph. Without it, launches bound the step."""

from collections.abc import Callable
from typing import Any

import torch

from i2i.methods.base import Tensors

WARM_UP_STEPS = 3  # Compilation and cuDNN's autotuning cannot happen during capture.


class GraphedStep:
    """A training step that is captured once as a CUDA graph, and then replayed for each batch."""

    def __init__(self, step: Callable[[Tensors], None], batch: Tensors, pool: Any) -> None:
        """Captures `step`, after taking it a few times.

        Graphs may share a `pool` of memory, since none leaves a result there for another.
        """
        self.inputs = {name: tensor.clone() for name, tensor in batch.items()}
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_STEPS):
                step(self.inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        # Ray's threads share this process, and what they do must not void the capture.
        with torch.cuda.graph(self.graph, pool, stream, capture_error_mode="thread_local"):
            step(self.inputs)

    def __call__(self, batch: Tensors) -> None:
        for name, tensor in self.inputs.items():
            tensor.copy_(batch[name])
        self.graph.replay()
