"""No command replaces a file of the user's, and a translation knows which outputs are its own."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from i2i.inference.stamps import origin_of
from i2i.results.lease import folder_lease
from i2i.storage.location import Location
from tests.support import call, contents, draw_folders, refusal, run


@pytest.fixture
def translate(models, capsys):
    def translate(source, out, *flags):
        return call(capsys, "translate", models / "santa", source, "--out", out, *flags)

    return translate


def test_real_images_are_replaced_only_when_told(models, translate, tmp_path):
    draw_folders(tmp_path, {"summer": 3, "autumn": 2})
    before = contents(tmp_path)
    for source in ("summer", "summer/1.png"):
        command = "translate", models / "santa", tmp_path / source, "--out", tmp_path / "autumn"
        message = refusal(*command)
        assert "autumn/1.png" in message and "--overwrite" in message
        assert contents(tmp_path) == before
    assert translate(tmp_path / "summer", tmp_path / "autumn", "--overwrite")["written"] == 3


def test_outputs_never_mix_with_their_inputs(models, tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.jpg")
    assert "must lie outside" in refusal("translate", models / "santa", tmp_path, "--out", tmp_path)
    Image.new("RGB", (5, 5)).save(tmp_path / "a.png")
    command = "translate", models / "santa", tmp_path / "a.jpg", "--out", tmp_path
    assert "did not write" in refusal(*command)
    assert Image.open(tmp_path / "a.png").size == (5, 5)


@pytest.mark.parametrize(("name", "flags"), [("0.png", []), ("0.gif", ["--animate", 2])])
def test_an_output_that_was_edited_is_the_users(models, translate, tmp_path, name, flags):
    inputs, out = draw_folders(tmp_path, {"in": 1}) / "in", tmp_path / "out"
    translate(inputs, out, *flags)
    translate(inputs, out, *flags, "--theta", 0.5)
    Image.open(out / name).verify()
    data = bytearray((out / name).read_bytes())
    data[len(data) // 2] ^= 1
    (out / name).write_bytes(data)
    assert "has changed" in refusal("translate", models / "santa", inputs, "--out", out, *flags)


def test_what_is_done_follows_from_the_files_contents(translate, tmp_path):
    inputs, out = draw_folders(tmp_path, {"in": 4}) / "in", tmp_path / "out"
    translate(inputs, tmp_path / "right")
    translate(inputs, out, "--theta", 0.2)
    shutil.copy(tmp_path / "right/0.png", out)  # As an interrupted run at θ = 1 leaves it.
    out, inputs = out.rename(tmp_path / "moved"), inputs.rename(tmp_path / "renamed")
    for file in out.iterdir():
        file.chmod(0o664)
    done_at = (out / "0.png").stat().st_mtime_ns
    translate(inputs, out)
    assert contents(out) == contents(tmp_path / "right")
    assert (out / "0.png").stat().st_mtime_ns == done_at

    shutil.copy(inputs / "1.png", inputs / "0.png")
    translate(inputs, out)
    translate(inputs / "1.png", tmp_path / "alone")  # A batch of another size may round otherwise.
    assert np.array_equal(Image.open(out / "0.png"), Image.open(tmp_path / "alone/1.png"))


def test_an_empty_output_is_filled_but_an_empty_label_is_the_users(models, translate, tmp_path):
    inputs, out = draw_folders(tmp_path, {"in": 1}) / "in", tmp_path / "out"
    (inputs / "0.txt").write_text("label")
    out.mkdir()
    for name in ("0.png", "0.txt"):
        (out / name).touch()
    message = refusal("translate", models / "santa", inputs, "--out", out, "--copy-other-files")
    assert "0.txt" in message and "0.png" not in message
    translate(inputs, out)
    assert origin_of((out / "0.png").read_bytes()) and (out / "0.txt").read_text() == ""
    translate(inputs, out, "--copy-other-files", "--overwrite")
    assert (out / "0.txt").read_text() == "label"


def test_other_folders_under_out_are_not_read(translate, tmp_path, monkeypatch):
    inputs, out = draw_folders(tmp_path, {"in": 1}) / "in", tmp_path / "out"
    (out / "private").mkdir(parents=True)
    (inputs / "lost+found").mkdir()
    abandoned = out / f".{'a' * 32}.partial"
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    scandir = os.scandir

    def guarded(path):
        assert not str(path).endswith(("private", "lost+found"))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    translate(inputs, out)
    assert sorted(file.name for file in out.iterdir()) == ["0.png", "private"]


def test_a_second_translation_into_a_folder_is_refused(models, tmp_path):
    inputs, out = draw_folders(tmp_path, {"in": 1}) / "in", tmp_path / "out"
    with folder_lease(Location.of(out)):
        assert "Another translation" in refusal("translate", models / "santa", inputs, "--out", out)
    assert not list(out.iterdir())


def test_on_s3_too(models, translate, bucket, tmp_path):
    inputs, out = draw_folders(tmp_path, {"in": 2}) / "in", Location.of(f"{bucket}/stamped")
    (out / "1.png").write(b"mine")
    assert "did not write" in refusal("translate", models / "santa", inputs, "--out", out)
    translate(inputs, out, "--overwrite")
    translate(inputs, out, "--theta", 0.5)
    assert [file.path for file in out.files()] == ["0.png", "1.png"]
    assert origin_of((out / "1.png").read())


def test_import_and_export_keep_the_users_files(models, tmp_path, capsys):
    for name in ("model.safetensors", "m.mapping.onnx"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert "model.safetensors" in refusal("import", models / "santa.pth", "--out", tmp_path)
    assert "m.mapping.onnx" in refusal("export", models / "srit", "--out", tmp_path / "m.onnx")
    assert contents(tmp_path) == before
    assert call(capsys, "import", models / "santa.pth", "--out", tmp_path, "--overwrite")


def test_a_card_cannot_name_a_file_outside_its_folder(models, tmp_path):
    folder = shutil.copytree(models / "santa", tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    card["checksums"]["../../note.txt"] = "0" * 64
    (folder / "model.json").write_text(json.dumps(card))
    assert "was not written by i2i" in refusal("export", folder, "--out", tmp_path / "m.onnx")


def test_loading_a_model_leaves_the_process_as_it_was(models):
    script = f"""
import os, warnings, torch
from PIL import Image
def state():
    return [k for k in os.environ if k.startswith("RAY")], Image.MAX_IMAGE_PIXELS, "HEIF" in Image.OPEN
before = state()
import i2i
i2i.load({str(models / "santa")!r})(Image.new("RGB", (9, 9)))
print(state() == before)
"""  # noqa: E501
    clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY")}
    assert run(sys.executable, "-c", script, env=clean, stdin=subprocess.DEVNULL).stdout == "True\n"


def test_a_wrong_direction_is_named(models, tmp_path):
    command = "translate", models / "santa", draw_folders(tmp_path, {"in": 1}) / "in"
    out = "--out", tmp_path / "out"
    assert "does not translate to 'A'. It goes only to: B" in refusal(*command, *out, "--to", "A")
    assert "does not translate from 'B', only from: A" in refusal(*command, *out, "--from", "B")
