"""A stored sweep that is damaged, moved or continued: what is rebuilt, and what is said."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
import yaml

from i2i.cli import main
from i2i.data.dataset.splits import Splits
from i2i.data.images.transforms import View
from i2i.results.best import best_so_far
from i2i.results.overview import SweepOverview
from i2i.results.paths import SweepFolder
from i2i.storage.location import Location
from i2i.storage.parquet import read_rows
from i2i.trial.loop import Trial
from i2i.tuning.journal import ObjectJournal
from tests.support import (
    CARVING,
    FEW_SAMPLES,
    SIZE,
    TINY,
    as_flags,
    call,
    contents,
    draw_folders,
    refusal,
    shard_in_process,
    sweep_in_this_process,
    wait_for,
)

pytestmark = pytest.mark.slow
SANTA = TINY["santa"] | {"evaluations": 1, "source": "winter", "target": "summer"}
SMALL = {"santa": SANTA, "evaluation": FEW_SAMPLES, "size": SIZE}


def command(home, data="photos", trials=2):
    places = ["--data", str(home / data), "--storage", str(home / "runs")]
    return ["sweep", *places, "--method=santa", f"--trials={trials}", *as_flags(SMALL)]


@pytest.fixture(scope="module")
def original(pretrained, tmp_path_factory):
    home = tmp_path_factory.mktemp("original")
    draw_folders(home / "photos", {"summer": 8, "winter": 8})
    with pytest.MonkeyPatch.context() as patch:
        sweep_in_this_process(patch)
        main(command(home))
    return home


@pytest.fixture
def home(original, in_this_process, tmp_path):
    """A copy of a finished sweep of two trials, with its photos."""
    return shutil.copytree(original, tmp_path / "home")


@pytest.fixture
def sweep(home):
    (folder,) = (home / "runs/sweeps").iterdir()
    return folder


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Trial, "run", lambda _: pytest.fail("It trained again."))


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def winner_of(sweep):
    return json.loads((sweep / "best/santa/model.json").read_text())["trial"]


def said(capsys, *arguments):
    capsys.readouterr()
    main(list(map(str, arguments)))
    return capsys.readouterr().err


def test_a_rerun_repairs_what_it_has_copies_of(home, sweep, no_training, capsys):
    call(capsys, *command(home))
    winner, (data,) = winner_of(sweep), home.glob("runs/datasets/photos/*/manifest.json")
    whole = [
        *sweep.glob("models/*/model.safetensors"),
        sweep / "best/santa/model.safetensors",
        sweep / "models/santa.json",
        sweep / "identity.json",
        data.parent / "index/train/summer.arrow",
        data.parent / "train/winter/part-00000.parquet",
        *data.parent.glob("features/*"),
    ]
    before = [file.read_bytes() for file in whole]
    for file in [*whole, sweep / "journal/00000003.json", sweep / f"trials/{winner}/trial.json"]:
        cut(file)
    (data.parent / "train/summer/part-00000.parquet").unlink()
    (sweep / "journal/._00000000.json").write_text("macOS")
    (sweep / "trials/.DS_Store").write_text("macOS")
    result = call(capsys, *command(home))
    assert [file.read_bytes() for file in whole] == before
    assert [row["trial"] for row in result["trials"] if row["winner"]] == [winner]
    assert (data.parent / "train/summer/part-00000.parquet").exists()


def test_a_rebuilt_journal_has_the_trials_own_values(home, sweep, capsys):
    before = call(capsys, *command(home))["trials"]
    (sweep / "journal/._00000000.json").write_text("macOS")
    assert list(ObjectJournal(Location.of(sweep / "journal")).read_logs(0))
    (sweep / "journal/00000002.json").unlink()
    after = call(capsys, *command(home, trials=3))["trials"]
    values = [row["santa.lambda_path"] for row in after]
    assert values[:2] == [row["santa.lambda_path"] for row in before] and len(set(values)) == 3


def test_a_lost_record_is_named_and_its_remedy_works(home, sweep, capsys):
    winner = winner_of(sweep)
    weights = (sweep / "best/santa/model.safetensors").read_bytes()
    for file in (sweep / "trials" / winner).glob("trial*.json"):
        file.unlink()
    for arguments in (command(home), ["status", sweep]):
        assert f"{winner}/trial.json is missing" in refusal(*arguments)
    shutil.rmtree(sweep / "trials" / winner)
    shutil.rmtree(sweep / "journal")
    call(capsys, *command(home))
    assert (sweep / "best/santa/model.safetensors").read_bytes() == weights


def test_the_only_copy_of_the_data_is_not_to_be_deleted(home):
    (shard,) = home.glob("runs/datasets/photos/*/train/summer/*.parquet")
    shard.unlink()
    message = refusal(*command(home, data=shard.parents[2]))
    assert shard.name in message and "may be the only copy" in message and "Delete" not in message


def test_renamed_data_is_the_same_and_changed_data_is_told(home, sweep, capsys):
    (home / "photos").rename(home / "pictures")
    assert call(capsys, *command(home, "pictures"))["uri"] == str(sweep)
    assert len(list(home.glob("runs/**/manifest.json"))) == 1
    shutil.copy(home / "pictures/summer/0.png", home / "pictures/summer/new.png")
    change = "1 image(s) added (summer/new.png)"
    assert change in refusal(*command(home, "pictures"), "--name", sweep.name)
    text = said(capsys, *command(home, "pictures", trials=1))
    assert change in text and f"The earlier one is {sweep}" in text
    assert "trains on 4 images of winter, and holds out 2 for validation and 2 for the test" in text
    advice = text.partition("To continue that, use ")[2].splitlines()[0].split()
    assert call(capsys, "sweep", *advice, "--storage", home / "runs")["uri"] == str(sweep)


def test_a_crashed_trial_is_the_best_nowhere(home, sweep, no_training, capsys):
    folder, first = SweepFolder(Location.of(sweep)), winner_of(sweep)
    record = folder.trial(first).record()
    record.state, record.error = "crashed", f'File "{home}/code/x.py" is odd'
    folder.trial(first).write_record(record)
    other = best_so_far(folder.records())["santa"].id
    call(capsys, *command(home))
    assert first != other == winner_of(sweep) == call(capsys, "status", sweep)["best"]["santa"]
    call(capsys, "pull", sweep, "--out", home / "out")
    assert f"SANTA: {other}" in (home / "out/santa/report.html").read_text()
    assert not any(str(home.parent).encode() in data for data in contents(home / "out").values())


def test_pull_keeps_the_users_files_and_the_test_scores(home, sweep, capsys):
    out, winner = home / "m", winner_of(sweep)
    (out / "santa").mkdir(parents=True)
    for name in ("README.md", "model.safetensors", "notes.txt"):
        (out / "santa" / name).write_text("mine")
    assert "README.md" in refusal("pull", sweep, "--out", out)
    assert set(contents(out).values()) == {b"mine"}
    call(capsys, "pull", sweep, "--out", out, "--overwrite")
    pulled = contents(out)
    assert "tested" not in said(capsys, "pull", sweep, "--out", out, "--trial", winner)
    assert contents(out) == pulled
    (sweep / "report.html").write_text("newer")
    call(capsys, "pull", sweep, "--out", out)
    assert (out / "santa/report.html").read_text() == "newer"

    (loser,) = {"santa-0", "santa-1"} - {winner}
    text = said(capsys, "pull", sweep, "--out", out, "--trial", loser, "--overwrite")
    assert "best so far" not in text
    card = (out / "santa/README.md").read_text()
    assert f"trial {loser}" in card and "on the test images" not in card
    assert not (out / "santa/config.yaml").exists() and (out / "santa/notes.txt").exists()


def test_the_report_is_rewritten_while_a_sweep_runs(home, sweep, monkeypatch):
    run, report = Trial.run, sweep / "report.html"

    def waits_to_be_reported(trial):
        if trial.job.id == "santa-3":
            wait_for(lambda: "santa-2" in report.read_text(), seconds=60)
            seen.append(report.read_text())
        run(trial)

    seen = []
    monkeypatch.setattr("i2i.report.html.FIRST_REST_SECONDS", 0)
    monkeypatch.setattr("i2i.report.html.REST_FACTOR", 0)
    monkeypatch.setattr(Trial, "run", waits_to_be_reported)
    main(command(home, trials=4))
    assert "Running" in seen[0] and "Running" not in report.read_text()


def test_a_stopped_sweeps_report_says_so_and_pulls_what_it_names(home, sweep, monkeypatch):
    run, folder = Trial.run, SweepFolder(Location.of(sweep))

    def wins_and_is_interrupted(trial):
        run(trial)
        record = trial.job.folder.record()
        record.best_scores.dino_kid = -1e9
        trial.job.folder.write_record(record)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trial, "run", wins_and_is_interrupted)
    with pytest.raises(SystemExit):
        main(command(home, trials=4))
    report = (sweep / "report.html").read_text()
    assert "Stopped in stage 1" in report and "--method santa" not in report
    assert "SANTA: santa-2, the best so far" in report and "--trial santa-2" in report

    assert "It was interrupted." in report

    lease = max((sweep / "lease").iterdir())
    lease.write_text(f"any {time.time()}")
    assert SweepOverview.read(folder).headline().startswith("Running")
    lease.write_text(f"any {time.time() - 60}")
    monkeypatch.setattr("i2i.results.lease.RENEW_SECONDS", 0.01)
    assert "Its driver was killed" in SweepOverview.read(folder).headline()


def test_a_run_from_a_model_has_its_settings_and_direction(home, sweep, capsys):
    start = ["--data", home / "photos", "--start-from", sweep / "trials/santa-1/models/4"]
    tuned = json.loads((start[-1] / "model.json").read_text())["settings"]
    capsys.readouterr()
    main(["sweep", *map(str, start), "--santa.steps=2", "--dry-run", "--json"])
    printed = capsys.readouterr()
    own = json.loads(printed.out)["settings"]["santa"]
    assert own == tuned | {"steps": 2, "search": own["search"]} and tuned["lambda_path"] != 0.1
    assert list(own["search"]) == ["lambda_path"]
    assert f"this run's defaults, among them lambda_path={tuned['lambda_path']}" in printed.err


def test_a_diverged_trial_tells_how_far_it_came(home, capsys):
    flags = ["--santa.lambda-kl=1e300", "--santa.steps=40", "--name=bad"]
    refusal(*[each for each in command(home, trials=1) if "santa.steps" not in each], *flags)
    assert "20 of 40" in said(capsys, "status", home / "runs/sweeps/bad")
    (row,) = read_rows(Location.of(home / "runs/sweeps/bad/trials/santa-0/losses.parquet"))
    assert (row["step"], row["generator/skipped"]) == (20, 20)


def test_a_model_scored_with_local_weights_is_evaluated_elsewhere(home, sweep, capsys):
    card = json.loads((file := sweep / "best/santa/model.json").read_text())
    card["evaluation"]["weights"] = {"stargan": "/gone/inception.pth"}
    file.write_text(json.dumps(card))
    places = "--data", home / "photos", "--storage", home / "runs"
    assert "--evaluation.weights.stargan" in said(capsys, "evaluate", file.parent, *places)
    draw_folders(home / "more", {"summer": 12, "winter": 8})
    full = call(capsys, "evaluate", file.parent, "--full", "--data", home / "more", *places[2:])
    assert full["protocol"]["real_images"] == {"summer": 8}  # The sweep compared with 4 at most.
    local = CARVING.model_copy(update={"weights": {"dino": "/home/me/d.pth"}, "segmenter": "a/b"})
    shortened = local.without_local_paths()
    assert (shortened.weights, shortened.segmenter) == ({"dino": "d.pth"}, "a/b")


def test_unknown_tracker_arguments_are_not_stored(home, sweep, no_training, capsys):
    trackers = "--trackers.wandb={project: pets, settings: {api_key: hunter2}}"
    call(capsys, *command(home), trackers)
    assert yaml.safe_load((sweep / "config.yaml").read_text())["trackers"]["wandb"] == {
        "project": "pets"
    }
    assert not any(b"hunter2" in data for data in contents(sweep).values())


def test_the_cache_is_checked_rebuilt_and_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("I2I_CACHE", str(cache := tmp_path / "cache"))
    dataset = shard_in_process(draw_folders(tmp_path / "data", {"a": 8, "b": 8}))

    def pixels():
        return Splits(dataset, ["a"], CARVING).training_images(View(8, "bilinear"))[0][:].tobytes()

    right, (file,) = pixels(), cache.glob("*.pixels")
    whole = file.read_bytes()
    for name, days in {"old": 15, "recent": 13}.items():
        (cache / f"{name}.pixels").touch()
        os.utime(cache / f"{name}.pixels", (0, time.time() - days * 24 * 3600))
    for damaged in (bytes(len(whole)), whole[:-9], whole[:300] + b"xx" + whole[302:]):
        file.write_bytes(damaged)
        assert pixels() == right and file.read_bytes() == whole
    assert {each.name for each in cache.glob("*.pixels")} == {file.name, "recent.pixels"}


def test_abandoned_unpacking_is_removed_and_a_bad_cache_is_named(tmp_path, monkeypatch, capsys):
    archive = shutil.make_archive(
        tmp_path / "a", "zip", draw_folders(tmp_path / "d", {"a": 1, "b": 1})
    )
    ingest = "ingest", archive, "--storage", tmp_path / "runs"
    monkeypatch.setenv("I2I_CACHE", str(Path(archive) / "cache"))
    assert "Set I2I_CACHE" in refusal(*ingest)
    monkeypatch.setenv("I2I_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache/unpacked-killed/files").mkdir(parents=True)
    call(capsys, *ingest)
    assert not list((tmp_path / "cache").iterdir())
