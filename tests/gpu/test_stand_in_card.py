"""What the GPU's code does under a stand-in driver. It shows no value and no speed.

The functions without `test_` run in the process that has the card.
"""

import gc
import itertools
from contextlib import ExitStack
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch

from i2i.config import ComputeSettings, EvaluationSettings
from i2i.errors import UserError
from i2i.inference.model import Model
from i2i.methods.registry import METHODS
from i2i.results.paths import SweepFolder
from i2i.runtime.device import Execution, use_share
from i2i.settings.loading import load_settings
from i2i.storage.location import Location
from i2i.training.bench import trainer_on_noise
from i2i.trial.job import Task, TrialJob
from i2i.trial.loop import Trial
from i2i.trial.tasks import assess_on_test
from i2i.trial.watchdog import Watchdog
from tests.conftest import require
from tests.gpu import stand_in
from tests.gpu.stand_in import L4, T4
from tests.support import KINDS, draw_folders, method_of, shard_in_process, tiny_settings

pytestmark = [
    pytest.mark.tuned,
    pytest.mark.skipif(not stand_in.RUNTIME_HEADERS.exists(), reason="torch is not for CUDA 13"),
]
EAGER = ComputeSettings(compile=False)
GIB = 2**30


@pytest.fixture(scope="module")
def on(pretrained, tmp_path_factory):
    """`on(card)` calls a function in the process that has this card."""
    require("gcc")
    driver = stand_in.build_driver(tmp_path_factory.mktemp("driver"))
    with ExitStack() as processes:
        yield cache(lambda card: processes.enter_context(stand_in.process_with(card, driver)))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    counts = {"trainA": 40, "trainB": 40, "testA": 2, "testB": 2}
    return shard_in_process(draw_folders(tmp_path_factory.mktemp("data") / "scenes", counts))


def default_settings(kind, **values):
    recipe, method = "fast" if kind.startswith("compact") else "paper", method_of(kind)
    settings = load_settings(None, {"recipe": recipe, "method": method})
    return settings.methods()[method].with_values(values)


def start_afresh(compute):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    use_share(compute.model_copy(update={"gpus_per_worker": compute.gpus_per_worker or 1}))


def count_steps(settings, compute=EAGER, workers=1, size=256):
    """Returns the trainer's description and notes, and the counts of two rehearsed steps."""
    start_afresh(compute)
    trainer = trainer_on_noise(settings, size, Execution.choose(compute))
    trainer.workers.size = workers
    trainer.prepare(next(trainer.batches()))
    before = stand_in.counts()
    with trainer.workers.rehearsing():
        for batch in itertools.islice(trainer.batches(), 2):
            trainer.train(batch)
    return str(trainer), trainer.notes, stand_in.counts() - before


def whole_trial(dataset, folder, method, settings, size, compute=EAGER):
    """Trains, validates, tests and translates. Returns what it noted, and its peak memory."""
    start_afresh(compute)
    root, evaluation = Location.of(folder), EvaluationSettings(figures=True, test_outputs=2)
    task = Task.of(dataset, ["A", "B"], size, evaluation, root)
    job = TrialJob("only", method, settings, task, compute, SweepFolder(root))
    trial = Trial(job, lambda _: False, Watchdog(600))
    trial.run()
    assert trial.record.state == "complete", trial.record.error
    notes, peak = [str(trial.trainer), *trial.notes], torch.cuda.max_memory_reserved()
    del trial
    stored = job.folder.model(settings.steps)
    assess_on_test(compute, task, stored)
    model = Model.load(stored, Execution.for_inference(compute))
    for shape in ((4, size, size, 3), (1, 301, 203, 3), (1, 1800, 1500, 3)):
        assert model.translate(np.zeros(shape, "u1"), model.style("B")).shape == shape
    return notes, peak


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_is_one_replay_and_never_makes_the_host_wait(on, kind):
    described, notes, counts = on(L4)(count_steps, default_settings(kind))
    assert described == "stand-in GPU, bfloat16, eager with a CUDA graph" and not notes
    assert counts["replays"] == 2 and not counts["host_waits"] and not counts["convolutions"]


@pytest.mark.parametrize("kind", ["srit", "compact-santa"])
def test_several_workers_replay_the_stretches_between_their_exchanges(on, kind):
    described, notes, counts = on(L4)(count_steps, tiny_settings(kind), EAGER, 2, 32)
    assert described.endswith("with a CUDA graph") and not notes
    assert counts["replays"] > 8 and not counts["host_waits"] and not counts["convolutions"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("card", [T4, L4], ids=["16GB", "24GB"])
def test_a_whole_trial_fits_the_card(on, dataset, tmp_path, kind, card):
    settings = default_settings(kind, steps=2, evaluations=1)
    compute = ComputeSettings() if settings.is_compact else EAGER  # Theirs is too short to compile.
    notes, _ = on(card)(whole_trial, dataset, tmp_path, method_of(kind), settings, 256, compute)
    assert len(notes) == 1 and "eager with a CUDA graph" in notes[0]


def test_a_validation_fits_where_the_rehearsal_has_barely_passed(on, dataset, tmp_path):
    settings = default_settings("santa", steps=2, evaluations=1)
    notes, peak = on(T4)(whole_trial, dataset, tmp_path, "santa", settings, 512)
    assert len(notes) == 1 and peak > 11 * GIB


@pytest.mark.parametrize("method", ["santa", "srit"])
def test_a_trial_keeps_to_its_share_of_the_card(on, dataset, tmp_path, method):
    settings = default_settings(f"compact-{method}", steps=2, evaluations=1)
    quarter = ComputeSettings(compile=False, gpus_per_worker=0.25)
    notes, peak = on(T4)(whole_trial, dataset, tmp_path, method, settings, 256, quarter)
    assert "parts" not in notes[0] and peak < T4.mib * 2**20 / 4 - GIB / 2


def step_that_reads_the_device():
    kind = tiny_settings("santa").implementation()
    step = kind.step

    def reading(method, loop):
        step(method, loop)
        loop.scalars["average"].item()

    with mock.patch.object(kind, "step", reading):
        return count_steps(tiny_settings("santa"), size=32)


def test_a_step_that_cannot_be_captured_goes_on_without_a_graph(on):
    described, (note,), counts = on(L4)(step_that_reads_the_device)
    assert described.endswith("eager") and "simpler form than eager with a CUDA graph" in note
    assert counts["convolutions"] and not counts["replays"]
    assert not on(L4)(count_steps, tiny_settings("santa"), EAGER, 1, 32)[1]


def test_bfloat16_is_refused_on_a_card_without_it(on):
    with pytest.raises(UserError, match="The stand-in GPU has no bfloat16"):
        on(T4)(Execution.choose, ComputeSettings(precision="bfloat16"))


def test_every_method_is_tried_here():
    assert {method_of(kind) for kind in KINDS} == set(METHODS)
