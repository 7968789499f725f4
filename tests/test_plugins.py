"""Another package's method and score, installed and then used through the commands."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from tests.support import FEW_SAMPLES, PROGRAMS, REPOSITORY, refusal, run, write_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which the package is installed."""
    folder, source = tmp_path_factory.mktemp("site"), REPOSITORY / "tests/plugin"
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder)
    return folder


def i2i_with(site, *arguments, **options):
    return run(PROGRAMS / "i2i", *arguments, env=os.environ | {"PYTHONPATH": str(site)}, **options)


def test_its_method_is_swept_by_its_score(site, pretrained, in_this_process, tmp_path):
    tint = {"steps": 2, "evaluations": 1}
    evaluation = FEW_SAMPLES | {"objective": "change"}
    config = write_config(tmp_path, method="tint", tint=tint, evaluation=evaluation)
    done = i2i_with(site, "sweep", "--config", config, "--json", cwd=tmp_path)
    strong, faint = (result := json.loads(done.stdout))["trials"]
    assert (strong["tint.strength"], faint["tint.strength"]) == (1, 0.01)
    assert faint["winner"] and faint["custom"] < 0.01 < 0.1 < strong["custom"]
    assert "change ↓" in done.stderr and "tint-1 complete at step 2: change is" in done.stderr
    assert "change against strength" in Path(result["report"]).read_text()

    Image.new("RGB", (1100, 1000)).save(tmp_path / "data/testA/large.png")
    command = "translate", result["uri"], tmp_path / "data/testA", "--out", tmp_path / "out"
    done = i2i_with(site, *command, "--scale=native", "--json", succeeds=False)
    assert json.loads(done.stdout)["written"] == 2 and "cannot work in tiles" in done.stderr
    assert "install the package that has it" in refusal(
        "translate", result["models"]["tint"], *command[2:]
    )
    assert "install the package that has it" in refusal("status", result["uri"])


def test_a_score_that_is_not_installed_is_named():
    assert "registers a score `change`" in refusal("sweep", "--evaluation.objective=change")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("tint = missing:Settings", "Cannot load missing:Settings"),
        ("tint = tint.scores:change", "which is no MethodSettings"),
        ("santa = tint.settings:TintSettings", "needs a name of its own"),
        ("size = tint.settings:TintSettings", "which is a setting's name"),
    ],
)
def test_a_wrong_registration_is_named(site, tmp_path, entry, message):
    (file,) = shutil.copytree(site, tmp_path / "site").glob("*.dist-info/entry_points.txt")
    file.write_text(f"[i2i.methods]\n{entry}\n")
    printed = i2i_with(tmp_path / "site", "sweep", "--dry-run", succeeds=False).stderr
    assert message in printed and "Traceback" not in printed
