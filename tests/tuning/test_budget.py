"""How a sweep's budget and a cluster's capacity are shared out."""

import math
import time
from types import SimpleNamespace

import pytest

from i2i.cluster.capacity import Capacity
from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.results.records import TrialRecord
from i2i.settings.loading import load_settings
from i2i.settings.model import Settings
from i2i.trial.job import TimeLimit
from i2i.tuning.allocation import Allocation
from i2i.tuning.budget import Budget, BudgetAllocator
from i2i.tuning.search import Search


def test_stages_share_by_their_work_and_pass_on_what_they_leave():
    # SANTA has 400 samples to train on, and SRIT 800 and then 400.
    methods = {"santa": {"steps": 100}, "srit": {"steps": 100, "boost_steps": 50, "batch_size": 2}}
    budget = Budget(Settings(**methods, budget={"gpu_hours": 16, "hours": 4}))
    first = budget.for_stage("santa", "train", [])
    assert first.seconds == 4 * 3600
    assert first.deadline == pytest.approx(time.time() + 3600, abs=5)
    cheap = TrialRecord(id="a", method="santa", stage="train", values={}, gpu_seconds=3600)
    assert budget.for_stage("srit", "train", [cheap]).seconds == pytest.approx(10 * 3600)
    assert budget.for_stage("srit", "boost", [cheap]).seconds == 15 * 3600
    assert Budget(Settings()).for_stage("srit", "train", [cheap]) == TimeLimit()


def test_trials_that_run_together_never_get_more_than_there_is():
    allocator = BudgetAllocator(TimeLimit(100), trials=3, at_once=2)
    assert [allocator.grant(name).seconds for name in "ab"] == [50, 50]
    allocator.settle("a", 20)
    assert allocator.grant("c").seconds == 30
    allocator.settle("b", 51)
    assert allocator.offer().is_spent()
    unlimited = BudgetAllocator(TimeLimit(), trials=2, at_once=2)
    assert [unlimited.grant(name).seconds for name in "ab"] == [math.inf] * 2


def test_gpus_that_are_not_up_yet_are_asked_for():
    # Six workers of two types are allowed, but four at a time.
    cluster = Capacity([{}] + [{"CPU": 8, "GPU": 1}] * 6, most_workers=4)
    assert cluster.allocate(ComputeSettings(), workers=2, trials=9) == Allocation(1, 1, 2)
    assert cluster.allocate(ComputeSettings(gpus_per_worker=0.5), 1, 9).trials_at_once == 8
    with pytest.raises(UserError, match=r"needs 5 worker.* only 4"):
        cluster.allocate(ComputeSettings(), workers=5, trials=1)
    unknown = Capacity([{}], most_workers=None)
    assert unknown.allocate(ComputeSettings(device="cuda"), 5, 3) == Allocation(1, 1, 3)


@pytest.mark.parametrize(
    ("flags", "gpus", "gib", "expected"),
    [
        ({}, 1, 80, Allocation(1, 0.25, 4)),
        ({}, 1, 22, Allocation(1, 0.5, 2)),
        ({"trials": 3}, 1, 80, Allocation(1, 0.33, 3)),
        ({}, 2, 80, Allocation(1, 0.5, 4)),
        ({}, 1, 15, Allocation(1, 1, 1)),
        ({}, 4, 80, Allocation(1, 1, 4)),
        ({"recipe": "paper"}, 1, 80, Allocation(1, 1, 1)),
        ({"compute.gpus_per_worker": 1}, 1, 80, Allocation(1, 1, 1)),
    ],
)
def test_compact_trials_that_would_wait_share_a_large_gpu(flags, gpus, gib, expected):
    settings = load_settings(None, {"trials": 4} | flags)
    cluster = Capacity([{"CPU": 8, "GPU": gpus}], most_workers=0)
    runner = SimpleNamespace(allocate=cluster.allocate, call=lambda *_: gib * 2**30)
    search = Search(settings, None, runner, None, None)
    assert search._allocate(settings.santa, settings.trials) == expected
