"""A backward pass into the optimisers' buffers, which sends each bucket as soon as it is whole."""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Bucket(NamedTuple):
    """A group of neighbouring weights, and the stretch of the flat gradient that is theirs."""

    parameters: list[Tensor]
    views: list[Tensor]
    flat: Tensor


def backward(
    loss: Tensor, buckets: Sequence[Bucket], *, add: bool, send: Callable[[Tensor], None] | None
) -> None:
    """Computes the gradients into the buckets.

    They are sent in the order given, which is thus the same on every worker.
    """
    parameters = [parameter for bucket in buckets for parameter in bucket.parameters]
    waiting = deque(buckets)
    arrived: dict[Tensor, Tensor] = {}

    def store_whole_buckets() -> None:
        while waiting and all(parameter in arrived for parameter in waiting[0].parameters):
            bucket = waiting.popleft()
            gradients = [arrived.pop(parameter) for parameter in bucket.parameters]
            (torch._foreach_add_ if add else torch._foreach_copy_)(bucket.views, gradients)
            if send:
                send(bucket.flat)

    def arrive(parameter: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            arrived[parameter] = gradient
            store_whole_buckets()

    hooks = [p.register_hook(functools.partial(arrive, p)) for p in parameters] if send else []
    try:
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    finally:
        for hook in hooks:
            hook.remove()
    arrived.update(zip(parameters, gradients, strict=True))
    store_whole_buckets()
