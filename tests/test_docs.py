"""The docs are true. In them `sh` and `python` blocks are run here; `console` blocks cannot be."""

import re
import shlex
import shutil
import sys
from functools import partial

import pytest
import yaml
from PIL import Image

import i2i
from i2i.settings.loading import load_settings
from i2i.settings.model import dotted
from tests.support import FEW_SAMPLES, REPOSITORY, SIZE, TINY, call, draw_folders, run

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
SHRUNK = {
    "sweep": TINY | {"size": SIZE, "trials": 1, "evaluation": FEW_SAMPLES},
    "bench": TINY | {"size": SIZE, "evaluation": FEW_SAMPLES},
}
SHRUNK |= {"train": SHRUNK["sweep"], "check": TINY | {"size": SIZE}}
FILE_SETTINGS = ("evaluation.weights.", "evaluation.segmenter")  # Their paths are made absolute.


def blocks(language):
    pattern = rf"```{language}\n(.*?)```"
    return [text for page in PAGES for text in re.findall(pattern, page.read_text(), re.S)]


def test_the_settings_page_is_current():
    made = run(sys.executable, REPOSITORY / "docs/make_settings.py").stdout
    assert made == (REPOSITORY / "docs/settings.md").read_text()


def test_the_yaml_examples_load(tmp_path):
    assert blocks("yaml")
    for example in blocks("yaml"):
        (tmp_path / "example.yaml").write_text(example)
        loaded = dict(dotted(load_settings(str(tmp_path / "example.yaml")).document()))
        for name, value in dotted(yaml.safe_load(example)):
            if isinstance(value, str) and name.startswith(FILE_SETTINGS):
                assert loaded[name].endswith(value), name
            elif value is None and ".search." in name:
                assert not [other for other in loaded if other.startswith(name)]
            elif isinstance(loaded[name], float):
                assert loaded[name] == float(value), name  # PyYAML reads 1e-4 as text.
            else:
                assert loaded[name] == value, name


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert not anchor or anchor in slugs, (page, file, anchor)


@pytest.mark.slow
def test_the_local_commands_run(pretrained, in_this_process, tmp_path, monkeypatch, capsys):
    """In order, in one folder, with the networks and schedules shrunk."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("i2i.workflows.bench.INGEST_IMAGES", 16)
    monkeypatch.setattr("i2i.workflows.planning.cost.SECONDS", 0)
    draw_folders(tmp_path / "photos", {"trainA": 8, "trainB": 8, "testA": 2, "testB": 2})
    shutil.copy("photos/testA/0.png", "photo.jpg")
    shutil.copy("photos/testB/0.png", "look.jpg")
    (tmp_path / "sweep.yaml").write_text("data: photos")
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [shlex.split(line.removeprefix("uv run "), comments=True) for line in lines]
    local = [words[1:] for words in commands if words[0] == "i2i" and "s3://" not in str(words)]
    assert len(local) > 20
    for command, *rest in local:
        if command in SHRUNK:
            given = (
                yaml.safe_load((tmp_path / "sweep.yaml").read_text()) if "--config" in rest else {}
            )
            (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(given | SHRUNK[command]))
            rest = shlex.split(re.sub(r"(\.steps) \d+", r"\1 2", shlex.join(rest)))
            rest += [] if "--config" in rest else ["--config=sweep.yaml"]
            rest += ["--seconds=0"] if command == "bench" else []
        result = call(capsys, command, *(word for word in rest if word != "--json"))
        assert result and not result.get("errors")
        if "--out" in rest:
            out = tmp_path / rest[rest.index("--out") + 1]
            assert out.is_file() or any(out.rglob("*.*")), rest
        if command == "translate":
            assert result["written"] and not result["rejected"]
        if command in ("sweep", "train") and "--dry-run" not in rest:
            assert result["models"] and {t["state"] for t in result["trials"]} == {"complete"}
        (tmp_path / "sweep.yaml").write_text("data: photos")
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(SHRUNK["sweep"]))
    monkeypatch.setattr("i2i.api.sweeps.sweep", partial(i2i.sweep, config="sweep.yaml"))
    for block in blocks("python"):
        exec(block, {})
    assert Image.open("halfway.png").size == Image.open("photo.jpg").size
    assert (tmp_path / "srit.mapping.onnx").exists()
