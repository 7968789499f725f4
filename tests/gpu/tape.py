"""A CUDA graph for the CPU: a tape of torch's operators, which is replayed on the same tensors.

As in a real graph, a host's number stays what it was at capture, and capturing changes nothing.
"""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
NEED_THE_HOST = (aten._local_scalar_dense.default, aten.lift_fresh.default, aten.nonzero.default)


class Tape:
    def __init__(self):
        self.calls = []

    @torch.no_grad()
    def replay(self):
        for operator, arguments, options, outputs in self.calls:
            fresh = operator(*arguments, **options)
            for old, new in zip(tree_leaves(outputs), tree_leaves(fresh), strict=True):
                if torch.is_tensor(old) and new is not None and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class Recorder(TorchDispatchMode):
    """It stays on from the first capture to the last, since one may end within a backward pass."""

    def __init__(self):
        super().__init__()
        self.tape, self.overwritten = None, {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if self.tape is None:
            return operator(*args, **(kwargs or {}))
        assert operator not in NEED_THE_HOST, f"{operator} cannot be captured"
        for parameter, value in zip(operator._schema.arguments, args, strict=False):
            if parameter.alias_info and parameter.alias_info.is_write:
                for storage in (tensor.untyped_storage() for tensor in tree_leaves(value)):
                    if storage.data_ptr() not in self.overwritten:
                        self.overwritten[storage.data_ptr()] = storage, storage.clone()
        outputs = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.tape.calls.append((operator, args, kwargs or {}, outputs))
        return outputs

    @contextmanager
    def capture(self, tape, *_, **__):
        self.tape = tape
        try:
            yield
        finally:
            self.tape = None

    @contextmanager
    def on_side_stream(self, _):
        """Undoes the captured writes at the end. Until then later stretches must see them."""
        try:
            with self:
                yield
        finally:
            while self.overwritten:
                _, (storage, before) = self.overwritten.popitem()
                storage.copy_(before)


def graphs_as_tapes():
    """Returns a context in which `Execution(cuda_graph=True)` works on a CPU."""
    recorder = Recorder()
    return mock.patch.multiple(
        torch.cuda,
        CUDAGraph=Tape,
        graph=recorder.capture,
        stream=recorder.on_side_stream,
        Stream=mock.Mock,
        current_stream=mock.Mock,
        graph_pool_handle=nullcontext,
    )
