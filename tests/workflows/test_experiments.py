"""Every file in pipelines/experiments/, at a tiny size, on drawn data laid out as the real sets."""

import csv
import json
import shutil
import statistics
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

from i2i.config import ExperimentSettings
from i2i.data.demo import scenes
from i2i.data.ingest import public
from i2i.metrics.networks.segmentation import CITYSCAPES
from i2i.metrics.scores import Measurement, ScoreProtocol, Scores
from i2i.report.experiment_table import ExperimentTable
from tests.segmenters import export_segmenter
from tests.support import (
    FEW_SAMPLES,
    REPOSITORY,
    SIZE,
    TINY,
    as_flags,
    call,
    draw_folders,
    refusal,
    run,
)

FILES = {file.stem: file for file in sorted((REPOSITORY / "pipelines/experiments").glob("*.yaml"))}
FIGURES = {
    "santa": {"theta-strips.png"},
    "srit": {"reference-grid.png", "traversals.png", "boundaries.png", "discrimination.png"},
}


def draw_cityscapes(root):
    colours = np.array([list(bytes.fromhex(colour)) for colour in CITYSCAPES.values()], "u1")
    for split, count in {"train": 4, "val": 3, "test": 1}.items():
        for n in range(count):
            scene = scenes.scene(split, "city", n)
            files = {"gtFine_color": colours[scene], "gtFine_labelIds": scene}
            for ending, pixels in (files | {"leftImg8bit": scenes.paint(scene, "summer")}).items():
                file = root / ending.split("_")[0] / split / f"ulm/ulm_{n:06d}_000019_{ending}.png"
                file.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.asarray(pixels)).save(file)
    return root


def draw_utkface(root):
    root.mkdir()
    for n, age in enumerate([3, 25, *[22, 40, 60] * 5]):
        scenes.paint(scenes.scene("any", "face", n), "night").save(
            root / f"{age}_0_1_{n}.jpg.chip.jpg"
        )
    return root


@pytest.fixture
def tiny(pretrained, seeded_weights, web, tmp_path, monkeypatch):
    """The flags that shrink an experiment. A set that has an address is served from loopback."""

    def flags(name):
        given = yaml.safe_load(FILES[name].read_text())
        method, data = given["method"], given["data"].removeprefix(public.PREFIX)
        own = {method: TINY[method] | {"steps": 2, "evaluations": 1}, "size": SIZE}
        own |= {"evaluation": FEW_SAMPLES | {"test_images": 3, "weights": seeded_weights}}
        if method == "santa":
            own["santa"]["epochs"] = "null"
        if data == "cityscapes":
            own["data"] = str(draw_cityscapes(tmp_path / data))
            own["evaluation"]["segmenter"] = export_segmenter(tmp_path / "segmenter.pt2")
        elif data == "utkface":
            own["data"] = str(draw_utkface(tmp_path / data))
        else:
            served = public.DOWNLOADS[data]._replace(url=f"{web[1]}/set.zip")
            lettered = "A" in served.training_counts
            splits = {"train": 4, "test": 2} if lettered else {"train/": 4, "val/": 2}
            folders = {s + d: n for s, n in splits.items() for d in served.training_counts}
            unpacked = draw_folders(tmp_path / "unpacked" / data, folders).parent
            shutil.make_archive(web[0] / "set", "zip", unpacked)
            monkeypatch.setitem(public.DOWNLOADS, data, served)
        return ["--config", FILES[name], "--storage", tmp_path / "runs", *as_flags(own)]

    return flags


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_an_experiment_measures_every_figure_of_its_paper(
    name, tiny, in_this_process, capsys, tmp_path
):
    result, given = call(capsys, "sweep", *tiny(name)), yaml.safe_load(FILES[name].read_text())
    (sweep,) = (tmp_path / "runs/sweeps").iterdir()
    rows = list(csv.DictReader((sweep / "table.csv").open()))
    published = given["experiment"]["published"]
    assert {(r["variant"], r["score"]): float(r["paper"]) for r in rows if r["paper"]} == {
        (variant, score): value
        for variant, own in published.items()
        for score, value in own.items()
    }
    # Two steps leave SANTA's pictures grey, and then accuracy may not vary with anything.
    assert all(r["mean"] for r in rows if r["score"] != "path_correlation")
    assert {row["comparable"] for row in rows} == {"False"}
    assert all("not comparable" in (sweep / f"table.{e}").read_text() for e in ("md", "tex"))

    method, variants = given["method"], given["experiment"]["variants"]
    cards = [json.loads(file.read_text()) for file in sweep.glob("models/*/model.json")]
    assert len({card["checksums"]["model.safetensors"] for card in cards}) == len(variants)
    for card in cards:
        assert variants[card["searched"]["variant"]].items() <= card["settings"].items()
        assert card["step"] == 2 + card["settings"].get("boost_steps", 0)
    best = sweep / "best" / method
    assert variants[json.loads((best / "model.json").read_text())["searched"]["variant"]] == {}
    assert FIGURES[method] <= {file.name for file in best.iterdir()}
    assert len(result["trials"]) == len(variants)


@pytest.mark.slow
def test_another_method_can_be_a_row(tiny, in_this_process, capsys):
    flags = ["--experiment.variants.CUT.method=cut", *as_flags({"cut": TINY["cut"]})]
    result = call(capsys, "sweep", *tiny("horse2zebra"), *flags)
    assert [trial["trial"] for trial in result["trials"]] == ["cut-0", "santa-0"]
    assert {c["variant"]: c["seeds"] for c in result["table"] if c["mean"]} == {
        "SANTA": 1,
        "CUT": 1,
    }
    assert list(result["models"]) == ["santa", "cut"]


@pytest.mark.e2e
def test_an_experiment_on_ray_takes_more_seeds_later(tiny, tmp_path):
    command = [sys.executable, REPOSITORY / "pipelines/sweep.py", *tiny("label2city"), "--json"]
    first = json.loads(run(*command).stdout)
    second = run(*command, "--experiment.seeds=2")
    assert "santa-0 starts" not in second.stderr and "Testing santa-0" not in second.stderr
    result = json.loads(second.stdout)
    assert [trial["santa.seed"] for trial in result["trials"]] == [0, 1]
    fids = [trial["test.translated.fid"] for trial in result["trials"]]
    before, after = (next(c for c in r["table"] if c["score"] == "fid") for r in (first, result))
    assert (before["mean"], before["deviation"]) == (fids[0], None)
    assert (after["mean"], after["deviation"]) == (statistics.fmean(fids), statistics.stdev(fids))


def test_the_tables():
    counts = {"real_images": {}, "source_images": {}, "real_split": "", "source_split": ""}
    protocol = ScoreProtocol(name="any", networks={}, resize="", **counts)

    def test(fid):
        modes = {"latent": fid, "reference": fid + 10, "untranslated": 99}
        scores = {mode: Scores(fid=value, kid=0, kid_error=0) for mode, value in modes.items()}
        return Measurement(protocol=protocol, modes=scores)

    settings = ExperimentSettings(
        published={"a_1": {"latent.fid": 3}}, scores=["fid"], note="5% & <b>"
    )
    files = ExperimentTable(settings, {"a_1": [test(1), test(3)], "b": []}, "How.").files()
    assert files["table.md"].decode().splitlines() == [
        "| variant | seeds | latent FID | paper | FID |",
        "| --- | --- | --- | --- | --- |",
        r"| a\_1 | 2 | 2.0 ± 1.4 | 3 | 7.0 ± 1.4 |",
        "| b | 0 | - | - | - |",
        "",
        r"How. Lower is better for FID. 5% \& \<b\>",
    ]
    assert r"a\_1 & 2 & 2.0 $\pm$ 1.4 & 3 & 7.0 $\pm$ 1.4 \\" in files["table.tex"].decode()
    assert rb"\caption{How. Lower is better for FID. 5\% \& " in files["table.tex"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--experiment.variants={a: {rat: 1}}"], "The nearest is rate"),
        (["--experiment.variants={a: {rate: -1}}"], "experiment.variants.a.rate"),
        (["--experiment.variants={=1+1: {}}"], "should match pattern"),
        (["--experiment.scores=[fdi]"], "there is no score fdi"),
        (["--experiment.published={b: {fid: 1}}"], "has b, which is not among"),
        (["--santa.steps=5"], "give `steps` or `epochs`"),
        (["--experiment.variants={a: {method: cat}}"], "a.method must be santa or srit or cut"),
        (["--method=all"], "an experiment has one method"),
    ],
)
def test_a_mistake_in_an_experiment_is_named(flags, message):
    assert message in refusal("sweep", "--config", FILES["horse2zebra"], "--dry-run", *flags)


def test_a_search_may_not_choose_on_the_test_images():
    assert "would choose on the test" in refusal("sweep", "--evaluation.as-published=true")
