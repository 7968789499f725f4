import optuna
import pytest

from i2i.methods.santa.settings import SantaSettings
from i2i.methods.srit.settings import SritSettings
from i2i.metrics.scores import Measurement, ScoreProtocol, Scores
from i2i.results.records import TrialRecord
from i2i.storage.location import Location
from i2i.tuning.pruner import HalvingPruner, PruningCheck, rung_steps
from i2i.tuning.space import SearchSpace
from i2i.tuning.study import Study


def launch(tmp_path, **settings):
    santa = SantaSettings(**settings)
    return Study(Location.of(tmp_path), "santa", SearchSpace(santa, santa.space()))


def scores(kid):
    return Scores(fid=0, kid=kid, kid_error=1)


def record(state, kids):
    counts = {"real_split": "", "real_images": {}, "source_split": "", "source_images": {}}
    protocol = ScoreProtocol(name="any", networks={}, resize="", **counts)
    validations = {
        s: Measurement(protocol=protocol, modes={"": scores(k)}) for s, k in kids.items()
    }
    fields = {"id": "", "method": "santa", "stage": "train", "values": {}, "best_step": max(kids)}
    return TrialRecord(**fields, state=state, validations=validations)


def test_the_papers_value_comes_first_and_the_next_cover_the_range(tmp_path):
    values = [trial["lambda_path"] for _, trial in launch(tmp_path).to_run(4)]
    assert values == [0.1, 0.0273, 0.223, 0.0609]


def test_a_relaunch_continues_interrupted_trials_and_adds_missing_ones(tmp_path):
    study = launch(tmp_path)
    first = dict(study.to_run(6))
    for number, state in enumerate(["complete", "pruned", "failed", "complete", "running"]):
        study.record(number, record(state, {10: number}))
    again = launch(tmp_path)
    second = dict(again.to_run(8))
    assert list(second) == [4, 5, 6, 7]
    assert (second[4], second[5]) == (first[4], first[5])
    assert len({values["lambda_path"] for values in (first | second).values()}) == 8
    states = optuna.trial.TrialState
    assert [t.state for t in again.study.trials[:3]] == [
        states.COMPLETE,
        states.PRUNED,
        states.FAIL,
    ]
    assert again.study.trials[4].intermediate_values == {10: 4}


def test_choices_are_each_tried_once(tmp_path):
    search = {"betas": {"choices": [[0, 0.9], [0.5, 0.999]]}, "flip": {"choices": [True, False]}}
    study = launch(tmp_path, lambda_path=0.1, search=search)
    trials = [tuple(values.values()) for _, values in study.to_run(study.space.trials(10))]
    assert trials[0] == ((0.5, 0.999), True)
    assert len(set(trials)) == len(trials) == 4


def test_the_first_trial_is_as_given_even_outside_the_range(tmp_path):
    search = {"width": {"low": 8, "high": 32}, "lambda_kl": {"choices": [1, 2]}}
    first, *others = (values for _, values in launch(tmp_path, search=search).to_run(6))
    assert first == {"lambda_path": 0.1, "width": 64, "lambda_kl": 0.01}
    assert all(
        values["width"] in range(8, 33) and values["lambda_kl"] in (1, 2) for values in others
    )


@pytest.mark.parametrize(
    ("number", "step", "kid", "stopped"),
    [
        (3, 50, 25, True),
        (3, 50, 15, False),  # Far from the best, but in the better half.
        (3, 75, 11.9, False),  # Last, but within noise.
        (3, 75, 12.1, True),
        (3, 10, 99, False),  # Not a rung.
        (3, 90, 99, False),  # The first to get there.
        (0, 50, 99, False),  # The papers' values.
    ],
)
def test_halving(tmp_path, number, step, kid, stopped):
    study = launch(tmp_path)
    list(study.to_run(4))
    for other, kids in enumerate([{10: 1, 50: 10, 75: 10}, {50: 20}, {50: 30}]):
        study.record(other, record("running", kids))
    check = PruningCheck(HalvingPruner({50, 75, 90}), Location.of(tmp_path), "santa", number)
    assert check(step, scores(kid)) is stopped


def test_the_pruner_works_in_a_plain_optuna_study():
    def objective(trial):
        trial.report(value := [5, 9, 1][trial.number], step=10)
        if trial.should_prune():
            raise optuna.TrialPruned
        return value

    (study := optuna.create_study(pruner=HalvingPruner({10}))).optimize(objective, n_trials=3)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED", "COMPLETE"]


def test_rungs_are_late_and_forks_have_none():
    assert rung_steps(SritSettings(), 0, (0.5, 0.75)) == {50_000, 80_000}
    assert rung_steps(SritSettings(), 1, (0.5, 0.75)) == set()
    assert SritSettings().evaluation_steps(1) == [105_000]
