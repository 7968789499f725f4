"""Whole trials in this process, with real scoring networks and storage but no Ray."""

from contextlib import suppress

import pytest
import torch
from safetensors.torch import load

from i2i.config import ComputeSettings, EvaluationSettings
from i2i.methods import METHODS
from i2i.stages.jobs import Task, TrialJob
from i2i.stages.records import SweepFolder
from i2i.stages.trial import Trial
from i2i.storage import Location
from tests.support import FEW_SAMPLES, SIZE, TINY, draw_folders, shard_in_process

pytestmark = pytest.mark.slow


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def task(pretrained, tmp_path_factory):
    root = tmp_path_factory.mktemp("task")
    dataset = shard_in_process(draw_folders(root / "data", {"A": 9, "B": 10}))
    return Task.of(dataset, ["A", "B"], SIZE, EvaluationSettings(**FEW_SAMPLES), Location.of(root))


@pytest.fixture
def trial(task, tmp_path):
    def make(name, method, stage=0, parent=None, trails=False, **settings):
        section = METHODS[method](**TINY[method] | {"evaluations": 1} | settings)
        compute = ComputeSettings(device="cpu", checkpoint_seconds=1e-9)
        sweep = SweepFolder(Location.of(tmp_path))
        job = TrialJob(name, method, section, {}, stage, parent, task, compute, sweep)
        return Trial(job, report=lambda *_: None, trails=lambda *_: trails)

    return make


def finished(trial):
    trial.run()
    return trial


def stored_state(trial):
    return load(trial.folder.state(trial.folder.record().step).read())


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_trial_ends_with_the_weights_of_an_unbroken_one(trial, method, monkeypatch):
    unbroken = finished(trial("unbroken", method))
    write = Location.write
    # Killed after a state is stored but before the record names it, and then between two steps.
    for last_file, resumes_from in (("state/2.safetensors", 0), ("state/3.safetensors", 1)):

        def dying(location, data, last_file=last_file):
            write(location, data)
            if location.path.endswith(last_file):
                raise Killed

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Location, "write", dying)
            broken = trial("broken", method)
            assert broken.trainer.step == resumes_from
            broken.run()
    resumed = trial("broken", method)
    assert resumed.trainer.step == 2
    resumed.run()
    torch.testing.assert_close(stored_state(resumed), stored_state(unbroken), rtol=0, atol=0)
    assert resumed.folder.record().state == "complete"
    assert resumed.record.validations == unbroken.record.validations
    assert (resumed.folder.location / "state").children() == ["4.safetensors"]


def test_a_fork_is_the_run_that_boosted_without_stopping(trial):
    parent = finished(trial("parent", "srit"))
    fork = finished(trial("fork", "srit", stage=1, parent=parent.record, epsilon=1.5))
    straight = trial("straight", "srit", epsilon=1.5).trainer
    for _ in range(6):
        straight.train(next(straight.batches()))
    torch.testing.assert_close(stored_state(fork), straight.state(), rtol=0, atol=0)
    assert (fork.record.parent, list(fork.record.validations)) == ("parent", [6])


def test_a_pruned_trial_stops_at_the_rung_with_its_model(trial):
    pruned = finished(trial("pruned", "santa", trails=True, evaluations=2))
    assert (pruned.folder.record().state, pruned.trainer.step) == ("pruned", 2)
    assert {"model.safetensors", "critic.safetensors"} < set(pruned.folder.model(2).children())


def test_a_diverged_trial_names_the_term_and_stores_nothing_bad(trial):
    diverged = trial("diverged", "santa", steps=100)
    diverged.trainer.method.gan_term = lambda fake: fake.mean() * torch.nan
    diverged.run()
    record = diverged.folder.record()
    assert record.state == "failed"
    assert record.error.startswith("at step 20, gan in the generator update was not finite")
    assert all(tensor.isfinite().all() for tensor in stored_state(diverged).values())
