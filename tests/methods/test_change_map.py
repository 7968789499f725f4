"""The map of where compact SANTA's generator is taught to make changes."""

import pytest
import torch

from i2i.methods.santa import change_map
from i2i.runtime.device import Execution
from tests.support import CPU, take_steps, tiny_trainer


def test_a_change_counts_relative_to_the_rest_of_its_image():
    for strength in (0.02, 1):
        change = torch.zeros(1, 3, 32, 32)
        change[:, :, :8, :8] = strength
        changed = change_map.changed(change)[0, 0]
        assert changed[0, 0] > 0.9 and changed.sum() == changed[0, 0]


@pytest.mark.parametrize("force", [0, 0.5, 1])
def test_the_map_closes_unlikely_places_as_far_as_its_force(force):
    logits = torch.tensor([5.0, -5]).repeat_interleave(2).expand(1, 1, 4, 4)
    openness = change_map.openness(logits, torch.tensor(force))
    assert openness[..., :8].eq(1).all() and openness[..., -8:].eq(1 - force).all()


def test_the_probe_is_fixed_once_the_map_has_its_force():
    steps = (0, change_map.LEARNING_STEPS - change_map.CLOSING_STEPS, change_map.LEARNING_STEPS)
    first, closing, fixed = (change_map.schedule(step, 0.1) for step in steps)
    assert first["force"] == closing["force"] == 0 < closing["rate/change_map"]
    assert fixed == {"rate/change_map": 0, "force": 1}
    assert change_map.schedule(steps[-1], 0.01)["force"] == pytest.approx(0.1)


@pytest.mark.parametrize(("bias", "is_taught"), [(9, True), (-9, False)])
def test_where_the_map_is_closed_the_critic_teaches_nothing(bias, is_taught):
    def gradient(**weights):
        trainer = tiny_trainer("compact-santa", Execution(CPU), steps=2000, **weights)
        trainer.step = change_map.LEARNING_STEPS + 1
        trainer.method.change_map.probes[0].bias.data.fill_(bias)
        take_steps(trainer, 1)
        return trainer.optimisers["generator"].gradient

    assert gradient().equal(gradient(lambda_gan=0)) != is_taught


def test_the_probe_learns_and_is_not_published():
    take_steps(trainer := tiny_trainer("compact-santa", Execution(CPU)), 2)
    assert trainer.state()["change_map/weights/probes.0.weight"].any()
    assert not [name for name in trainer.average.state_dict() if "probes" in name]
