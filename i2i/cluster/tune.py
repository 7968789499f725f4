"""Runs a stage's trials on Ray Tune.

Tune's own state is thrown away. Each launch builds a new Tuner, which takes its trials from the
stage's study.
"""

import tempfile
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from i2i.cluster import internals
from i2i.cluster.tasks import beside_driver
from i2i.cluster.trackers import tracker_callbacks
from i2i.cluster.train import MESSAGE_KEY, train
from i2i.runtime.environment import environment
from i2i.trial.messages import MESSAGE_PARSER
from i2i.tuning.stage import StageRun

TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The newer output prints a banner even when told to be silent.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune would swallow Ctrl-C and return as if the stage had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


class StageSearcher(Searcher):
    """Hands a stage's jobs to Tune, and their messages back to the stage."""

    def __init__(self, run: StageRun) -> None:
        super().__init__()
        self.run = run
        self.our_ids: dict[str, str] = {}
        """The id of each running trial, by the id that Tune has given it."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that is never asked of it.

    def suggest(self, trial_id: str) -> Any:
        if self.run.must_wait():
            return None
        if (job := self.run.start_next()) is None:
            return Searcher.FINISHED
        self.our_ids[trial_id] = job.id
        # Tune copies a trial's config into every result, so the job goes by reference.
        return {"id": job.id, "values": job.values, "job": ray.put(job)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if MESSAGE_KEY in result:
            message = MESSAGE_PARSER.validate_json(result[MESSAGE_KEY])
            self.run.receive(self.our_ids[trial_id], message)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.run.finish(self.our_ids.pop(trial_id), lost=error)


def run_on_tune(run: StageRun, on_cluster: bool) -> None:
    """Runs a Tune trial for each of the stage's jobs."""
    plan, name = run.plan, run.plan.sweep.location.name
    allocation = plan.allocation

    def trial(config: dict[str, Any]) -> None:
        train(ray.get(config["job"]), allocation, on_cluster)

    # A trial's driver only waits. With a CPU it would starve its workers on a small machine.
    resources = tune.PlacementGroupFactory(
        [{"memory": 1e6}], bundle_label_selector=[beside_driver()]
    )
    trackers = tracker_callbacks(plan.settings.trackers, name)
    with (
        tempfile.TemporaryDirectory(prefix="i2i-tune-") as scratch,
        environment(TUNE_ENVIRONMENT),
        internals.only_asked_trackers(),
    ):
        tune.Tuner(
            tune.with_resources(internals.named_trainable(trial, name), resources),
            tune_config=tune.TuneConfig(
                search_alg=StageSearcher(run),
                num_samples=run.trials_left,
                max_concurrent_trials=allocation.trials_at_once,
                trial_name_creator=lambda trial: trial.config["id"],
                trial_dirname_creator=lambda trial: trial.config["id"],
            ),
            run_config=tune.RunConfig(
                name="stage",
                storage_path=scratch,
                verbose=0,
                callbacks=[internals.quiet_tune_callback(), *trackers],
            ),
        ).fit()
