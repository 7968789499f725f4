"""The demo as a new user runs it, judged against the true translations of its scenes."""

import itertools
import json
import re
import shlex
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from i2i.data.demo import scenes, textures
from tests.support import PROGRAMS, REPOSITORY, call, refusal, run

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(3600)]
SWEEP = (sys.executable, REPOSITORY / "pipelines/sweep.py")


@pytest.fixture(scope="module")
def finished(pretrained, tmp_path_factory):
    """The working folder, the sweep's folder, and what was printed."""
    folder = tmp_path_factory.mktemp("demo")
    done = run(*SWEEP, cwd=folder)
    assert done.stdout == ""
    (sweep,) = (folder / "runs/sweeps").iterdir()
    return folder, sweep, done.stderr


@pytest.mark.parametrize(
    ("method", "source", "target"),
    [("santa", "summer", "autumn")]
    + [("srit", *pair) for pair in itertools.permutations(scenes.PALETTES, 2)],
)
def test_models_halve_the_true_error(finished, tmp_path, capsys, method, source, target):
    folder, sweep, _ = finished
    inputs = folder / "runs/demo-textured/test" / source
    call(capsys, "translate", sweep / "best" / method, inputs, "--out", tmp_path, "--to", target)
    numbers = range(scenes.COUNTS["test"])
    truth = np.stack(
        [textures.paint(scenes.scene("test", source, n), target) for n in numbers]
    ).astype(int)

    def error(images):
        return np.abs(
            np.stack([Image.open(images / f"{n:03d}.png") for n in numbers]) - truth
        ).mean()

    assert error(tmp_path) <= error(inputs) / 2


@pytest.mark.parametrize("method", ["santa", "srit"])
def test_bfloat16_is_within_a_grey_level_on_average(finished, tmp_path, capsys, method):
    folder, sweep, _ = finished
    outputs = []
    for precision in ("bfloat16", "float32"):
        flags = ["--to", "autumn", "--precision", precision, "--out", tmp_path]
        call(
            capsys,
            "translate",
            sweep / "best" / method,
            folder / "runs/demo-textured/test/summer",
            *flags,
        )
        outputs.append(np.stack([Image.open(file) for file in sorted(tmp_path.iterdir())]))
    assert 0 < np.abs(outputs[0].astype(int) - outputs[1]).mean() < 1


def test_it_shows_progress_and_the_next_commands_work(finished):
    folder, _, printed = finished
    assert (
        printed.index("Plan:")
        < printed.index("left in this stage")
        < printed.index("Each trial has")
    )
    # tests/workflows runs the commands that go on, on a smaller sweep.
    for line in printed.split("Next:\n")[1].partition("\nTo ")[0].splitlines():
        program, *arguments = shlex.split(line.strip().removeprefix("uv run "))
        run(PROGRAMS / program, *arguments, cwd=folder)
    assert len(list((folder / "translated").glob("*/*.png"))) == scenes.COUNTS["test"]


def test_what_is_published(finished):
    folder, sweep, _ = finished
    rows = pq.read_table(sweep / "results.parquet").to_pylist()
    assert [(row["method"], row["stage"]) for row in rows] == [
        *[("santa", "train")] * 2,
        *[("srit", "train")] * 2,
        *[("srit", "boost")] * 2,
    ]
    assert (rows[0]["santa.lambda_path"], rows[2]["srit.lambda_npmi"]) == (0.1, 0.1)
    parent = next(row for row in rows if row["trial"] == rows[4]["parent"])
    assert (rows[4]["srit.epsilon"], rows[4]["srit.lambda_npmi"]) == (
        0.8,
        parent["srit.lambda_npmi"],
    )
    winners = {row["method"]: row for row in rows if row["winner"]}
    assert list(winners) == ["santa", "srit"]
    assert all(row["winner"] == (row["test.protocol"] is not None) for row in rows)
    for method, winner in winners.items():
        best = sweep / "best" / method
        expected = {"model.safetensors", "critic.safetensors", "model.json", "README.md"}
        assert expected | {"samples.png", "results.parquet"} <= {f.name for f in best.iterdir()}
        card = json.loads((best / "model.json").read_text())
        assert (card["trial"], card["step"]) == (winner["trial"], winner["best_step"])
    assert len(list(folder.glob("runs/datasets/demo-textured/*/features/*"))) == 2 * 3


def test_evaluate_repeats_the_published_scores(finished, capsys):
    folder, sweep, _ = finished
    places = ["--data", folder / "runs/demo-textured", "--storage", folder / "runs"]
    result = call(capsys, "evaluate", sweep / "best/santa", *places)
    published = json.loads((sweep / "best/santa/model.json").read_text())["test"]
    assert result["protocol"] == published["protocol"]
    for score in ("fid", "kid", "kid_error", "structure"):
        assert result[score] == pytest.approx(published["modes"]["translated"][score], rel=1e-2)


def test_a_second_run_does_nothing_and_other_settings_are_refused(finished):
    folder, sweep, _ = finished

    def weights():
        return {file: file.stat().st_mtime_ns for file in folder.glob("runs/**/*.safetensors")}

    before, again = weights(), run(*SWEEP, cwd=folder).stderr
    assert "Already ingested" in again and "starts" not in again and "Testing" not in again
    message = refusal("sweep", "--storage", folder / "runs", "--name", sweep.name, "--srit.seed", 1)
    assert "srit.seed: 0 then, 1 now" in message
    assert weights() == before


def test_status(finished, capsys):
    folder, sweep, printed = finished
    result = call(capsys, "status", sweep)
    of_root = call(capsys, "status", folder / "runs")
    assert of_root["sweeps"] == [result]
    assert {row["method"]: row["best"] for row in of_root["rows"]} == result["best"]
    assert result["published"] == ["santa", "srit"]
    for method, trial in result["best"].items():
        assert json.loads((sweep / "best" / method / "model.json").read_text())["trial"] == trial
    first = result["trials"][0]
    assert (first["id"], first["state"], first["step"]) == ("santa-0", "complete", 600)
    assert "is no sweep" in refusal("status", folder)
    assert " trains on " in printed


def test_the_quick_commands_import_neither_torch_nor_ray(finished, tmp_path):
    _, sweep, _ = finished
    for arguments in (["--help"], ["status", sweep], ["pull", sweep, "--out", tmp_path]):
        imports = run(sys.executable, "-X", "importtime", PROGRAMS / "i2i", *arguments).stderr
        names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
        assert "i2i.cli" in names and not names & {"torch", "ray", "optuna"}
    run(sys.executable, "-c", "import sys, i2i.report.dashboard; assert 'torch' not in sys.modules")


def test_pull(finished, tmp_path, capsys):
    folder, sweep, _ = finished
    call(capsys, "pull", sweep, "--out", tmp_path, "--method", "santa")
    winner = json.loads((tmp_path / "santa/model.json").read_text())["trial"]
    (loser,) = {"santa-0", "santa-1"} - {winner}
    assert "holds another model" in refusal("pull", sweep, "--out", tmp_path, "--trial", loser)
    call(capsys, "pull", sweep, "--out", tmp_path / "other", "--trial", loser)
    assert json.loads((tmp_path / "other/santa/model.json").read_text())["trial"] == loser
    assert "These have: santa-0" in refusal("pull", sweep, "--out", tmp_path, "--trial", "x")
    assert f"It holds {sweep}" in refusal("pull", folder / "runs", "--out", tmp_path)


def test_the_report_in_a_browser(finished, page):
    folder, sweep, _ = finished
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((sweep / "report.html").as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.querySelectorAll('.winners .sheet').length") == 2
    text = page.inner_text("body")
    for part in (
        "Finished.",
        "λ_path",
        "λ_NPMI",
        "against ε",
        "changed most",
        "GPU-hours",
        "torch 2.",
    ):
        assert part in text
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(
        "[...document.querySelectorAll('td')].every(c => c.getBoundingClientRect().right <= 375)"
    )
    assert "theta 0.5" in text and "autumn, seed 1" in text
    commands = page.locator("code").all_inner_texts()
    assert sum("--trial" in command for command in commands) >= 2
    for program, *arguments in map(shlex.split, commands):
        run(PROGRAMS / program, *(sweep if a == "SWEEP" else a for a in arguments), cwd=folder)
    assert str(folder) not in page.content()


@pytest.mark.parametrize("method", ["santa", "srit"])
def test_both_models_beat_their_untranslated_inputs(finished, method):
    _, sweep, printed = finished
    card = json.loads((sweep / "best" / method / "model.json").read_text())
    *translated, untranslated = card["test"]["modes"].values()
    for scores, name in itertools.product(translated, ("dino_kid", "colour")):
        assert scores[name] < untranslated[name]
    assert card["size"] == 128 and "no more realistic" not in printed


def test_the_demo_is_healthy_and_its_log_is_plain(finished):
    _, sweep, printed = finished
    assert not any(row["warnings"] for row in pq.read_table(sweep / "results.parquet").to_pylist())
    assert not re.search(r"pid=|\(raylet\)|WARNING|Warning|Traceback|\x1b", printed)
