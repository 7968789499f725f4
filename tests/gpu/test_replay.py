"""The replay of a captured step, with values, on the CPU."""

from dataclasses import replace

import pytest
import torch

from i2i.training.trainer import Trainer
from tests.gpu.tape import graphs_as_tapes
from tests.support import EXACT, KINDS, stepping_trainer, take_steps

pytestmark = pytest.mark.usefixtures("early_frechet")


def ordinary_and_replayed(kind, micro_batch=None):
    with graphs_as_tapes():
        for graphed in (False, True):
            execution = replace(EXACT, cuda_graph=graphed, micro_batch=micro_batch)
            trainer = stepping_trainer(kind, execution, steps=3, regularise_every=2)
            yield take_steps(trainer, 4), trainer.state()


@pytest.mark.parametrize(
    ("kind", "micro_batch"), [*((kind, None) for kind in KINDS), ("srit", 2), ("compact-santa", 1)]
)
def test_replays_give_the_bits_of_ordinary_steps(kind, micro_batch):
    torch.testing.assert_close(*ordinary_and_replayed(kind, micro_batch), rtol=0, atol=0)


def test_a_host_number_that_is_frozen_into_the_graph_would_be_caught(monkeypatch):
    def move_average(trainer):
        for name, average in trainer.averages.items():
            average.flat.lerp_(trainer.optimisers[name].flat, trainer.step / 10)

    monkeypatch.setattr(Trainer, "_move_average", move_average)
    with pytest.raises(AssertionError, match="average"):
        torch.testing.assert_close(*ordinary_and_replayed("santa"), rtol=0, atol=0)
