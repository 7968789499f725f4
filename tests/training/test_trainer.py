import re
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from i2i.errors import Diverged, UserError
from i2i.methods.registry import METHODS
from i2i.nn.conv import Conv
from i2i.training import optimiser
from i2i.training.gradients import backward
from tests.gpu.tape import graphs_as_tapes
from tests.support import (
    EXACT,
    KINDS,
    SECOND_CRITIC,
    start_frechet_early,
    stepping_trainer,
    take_steps,
)

both_methods = pytest.mark.parametrize("method", list(METHODS))
all_kinds = pytest.mark.parametrize("method", list(KINDS))
pytestmark = pytest.mark.usefixtures("early_frechet")


@both_methods
def test_a_non_finite_batch_changes_no_weight_and_training_goes_on(method):
    trainer = stepping_trainer(method, average_decay=0)
    take_steps(trainer, 1)
    before = {name: tensor.clone() for name, tensor in trainer.state().items()}
    batch = next(trainer.batches())
    batch["source"][0, 0, 0, 0] = torch.nan
    trainer.train(batch)
    torch.testing.assert_close(trainer.state(), before, rtol=0, atol=0)
    assert set(trainer.loss_tracker.drain().values()) == {1}

    row = take_steps(trainer, 1)
    assert not any(value for name, value in row.items() if name.endswith("skipped"))
    assert all(tensor.isfinite().all() for tensor in trainer.state().values())
    trainer.loss_tracker.check(patience=1)


def test_a_lasting_fault_is_named():
    trainer = stepping_trainer("srit")
    trainer.method.npmi = lambda a, b, softmax: (a * b).sum() * torch.inf
    take_steps(trainer, 2)
    trainer.loss_tracker.check(patience=3)
    take_steps(trainer, 1)
    with pytest.raises(Diverged, match=r"^npmi in the generator_latent update .* 3 steps"):
        trainer.loss_tracker.check(patience=3)


def test_a_finite_loss_with_a_non_finite_gradient_is_skipped():
    trainer = stepping_trainer("srit")
    trainer.method.npmi = lambda a, b, softmax: (a - a.detach()).sum().sqrt()
    take_steps(trainer, 1)
    assert trainer.optimisers["mapping"].updates == 0
    with pytest.raises(Diverged, match="gradient/mapping"):
        trainer.loss_tracker.check(patience=1)


@all_kinds
@pytest.mark.parametrize(("micro_batch", "parts"), [(1, 6), (4, 2)])
def test_a_split_batch_gives_the_update_of_a_whole_one(method, micro_batch, parts):
    whole, split = (
        stepping_trainer(
            method, replace(EXACT, micro_batch=most), rehearses=True, batch_size=6, steps=1
        )
        for most in (None, micro_batch)
    )
    assert take_steps(split, 2) == pytest.approx(take_steps(whole, 2), rel=1e-8)
    assert (whole.parts, split.parts) == (1, parts)
    torch.testing.assert_close(split.state(), whole.state(), rtol=1e-6, atol=1e-9)


@both_methods
def test_a_batch_that_runs_out_of_memory_is_split(method, monkeypatch):
    expected = stepping_trainer(method, replace(EXACT, micro_batch=1), batch_size=4)
    row = take_steps(expected, 1)
    convolve, most = Conv.convolve, {"santa": 5, "srit": 3, "cut": 2}[method]

    def limited(layer, x, *rest):  # SRIT's largest pass comes after three of its updates.
        if len(x) > most:
            raise torch.OutOfMemoryError
        return convolve(layer, x, *rest)

    monkeypatch.setattr(Conv, "convolve", limited)
    trainer = stepping_trainer(method, rehearses=True, batch_size=4)
    assert take_steps(trainer, 1) == row
    assert str(trainer).endswith("each batch in 4 parts")
    torch.testing.assert_close(trainer.state(), expected.state(), rtol=0, atol=0)
    most = 1
    with pytest.raises(UserError, match="Even one sample of 32 × 32 does not fit"):
        take_steps(stepping_trainer(method, rehearses=True), 1)


@both_methods
def test_a_split_batch_holds_one_part_at_a_time(method):
    def most_saved(micro_batch):
        trainer = stepping_trainer(method, replace(EXACT, micro_batch=micro_batch), batch_size=8)
        held = peak = 0

        class Saved:
            def __init__(self, tensor):
                nonlocal held, peak
                self.tensor = tensor.detach()
                held += tensor.nbytes
                peak = max(peak, held)

            def __del__(self):
                nonlocal held
                held -= self.tensor.nbytes

        trainer.method.logits_and_r1 = lambda critic, x, d: (
            critic(x, d),
            x.sum(),
        )  # No hooks there.
        with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
            take_steps(trainer, 1)
        return peak

    assert most_saved(2) < 0.35 * most_saved(8)


def test_a_bucket_is_sent_before_the_backward_pass_ends(monkeypatch):
    monkeypatch.setattr(optimiser, "BUCKET_BYTES", 2048)
    trainer, events = stepping_trainer("santa"), []
    generator, batch = trainer.optimisers["generator"], next(trainer.batches())
    mu = trainer.method.encode(torch.cat([batch["source"], batch["target"]]))
    mu.register_hook(lambda _: events.append("the encoder's turn"))
    loss = sum(trainer.method.from_latent(mu, batch)[1].values())
    backward(loss, generator.buckets[::-1], add=False, send=lambda b: events.append(b.clone()))
    turn = [isinstance(event, str) for event in events].index(True)
    early, late = torch.cat(events[:turn][::-1]), torch.cat(events[:turn:-1])
    assert torch.cat([late, early]).equal(generator.gradient)
    assert len(early) > len(late)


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
@pytest.mark.parametrize(
    ("prefix", "recipe"),
    [("", {}), ("compact-", {}), pytest.param("", SECOND_CRITIC, marks=pytest.mark.slow)],
)
def test_a_step_is_fit_for_a_cuda_graph(method, other_trial, prefix, recipe):
    """The same operators and constants in every phase and trial, and nothing read on the host."""

    def record(step, **settings):
        trainer = stepping_trainer(prefix + method, rehearses=True, **settings, **recipe)
        take_steps(trainer, step)
        batch = next(trainer.batches())
        addresses = [tensor.data_ptr() for tensor in trainer.state().values()]
        with Recorder() as recorder:
            for routine in trainer.routines:
                routine(batch)
        assert addresses == [tensor.data_ptr() for tensor in trainer.state().values()]
        return recorder.calls

    early = record(1)
    assert early == record(5, **other_trial)
    waits = re.compile(r"aten\.(_local_scalar_dense|nonzero|lift_fresh|normal|rand|uniform)")
    assert not [call for call in early if waits.match(call)]


def _work(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    optimiser.BUCKET_BYTES = 2048
    start_frechet_early(pytest.MonkeyPatch())
    for method in KINDS:
        # Each worker splits its share as its own memory demands, and only one has a graph.
        execution = replace(EXACT, micro_batch=1 + rank, cuda_graph=rank == 1)
        trainer = stepping_trainer(method, execution, steps=2)
        with graphs_as_tapes():
            row = take_steps(trainer, 3)
        trainer.check_workers_agree()
        torch.save((row, trainer.state()), folder / f"{method}-{rank}.pt")

        batch = next(trainer.batches())
        if rank == 1:
            batch["source"][:] = torch.nan
        trainer.train(batch)
        skipped = trainer.loss_tracker.drain()
        assert skipped.pop("generator_regularised/skipped", 0) == 0  # It was not this step's turn.
        assert set(skipped.values()) == {1}
        trainer.optimisers["critic"].flat[0] += rank
        with pytest.raises(RuntimeError, match="weights differ"):
            trainer.check_workers_agree()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    torch.multiprocessing.spawn(_work, (folder,), nprocs=2)
    return folder


@all_kinds
def test_two_workers_give_the_update_of_one(two_workers, method):
    alone = stepping_trainer(method, steps=2)
    row = take_steps(alone, 3)
    first, second = (torch.load(two_workers / f"{method}-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first[0] == pytest.approx(row, rel=1e-8)
    torch.testing.assert_close(first[1], alone.state(), rtol=1e-6, atol=1e-9)
