"""Whole trials in this process, with real scoring networks and storage but no Ray."""

import math
import threading
from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load

from i2i.config import ComputeSettings, EvaluationSettings
from i2i.errors import StorageError, UserError
from i2i.methods.registry import METHODS
from i2i.metrics.scores import Measurement, Scores
from i2i.results.paths import SweepFolder
from i2i.results.records import TrialRecord
from i2i.storage.location import Location
from i2i.trial.background import BackgroundWriter
from i2i.trial.job import Task, TimeLimit, TrialJob
from i2i.trial.loop import Trial
from i2i.trial.recorder import TrialRecorder
from i2i.trial.watchdog import Watchdog
from tests.support import FEW_SAMPLES, SIZE, TINY, draw_folders, shard_in_process, take_steps

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_scoring")]


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def task(pretrained, tmp_path_factory):
    root = tmp_path_factory.mktemp("task")
    dataset = shard_in_process(draw_folders(root / "data", {"A": 9, "B": 10}))
    return Task.of(dataset, ["A", "B"], SIZE, EvaluationSettings(**FEW_SAMPLES), Location.of(root))


@pytest.fixture
def trial(task, tmp_path):
    def make(name, method, stage=0, parent=None, trails=False, seconds=math.inf, **settings):
        section = METHODS[method](**TINY[method] | {"evaluations": 1} | settings)
        compute = ComputeSettings(device="cpu", checkpoint_seconds=1e-9)
        sweep = SweepFolder(Location.of(tmp_path))
        job = TrialJob(name, method, section, task, compute, sweep, stage=stage, parent=parent)
        job = replace(job, time_limit=TimeLimit(seconds), should_prune=lambda *_: trails)
        return Trial(job, lambda _: False, Watchdog(600))

    return make


def finished(trial):
    trial.run()
    return trial


def stored_state(trial):
    return load(trial.job.folder.state(trial.job.folder.record().step).read())


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_trial_ends_with_the_weights_of_an_unbroken_one(trial, method, monkeypatch):
    unbroken = finished(trial("unbroken", method))
    monkeypatch.setattr(
        BackgroundWriter, "is_busy", lambda self: self.wait()
    )  # One for every step.
    write = TrialRecord.write
    # Killed after a state is stored but before the record names it.
    for last_state, resumes_from in ((2, 0), (3, 1)):

        def dying(record, location, last_state=last_state):
            if record.step == last_state:
                raise Killed
            write(record, location)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(TrialRecord, "write", dying)
            broken = trial("broken", method)
            assert broken.trainer.step == resumes_from
            broken.run()
    resumed = trial("broken", method)
    assert resumed.trainer.step == 2
    resumed.run()
    torch.testing.assert_close(stored_state(resumed), stored_state(unbroken), rtol=0, atol=0)
    assert resumed.job.folder.record().state == "complete"
    assert resumed.record.validations == unbroken.record.validations
    assert (resumed.job.folder.location / "state").children() == ["4.safetensors"]


def test_steps_go_on_during_an_upload_and_do_not_reach_it(trial, monkeypatch):
    slow, went_on, stored = trial("slow", "santa", steps=6), threading.Event(), {}
    filling, train, write = Location.filling, slow.trainer.train, TrialRecord.write

    def held_up(location):
        assert went_on.wait(60)
        return filling(location)

    def counted(batch):
        train(batch)
        if slow.trainer.step == 6:
            went_on.set()

    def noted(record, location):
        write(record, location)
        stored[record.step] = stored_state(slow)

    monkeypatch.setattr(Location, "filling", held_up)
    monkeypatch.setattr(TrialRecord, "write", noted)
    slow.trainer.train = counted
    slow.run()
    assert list(stored) == [1, 6]
    take_steps(one_step := trial("other", "santa", steps=6).trainer, 1)
    torch.testing.assert_close(stored[1], one_step.state(), rtol=0, atol=0)


def test_a_failed_upload_stops_the_trial_and_no_record_names_it(trial):
    failing = trial("failing", "santa", evaluations=2)
    failing.job.folder.model(2).write(b"a file, where the model's folder should go")
    with pytest.raises(StorageError, match="Cannot write"):
        failing.run()
    assert (failing.job.folder.record().step, failing.job.folder.record().validations) == (1, {})


def test_the_budget_pauses_a_trial_with_a_model_and_a_damaged_state_is_passed_over(trial):
    for step in (1, 2, 3):
        paused = finished(trial("paused", "santa", seconds=1e-9)).job.folder
        assert (paused.record().state, paused.record().step) == ("paused", step)
        assert (paused.model(paused.record().best_step) / "model.json").exists()
    assert (paused.location / "state").children() == ["2.safetensors", "3.safetensors"]
    paused.state(3).write(paused.state(3).read()[:-1])
    resumed = trial("paused", "santa")
    assert (resumed.trainer.step, list(resumed.record.validations)) == (2, [1, 2])
    assert str(paused.state(3)) in resumed.notes[0]
    unbroken = stored_state(finished(trial("unbroken", "santa")))
    torch.testing.assert_close(stored_state(finished(resumed)), unbroken, rtol=0, atol=0)


def test_a_step_that_hangs_becomes_an_error(trial):
    hanging, released = trial("hanging", "santa"), threading.Event()
    hanging.watchdog.seconds = 1
    hanging.trainer.train = lambda batch: released.wait() and 1 / 0
    with pytest.raises(UserError, match="hung for 1 s while training"):
        hanging.watchdog.watch(hanging.run)
    released.set()


def test_a_fork_is_the_run_that_boosted_without_stopping(trial):
    parent = finished(trial("parent", "srit"))
    fork = finished(trial("fork", "srit", stage=1, parent=parent.job.folder.record(), epsilon=1.5))
    straight = trial("straight", "srit", epsilon=1.5).trainer
    for _ in range(6):
        straight.train(next(straight.batches()))
    torch.testing.assert_close(stored_state(fork), straight.state(), rtol=0, atol=0)
    assert (fork.record.parent, list(fork.record.validations)) == ("parent", [6])


def test_a_pruned_trial_stops_at_the_rung_with_its_model(trial):
    pruned = finished(trial("pruned", "santa", trails=True, evaluations=2))
    assert (pruned.job.folder.record().state, pruned.trainer.step) == ("pruned", 2)
    assert {"model.safetensors", "critic.safetensors"} < set(pruned.job.folder.model(2).children())


def test_a_diverged_trial_names_the_term_and_stores_nothing_bad(trial):
    diverged = trial("diverged", "santa", steps=100)
    diverged.trainer.method.gan_term = lambda fake: fake.mean() * torch.nan
    diverged.run()
    record = diverged.job.folder.record()
    assert record.state == "failed"
    assert record.error.startswith("at step 20, gan in the generator update was not finite")
    assert all(tensor.isfinite().all() for tensor in stored_state(diverged).values())


@pytest.mark.parametrize(
    ("method", "networks", "best_step"),
    [("santa", "compact", 3), ("santa", "paper", 1), ("srit", "compact", 2)],
)
def test_only_a_compact_santas_tie_goes_to_the_later_step(
    task, tmp_path, method, networks, best_step
):
    settings, sweep = METHODS[method](networks=networks), SweepFolder(Location.of(tmp_path))
    recorder = TrialRecorder(TrialJob("trial", method, settings, task, ComputeSettings(), sweep))
    # The first three steps are tied.
    for step, (kid, diversity) in enumerate([(10.5, 1), (10, 9), (10.9, 5), (11.1, 99)], start=1):
        scores = Scores(fid=0, kid=kid, kid_error=1, structure=step, diversity=diversity)
        recorder.add_validation(step, Measurement.model_construct(modes={"any": scores}), [])
    assert recorder.record.best_step == best_step
