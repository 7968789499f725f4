"""A trial goes on in a simpler form when its tuned step fails or gives other numbers."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from i2i.nn.conv import Conv
from tests.gpu.tape import Tape, graphs_as_tapes
from tests.support import EXACT, take_steps, tiny_trainer

TUNED = replace(EXACT, compile=True, cuda_graph=True)


def failing_compiler(function):
    def failing(*_):
        raise torch._dynamo.exc.TorchDynamoException("the compiler is broken")

    return failing


def wrong_compiler(function):
    def wrong(*arguments):
        result = function(*arguments)
        return result + 1 if torch.is_tensor(result) else result

    return wrong


@pytest.mark.parametrize(
    ("compiler", "replay", "form", "causes"),
    [
        (failing_compiler, Tape.replay, "eager with a CUDA graph", ["the compiler is broken"]),
        (wrong_compiler, Tape.replay, "eager with a CUDA graph", ["is right", "is right"]),
        (lambda function: function, lambda tape: None, "compiled", ["is nan where"]),
    ],
)
def test_the_first_form_that_works_is_used(monkeypatch, compiler, replay, form, causes):
    monkeypatch.setattr("i2i.training.trainer.compiled", compiler)
    monkeypatch.setattr(Tape, "replay", replay)
    trainer, plain = tiny_trainer("santa", TUNED), tiny_trainer("santa")
    with graphs_as_tapes():
        trainer.prepare(next(trainer.batches()))
    assert trainer.execution.form_name == form
    assert all(cause in note for cause, note in zip(causes, trainer.notes, strict=True))
    assert trainer.notes[0].startswith("goes on in a simpler form than compiled with a CUDA graph")
    trainer.notes.clear()
    assert take_steps(trainer, 2) == take_steps(plain, 2)
    torch.testing.assert_close(trainer.state(), plain.state(), rtol=0, atol=0)


def test_a_failure_within_the_real_compiler_leaves_the_eager_step(monkeypatch):
    def backend(*_):
        raise RuntimeError("no kernel")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    trainer = tiny_trainer("cut", replace(EXACT, compile=True))
    trainer.train(next(trainer.batches()))
    torch.compiler.reset()
    assert trainer.execution == EXACT and "no kernel" in trainer.notes[0]


def test_cudnn_without_room_for_an_engine_splits_the_batch(monkeypatch):
    convolve = Conv.convolve

    def limited(layer, x, *rest):
        if len(x) > 5:
            raise RuntimeError("FIND was unable to find an engine to execute this computation")
        return convolve(layer, x, *rest)

    monkeypatch.setattr(Conv, "convolve", limited)
    trainer = tiny_trainer("santa", rehearses=True)
    take_steps(trainer, 1)
    assert trainer.parts == 2


def test_a_fault_of_the_plain_step_is_not_hidden(monkeypatch):
    trainer = tiny_trainer("santa", replace(EXACT, cuda_graph=True))
    monkeypatch.setattr(Conv, "convolve", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        take_steps(trainer, 1)
