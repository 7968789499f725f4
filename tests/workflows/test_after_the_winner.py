"""Going on with a winner, comparing sweeps, logs, handing over and tidying."""

import os
import shutil
import sys
import threading

import pytest
import torch
from huggingface_hub import ModelCard as HubCard
from safetensors.torch import load_file

import i2i
from i2i.cli import main
from i2i.results.lease import lease
from i2i.storage.location import Location
from i2i.training.trainer import Trainer
from i2i.trial.loop import Trial
from tests.support import (
    FEW_SAMPLES,
    REPOSITORY,
    SIZE,
    TINY,
    call,
    contents,
    draw_folders,
    refusal,
    run,
    sweep_in_this_process,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_this_process")]
SMALL = {"size": SIZE, "recipe": "paper", "evaluation": FEW_SAMPLES | {"protocol": "dino"}}
SANTA = SMALL | {"method": "santa", "santa": TINY["santa"]}


@pytest.fixture(scope="module")
def first(pretrained, tmp_path_factory):
    """A folder with photos, and a finished sweep of both methods on them."""
    home = tmp_path_factory.mktemp("first")
    draw_folders(home / "photos", {"A": 10, "B": 10})
    with pytest.MonkeyPatch.context() as patch:
        sweep_in_this_process(patch)
        own = {"santa": TINY["santa"], "srit": TINY["srit"], "name": "one", "trials": 2}
        i2i.sweep(home / "photos", storage=home / "runs", **SMALL, **own)
    return home


@pytest.fixture
def sweep(first, tmp_path):
    """That sweep, in a root that has been copied."""
    shutil.copytree(first, tmp_path, dirs_exist_ok=True)
    return tmp_path / "runs/sweeps/one"


def said(capsys, *arguments):
    capsys.readouterr()
    main(list(map(str, arguments)))
    return "".join(capsys.readouterr())


def test_python_gets_the_table_and_the_best_models(first, capsys):
    result = i2i.open_sweep(first / "runs/sweeps/one")
    rows = result.trials.to_pylist()
    assert result.finished and result.status == "Finished." and len(rows) == 6
    assert [row["trial"] for row in rows if row["winner"]] == [
        best.card.trial for best in result.best.values()
    ]
    assert result.best["santa"].load()(torch.rand(3, 9, 9)).shape == (3, 9, 9)
    page = (REPOSITORY / "docs/python.md").read_text()
    plain = [name for name in result.trials.column_names if "." not in name]
    assert [name for name in plain if f"`{name}`" not in page] == []
    with pytest.raises(i2i.UserError, match="Did you mean trials"):
        i2i.sweep(first / "photos", trails=3)
    script = f"import sys, i2i; i2i.open_sweep({result.uri!r}); print('torch' in sys.modules)"
    assert run(sys.executable, "-c", script).stdout == "False\n"


@pytest.mark.parametrize("method", ["santa", "srit"])
def test_a_winner_goes_on_from_its_last_state(sweep, capsys, monkeypatch, method):
    winner = i2i.open_sweep(sweep).best[method].card
    (file,) = (sweep / "trials" / winner.trial / "state").iterdir()
    last, step, started, train = load_file(file), int(file.stem), [], Trainer.train

    def noted(trainer, batch):
        started.append((trainer.step, {k: v.clone() for k, v in trainer.state().items()}))
        train(trainer, batch)

    monkeypatch.setattr(Trainer, "train", noted)
    result = call(capsys, "extend", sweep, "--method", method, "--steps", 3)
    assert [at for at, _ in started][:3] == [step, step + 1, step + 2]
    assert all(torch.equal(started[0][1][name], tensor) for name, tensor in last.items())
    longer = i2i.open_sweep(result["uri"])
    card = longer.best[method].card
    assert longer.finished and card.step > step and card.held_out_digest == winner.held_out_digest
    assert winner.searched.items() <= card.settings.items()

    started.clear()
    assert call(capsys, "sweep", "--config", f"{longer.uri}/config.yaml")["uri"] == longer.uri
    assert not started


def test_the_winners_config_trains_the_same_model(sweep, tmp_path, capsys):
    winner = i2i.open_sweep(sweep).best["santa"].card
    result = call(capsys, "train", "--config", sweep / "best/santa/config.yaml")
    assert result["uri"].startswith(str(sweep.parent)) and result["uri"] != str(sweep)
    assert i2i.open_sweep(result["uri"]).best["santa"].card.checksums == winner.checksums

    call(capsys, "pull", sweep, "--out", tmp_path / "models")
    config = tmp_path / "models/srit/config.yaml"
    assert str(tmp_path.parent) not in config.read_text()
    plan = call(capsys, "sweep", "--config", config, "--data", tmp_path / "photos", "--dry-run")
    assert {(row["method"], row["trials"]) for row in plan["plan"]} == {("srit", 1)}


def test_a_refit_trains_on_the_validation_images_too(sweep, capsys, monkeypatch):
    counts, prepare = [], Trainer.prepare

    def noted(trainer, batch):
        counts.append(trainer.pool(trainer.method.translator.view).counts)
        prepare(trainer, batch)

    monkeypatch.setattr(Trainer, "prepare", noted)
    winner = i2i.open_sweep(sweep).best["santa"].card
    card = i2i.open_sweep(call(capsys, "refit", sweep, "--method=santa")["uri"]).best["santa"].card
    assert counts == [[8, 8]] and card.step == 4 and card.settings == winner.settings
    assert card.test.protocol == winner.test.protocol
    assert "Name one with --method" in refusal("refit", sweep)


def test_held_out_images_stay_held_out_and_their_scores_compare(sweep, tmp_path, capsys):
    photos, root = tmp_path / "photos", tmp_path / "runs"
    for name, count in (("two", 6), ("three", 12)):
        for file in draw_folders(tmp_path / name, {"A/new": count, "B/new": count}).rglob("*.png"):
            shutil.copy(file, photos / file.parent.parent.name / f"new-{file.name}")
        grown = i2i.train(photos, storage=root, name=name, **SANTA).best["santa"]
    alone = i2i.train(photos, storage=tmp_path / "other", name="alone", **SANTA)
    rows = call(capsys, "status", root, alone.uri)["rows"]
    assert [(row["sweep"], row["direction"], row["group"]) for row in rows] == [
        *(("one", "A → B", 1), ("one", "A ↔ B", 2), ("three", "A → B", 1), ("two", "A → B", 1)),
        ("alone", "A → B", 3),
    ]
    text = said(capsys, "status", root, alone.uri)
    assert "2 differs from 1 in: direction" in text and "in: its held-out images" in text
    again = call(capsys, "evaluate", grown.uri, "--data", photos, "--storage", tmp_path / "other")
    assert again["fid"] == pytest.approx(grown.card.test.main.fid)


def test_both_directions(sweep, tmp_path, capsys):
    before = contents(sweep / "best")
    steps = said(capsys, "sweep", "--config", sweep / "config.yaml", "--storage", tmp_path / "runs")
    commands = [
        line.replace("uv run ", "").split()
        for line in steps.partition("Next:")[2].splitlines()
        if "  " in line
    ]
    offered = {words[1]: words[1:] for words in commands}
    assert list(offered) == ["pull", "translate", "extend", "refit", "sweep"]
    result = call(capsys, *offered["sweep"])
    assert (result["uri"], result["reverse"]["uri"]) == (str(sweep), f"{sweep}-reverse")
    assert contents(sweep / "best") == before
    assert i2i.open_sweep(sweep).reverse.best["santa"].card.domains == ["B", "A"]
    pulled = call(capsys, "pull", sweep, "--out", tmp_path / "models")["models"]
    assert list(pulled) == ["santa", "srit", "santa-reverse"]
    command = "train", "--data", tmp_path / "photos", "--method=srit", "--both-directions"
    assert "learns every direction" in refusal(*command)


def test_a_stopped_launch_says_why_and_its_logs_hold_no_secret(sweep, capsys, monkeypatch):
    monkeypatch.setenv("SOME_API_TOKEN", secret := "correct-horse-battery")
    during = []

    def breaks(trial):
        during.append(said(capsys, "status", sweep))
        raise RuntimeError(f"refused {secret} at https://me:hunter2@host/x?X-Amz-Signature=beef")

    monkeypatch.setattr(Trial, "_prepare", breaks)
    flags = "--config", sweep / "config.yaml", "--storage", sweep.parents[1], "--trials", 3
    with pytest.raises(RuntimeError):
        call(capsys, "sweep", *flags, "--verbose")
    assert "Traceback" in capsys.readouterr().err
    assert "starting" in next(line for line in during[0].splitlines() if "santa-2" in line)
    assert "It failed: RuntimeError: refused [hidden]" in said(capsys, "status", sweep)
    driver, trial = said(capsys, "logs", sweep), said(capsys, "logs", sweep, "--trial", "santa-2")
    assert driver.count("==>") == 2 and "Plan:" in driver and "santa-2 starts" in driver
    assert all("Traceback" in text and "in breaks" in text for text in (driver, trial))
    assert "santa-0 at step 4: fid" in said(capsys, "logs", sweep, "--trial", "santa-0")
    stored = b"".join(contents(sweep).values())
    assert not any(word.encode() in stored for word in (secret, "me:hunter2@", "Signature=beef"))
    assert "There is no trial" in refusal("logs", sweep, "--trial", "../..")


def test_a_sweep_runs_on_another_thread(first, tmp_path):
    results = []

    def train():
        results.append(i2i.train(first / "photos", storage=tmp_path, **SANTA))

    (thread := threading.Thread(target=train)).start()
    thread.join()
    assert results[0].finished and not results[0].errors


def test_a_pulled_folder_is_a_model_on_the_hub(sweep, tmp_path, capsys, hub):
    folder = hub.folder / "someone/seasons"
    call(capsys, "pull", sweep, "--out", tmp_path / "models", "--trial", "santa-1")
    shutil.copytree(tmp_path / "models/santa", folder)
    card = HubCard.load(folder / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("i2i", "image-to-image")
    assert "show images of the data" in card.text and (folder / "samples.png").exists()

    script = "import i2i, sys; print(i2i.load(sys.argv[1]).card.trial)"
    own = os.environ | hub.environment
    assert run(sys.executable, "-c", script, "hf://someone/seasons", env=own).stdout == "santa-1\n"
    offline = own | {"HF_HUB_OFFLINE": "1"}
    assert run(sys.executable, "-c", script, "hf://someone/seasons", env=offline).stdout
    missing = run(sys.executable, "-c", script, "hf://someone/else", env=own, succeeds=False)
    assert "hf://someone/else could not be fetched" in missing.stderr


def test_clean_deletes_only_what_it_is_told_to(sweep, tmp_path, capsys, monkeypatch):
    root = tmp_path / "runs"
    monkeypatch.setenv("I2I_CACHE", str(tmp_path / "cache"))
    unused, lent = (
        call(capsys, "ingest", draw_folders(tmp_path / name, {"A": n, "B": n}), "--storage", root)
        for name, n in (("unused", 3), ("lent", 7))
    )
    i2i.train(lent["uri"], storage=tmp_path / "other", **SANTA)
    before = contents(root)
    found = call(capsys, "clean", root)["found"]
    assert {row["kind"] for row in found} == {"caches", "states", "data"}
    assert contents(root) == before and list((tmp_path / "cache").glob("*.pixels"))

    with lease(Location.of(sweep)):
        assert not call(capsys, "clean", root, "--delete", "states")["deleted_bytes"]
    call(capsys, "clean", root, "--delete", "data")
    gone = before.keys() - contents(root).keys()
    assert gone and all(unused["fingerprint"] in str(file) for file in gone)
    call(capsys, "clean", root, "--delete", "caches", "states")
    gone = before.keys() - contents(root).keys() - gone
    assert {file.parent.name for file in gone} == {"state", "features"}
    assert (
        not list((tmp_path / "cache").glob("*.pixels")) and not call(capsys, "clean", root)["found"]
    )

    assert i2i.open_sweep(sweep).finished and call(capsys, "pull", sweep, "--out", tmp_path / "m")
    assert "--start-from" in refusal("extend", sweep, "--method", "santa")
    assert "Give its storage root" in refusal("clean", sweep)
    (sweep / "identity.json").write_text("{")
    assert "Nothing is deleted" in refusal("clean", root, "--delete", "data")
