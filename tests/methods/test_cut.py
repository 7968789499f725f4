"""CUT beside the other methods. test_reference.py holds its losses to the authors' program."""

import numpy as np
import pytest
import torch
from PIL import Image

import i2i
from i2i.settings.loading import load_settings
from tests.reference import CUT, authors_weights
from tests.support import MAIN_METHODS, call, draw_folders, refusal, take_steps, tiny_trainer


def test_it_runs_only_when_it_is_named():
    assert list(load_settings().methods()) == MAIN_METHODS
    (cut,) = load_settings(None, {"method": "cut"}).methods().values()
    assert (cut.networks, list(cut.space())) == ("paper", ["lambda_nce"])
    assert "no compact networks" in refusal("sweep", "--method=cut", "--cut.networks=compact")


def test_without_the_identity_term_the_other_has_the_whole_weight():
    row = take_steps(tiny_trainer("cut", identity=False, lambda_nce=10), 1)
    assert "generator/nce_identity" not in row
    assert row["generator/total"] == pytest.approx(row["generator/gan"] + 10 * row["generator/nce"])


@pytest.fixture
def model(tmp_path, capsys):
    torch.save(authors_weights(CUT["layout"], "G"), tmp_path / "latest_net_G.pth")
    flags = "--out", tmp_path / "model", "--size", 64
    assert call(capsys, "import", tmp_path / "latest_net_G.pth", *flags)["method"] == "cut"
    return tmp_path / "model"


def test_an_imported_model_has_one_output_for_each_image(model, tmp_path, capsys):
    photos = draw_folders(tmp_path, {"photos": 1}) / "photos"
    command = "translate", model, photos, "--out", tmp_path / "out"
    call(capsys, *command)
    output = np.asarray(Image.open(tmp_path / "out/0.png"))
    assert output.std() > 5 and np.array_equal(
        output, i2i.load(model)(Image.open(photos / "0.png"))
    )
    assert "has no path" in refusal(*command, "--theta=0.5")
    assert "has no styles" in refusal(*command, "--reference", photos / "0.png")
    for flag in ("--seed=1", "--strip=3"):
        assert "one output for each image" in refusal(*command, flag)


@pytest.mark.slow
def test_its_onnx_file_takes_only_the_image(model, tmp_path, capsys):
    import onnx

    assert call(capsys, "export", model, "--out", tmp_path / "cut.onnx")["difference"] < 1e-3
    assert [each.name for each in onnx.load(tmp_path / "cut.onnx").graph.input] == ["image"]
