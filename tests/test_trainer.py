import re

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from i2i.errors import Diverged
from i2i.methods import METHODS
from tests.support import take_steps, tiny_trainer

both_methods = pytest.mark.parametrize("method", list(METHODS))


@both_methods
def test_a_non_finite_batch_changes_no_weight_and_training_goes_on(method):
    trainer = tiny_trainer(method, average_decay=0)
    take_steps(trainer, 1)
    before = {name: tensor.clone() for name, tensor in trainer.state().items()}
    batch = next(trainer.batches())
    batch["source"][0, 0, 0, 0] = torch.nan
    trainer.train(batch)
    torch.testing.assert_close(trainer.state(), before, rtol=0, atol=0)
    assert set(trainer.ledger.drain().values()) == {1}

    row = take_steps(trainer, 1)
    assert not any(value for name, value in row.items() if name.endswith("skipped"))
    assert all(tensor.isfinite().all() for tensor in trainer.state().values())
    trainer.ledger.check(patience=1)


def test_a_lasting_fault_is_named():
    trainer = tiny_trainer("srit")
    trainer.method.npmi = lambda a, b, softmax: (a * b).sum() * torch.inf
    take_steps(trainer, 2)
    trainer.ledger.check(patience=3)
    take_steps(trainer, 1)
    with pytest.raises(Diverged, match=r"^npmi in the generator_latent update .* 3 steps"):
        trainer.ledger.check(patience=3)


def test_a_finite_loss_with_a_non_finite_gradient_is_skipped():
    trainer = tiny_trainer("srit")
    trainer.method.npmi = lambda a, b, softmax: (a - a.detach()).sum().sqrt()
    take_steps(trainer, 1)
    assert trainer.optimisers["mapping"].updates == 0
    with pytest.raises(Diverged, match="gradient/mapping"):
        trainer.ledger.check(patience=1)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        shapes = tree_map_only(torch.Tensor, lambda tensor: tensor.shape, (args, kwargs))
        self.calls.append(f"{function} {shapes}")
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("method", "other_trial"),
    [("santa", {"lambda_path": 0.3}), ("srit", {"lambda_npmi": 3, "epsilon": 0.1})],
)
def test_a_step_is_fit_for_a_cuda_graph(method, other_trial):
    """The same operators and constants in every phase and trial, and nothing read on the host."""

    def record(step, **settings):
        trainer = tiny_trainer(method, **settings)
        take_steps(trainer, step)
        batch = next(trainer.batches())
        addresses = [tensor.data_ptr() for tensor in trainer.state().values()]
        with Recorder() as recorder:
            trainer.take_step(batch)
        assert addresses == [tensor.data_ptr() for tensor in trainer.state().values()]
        return recorder.calls

    early = record(1)
    assert early == record(5, **other_trial)
    waits = re.compile(r"aten\.(_local_scalar_dense|nonzero|lift_fresh|normal|rand|uniform)")
    assert not [call for call in early if waits.match(call)]


def _work(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for method in METHODS:
        trainer = tiny_trainer(method, steps=2)
        row = take_steps(trainer, 3)
        trainer.check_workers_agree()
        torch.save((row, trainer.state()), folder / f"{method}-{rank}.pt")

        batch = next(trainer.batches())
        if rank == 1:
            batch["source"][:] = torch.nan
        trainer.train(batch)
        assert set(trainer.ledger.drain().values()) == {1}
        trainer.optimisers["critic"].flat[0] += rank
        with pytest.raises(RuntimeError, match="weights differ"):
            trainer.check_workers_agree()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    torch.multiprocessing.spawn(_work, (folder,), nprocs=2)
    return folder


@both_methods
def test_two_workers_give_the_update_of_one(two_workers, method):
    alone = tiny_trainer(method, steps=2)
    row = take_steps(alone, 3)
    first, second = (torch.load(two_workers / f"{method}-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first[0] == pytest.approx(row, rel=1e-8)
    torch.testing.assert_close(first[1], alone.state(), rtol=1e-6, atol=1e-9)
