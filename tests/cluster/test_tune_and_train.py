"""A whole sweep on an embedded Ray, as Tune's trackers see it."""

import json
import os

import mlflow
import pytest

from tests.support import PROGRAMS, TINY, run, write_config


@pytest.mark.slow
def test_trackers_get_the_losses_and_scores(pretrained, tmp_path):
    store = f"sqlite:///{tmp_path}/mlflow.db"
    trackers = {"mlflow": {"tracking_uri": store}, "wandb": {"dir": str(tmp_path)}}
    santa = TINY["santa"] | {"lambda_path": 0.3}
    config = write_config(tmp_path, name="tracked", method="santa", santa=santa, trackers=trackers)
    home = {"WANDB_CACHE_DIR": str(tmp_path), "WANDB_CONFIG_DIR": str(tmp_path)}
    done = run(
        PROGRAMS / "i2i", "sweep", "--config", config, "--json", cwd=tmp_path, env=os.environ | home
    )
    (trial,) = json.loads(done.stdout)["trials"]

    client = mlflow.MlflowClient(store)
    (logged,) = client.search_runs(client.get_experiment_by_name("tracked").experiment_id)
    kids = {m.step: m.value for m in client.get_metric_history(logged.info.run_id, "scores/kid")}
    assert logged.info.run_name == "santa-0" and list(kids) == [2, 4]
    assert kids[trial["best_step"]] == trial["kid"] and "generator/path" in logged.data.metrics
    (offline,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"scores/kid" in offline.read_bytes()
    # Train has left none of its own files among the trial's.
    (folder,) = tmp_path.glob("runs/sweeps/tracked/trials/*")
    assert not [*folder.glob(".*"), *folder.glob("*snapshot*")]
