"""Status, warnings, the report and the dashboards, on small sweeps."""

import csv
import json
import signal
import subprocess
import time
import urllib.error
import urllib.request
from dataclasses import replace

import pytest
import torch
from matplotlib.colors import to_hex
from playwright.sync_api import expect

from i2i.config import EvaluationSettings
from i2i.data.dataset.splits import Splits
from i2i.figures.charts import ChartPoint, against_setting, learning_curves, pareto_front, trade_off
from i2i.methods.registry import METHODS
from i2i.metrics.evaluator import Evaluator
from i2i.metrics.health import symptoms
from i2i.metrics.reference import ReferenceFeatures
from i2i.metrics.scores import Scores
from i2i.results.overview import SweepOverview
from i2i.results.paths import SweepFolder
from i2i.results.records import Heartbeat, Launch, PlannedStage, TrialRecord
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from i2i.tuning.pruner import HalvingPruner
from tests.support import (
    CPU,
    FEW_SAMPLES,
    PROGRAMS,
    SIZE,
    TINY,
    as_flags,
    call,
    draw_folders,
    running,
    shard_in_process,
    tiny_trainer,
    wait_for,
)

SMALL = list(as_flags({"santa": TINY["santa"], "evaluation": FEW_SAMPLES, "size": SIZE}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decode", "symptom"),
    [
        (lambda x, style: x + 0.1 * style, None),
        (lambda x, style: 0 * x + 0.1 * style, "ignores its input"),
        (lambda x, style: x, "ignores the style"),
        (lambda x, style: -x + 0.1 * style, "inverts brightness"),
    ],
)
def test_a_translator_that_goes_wrong_is_named(
    pretrained, quick_scoring, tmp_path, decode, symptom
):
    settings = EvaluationSettings(**FEW_SAMPLES)
    dataset = shard_in_process(draw_folders(tmp_path / "data", {"A": 8, "B": 8}))
    reference = ReferenceFeatures(
        Splits(dataset, ["A", "B"], settings), SIZE, settings, Location.of(tmp_path), CPU
    )
    translator = tiny_trainer("srit", Execution(CPU)).average
    translator.pairs, translator.encode = [(0, 1)], torch.nn.Identity().forward
    translator.decode = lambda x, style: decode(x, style[:, :3, None, None])
    scores = Evaluator(reference, Execution(CPU)).measure(translator, "validation").measurement.main
    found = symptoms(scores, {}, METHODS["srit"]())
    assert [each.problem for each in found] == ([symptom] if symptom else [])


@pytest.mark.parametrize("method", METHODS)
def test_a_critic_that_has_won_is_named(method):
    settings, scores = METHODS[method](), Scores(fid=0, kid=0, kid_error=0)
    trainer = tiny_trainer(method)
    for weight in trainer.method.critic.parameters():  # Then it says the same of every image.
        weight.detach().fill_(0.5 * (method != "srit" and weight.numel() == 1))
    trainer.train(next(trainer.batches()))
    losses = trainer.loss_tracker.drain()
    assert sum(losses[t] for t in settings.critic_terms) == pytest.approx(settings.even_critic_loss)
    assert not symptoms(scores, losses, settings)
    assert (
        "has won" in symptoms(scores, {k: v / 100 for k, v in losses.items()}, settings)[0].problem
    )


def test_the_pareto_front():
    places = {"a": (1, 5), "b": (2, 6), "c": (3, 2), "d": (3, 3), "e": (4, 2)}
    points = [
        ChartPoint(name, {}, Scores(fid=0, kid=kid, kid_error=0, structure=structure), {}, False)
        for name, (kid, structure) in places.items()
    ]
    assert [point.name for point in pareto_front(points, "structure")] == ["a", "c"]


def test_a_chart_shows_which_trials_ended_and_keeps_their_colours():
    scores = Scores(fid=0, kid=1, kid_error=0.1, structure=1)
    points = [
        ChartPoint(name, {"x": x}, scores, {1: scores}, False, number, state)
        for name, x, number, state in (("a", 0.1, 2, "complete"), ("b", 0.02, 3, "pruned"))
    ]
    charts = against_setting(points, "x", "x", 0.1), learning_curves(points[::-1], "kid")
    for chart in (*charts, trade_off(points, "structure")):
        assert all(to_hex(colour).encode() in chart for colour in ("C2", "C3"))
        assert to_hex("C0").encode() not in chart
    assert b"b (pruned)" in charts[1] and points[1].style["markerfacecolor"] == "white"
    assert b"0.05 " in charts[0] and b"0.06 " not in charts[0]


def test_status_tells_the_stage_and_the_time_left(tmp_path, capsys):
    sweep, now = SweepFolder(Location.of(tmp_path / "sweeps/a")), time.time()
    plan = [
        PlannedStage(method="srit", stage=s, trials=2, steps=n, batch=1)
        for s, n in (("train", 100), ("boost", 50))
    ]
    launch = Launch(started=now - 5000, data="", plan=plan, versions={})
    launch.write(sweep.launch)
    (sweep.location / "lease/1").write(f"held {now}".encode())
    record = TrialRecord(id="srit-0", method="srit", stage="train", values={}, last_step=100)
    record.step, record.seconds, record.gpu_seconds, record.warnings = 60, 120, 1800, ["is odd"]
    Heartbeat(at=now, record=record).write(sweep.trial("srit-0").heartbeat_file)

    status = call(capsys, "status", sweep.location)
    assert (status["stage"], status["seconds_left"]) == ("stage 1 of 2, srit train", 480)
    assert (status["progress"], status["gpu_hours"]) == pytest.approx((0.2, 0.5))
    assert status["trials"][0]["warnings"] == ["is odd"]
    overview = SweepOverview.read(sweep)
    assert overview.headline().endswith("20% done, about 8 min 0 s left.")
    assert "heard from for 1 h 0 min" in replace(overview, heard={"srit-0": now - 3600}).headline()
    between_trials = replace(overview, records=[record.model_copy(update={"state": "complete"})])
    assert replace(between_trials, heard={}).headline().startswith("Running")
    (sweep.location / "lease/1").write(b"released")
    assert SweepOverview.read(sweep).headline().startswith("Stopped in stage 1")


@pytest.mark.slow
def test_users_names_stay_text(pretrained, in_this_process, page, tmp_path, capsys):
    source, target = "=cmd|'calc'!A1", "<img src=x onerror=alert(1)> $a^$"
    data = draw_folders(tmp_path / "data", {source: 8, target: 8})
    (data / source / "<script>alert(2)<.png").write_bytes(b"")
    direction = ["--santa.source", source, "--santa.target", target, "--trials=1", "--method=santa"]
    direction += ["--santa.rate=1e-6"]
    sweep = call(
        capsys, "sweep", "--data", data, "--storage", tmp_path / "my runs", *direction, *SMALL
    )
    page.goto(f"file://{sweep['report']}")
    text = page.inner_text("body")
    assert source in text and target in text and "<script>alert(2)<.png" in text
    assert not page.locator("script, [onerror]").count()
    assert "ignores its input" in text  # At that rate it stays a flat grey.
    (row,) = csv.DictReader(
        (Location.of(sweep["uri"]) / "results.csv").read().decode().splitlines()
    )
    assert row["domains"] == f"'{source}, {target}"


def fetch(url, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, **options)) as answer:
        return json.load(answer)


@pytest.mark.slow
def test_the_dashboards_follow_a_sweep_on_s3(
    pretrained, in_this_process, bucket, page, tmp_path, capsys, monkeypatch
):
    data = draw_folders(tmp_path / "data", {"A": 8, "B": 8})
    command = ["sweep", "--data", data, "--storage", f"{bucket}/watched", "--method=santa", *SMALL]
    monkeypatch.setattr(HalvingPruner, "prune", lambda *_: False)
    sweep = Location.of(call(capsys, *command, "--trials=2")["uri"])
    trained_at = time.time()
    ports = ["--optuna-port=0", "--tensorboard-port=0", "--json"]
    with running([PROGRAMS / "i2i", "dashboard", sweep, *ports], stdout=subprocess.PIPE) as server:
        optuna, board = json.loads(server.stdout.readline()).values()

        monkeypatch.setattr(HalvingPruner, "prune", lambda *_: True)
        call(capsys, *command, "--trials=3")

        def states():
            return [trial["state"] for trial in fetch(f"{optuna}api/studies/0")["trials"]]

        wait_for(lambda: states() == ["Complete", "Complete", "Pruned"], 60)
        study = fetch(f"{optuna}api/studies/0")
        assert study["objective_names"] == ["DINO KID"]
        best = call(capsys, "status", sweep)["best"]["santa"]
        assert [f"santa-{trial['number']}" for trial in study["best_trials"]] == [best]
        call(capsys, "pull", sweep, "--out", tmp_path / "pulled")
        page.goto((tmp_path / "pulled/santa/report.html").as_uri())
        text = page.inner_text("body")
        assert "Finished." in text and f"SANTA: {best}" in text and "FID ↓" in text
        first = fetch(f"{optuna}api/studies/0")["trials"][0]
        assert [point["step"] for point in first["intermediate_values"]] == [2, 4]
        assert (
            fetch(f"{optuna}api/studies/0/param_importances")["param_importances"][0][0]["name"]
            == "lambda_path"
        )
        page.goto(f"{optuna}dashboard/studies/0/trials?numbers=0")
        grid = page.locator("img[src*='/artifacts/']").first
        expect(grid).to_have_js_property("naturalWidth", 6 * 132 + 4, timeout=60_000)

        def images():
            return fetch(f"{board}data/plugin/images/tags")

        wait_for(lambda: len(images()) == 3, 60)
        assert "santa-0 lambda_path=0.1" in images()
        run = "santa-0%20lambda_path%3D0.1"
        tags = fetch(f"{board}data/plugin/scalars/tags")["santa-0 lambda_path=0.1"]
        assert {
            "generator/path",
            "critic/real",
            "scores/kid",
            "throughput/steps_per_second",
        } <= set(tags)
        samples = fetch(f"{board}data/plugin/images/images?run={run}&tag=samples")
        assert [sample["step"] for sample in samples] == [2, 4]
        assert all(sample["wall_time"] < trained_at for sample in samples)
        page.goto(board)
        expect(page.get_by_text("santa-0 lambda_path=0.1").first).to_be_visible(timeout=60_000)

        before = sweep.files()
        for options in ({"method": "DELETE"}, {"headers": {"Host": "elsewhere.invalid"}}):
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(f"{optuna}api/studies/0", **options)
        assert sweep.files() == before
        server.send_signal(signal.SIGTERM)
        assert server.wait(20) == 0
