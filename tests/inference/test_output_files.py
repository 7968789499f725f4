"""Outputs that drop into a training set: their formats, EXIF data and labels."""

import csv

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from i2i.data.images.codec import decode, encode_png
from i2i.inference.stamps import origin_of
from tests.support import call, contents, draw_folders, refusal


@pytest.fixture
def translate(models, capsys):
    return lambda source, out, *flags: call(
        capsys, "translate", models / "santa", source, "--out", out, *flags
    )


def formats(folder):
    return {file.name: Image.open(file).format for file in folder.iterdir()}


def test_each_format_and_its_quality(translate, tmp_path):
    (inputs := tmp_path / "in").mkdir()
    for name in ("a.JPG", "b.png", "c.webp", "d.tif", "e.bmp", "f.gif", "g.ppm"):
        Image.effect_noise((40, 30), 50).convert("RGB").save(inputs / name)
    translate(inputs, tmp_path / "same", "--format", "same")
    expected = {name: kind for name, kind in formats(inputs).items() if name != "g.ppm"}
    assert formats(tmp_path / "same") == expected | {"g.png": "PNG"}
    for choice, kind in {"jpg": "JPEG", "webp": "WEBP", "tiff": "TIFF", "png": "PNG"}.items():
        translate(inputs, tmp_path / choice, "--format", choice)
        assert formats(tmp_path / choice) == {f"{stem}.{choice}": kind for stem in "abcdefg"}
    assert all(origin_of(file.read_bytes()) for file in tmp_path.glob("[!i]*/*"))
    for choice in ("jpg", "webp"):
        fine = (tmp_path / choice / f"b.{choice}").stat().st_size
        translate(inputs, tmp_path / choice, "--format", choice, "--quality", 20)
        assert (tmp_path / choice / f"b.{choice}").stat().st_size < fine


@pytest.mark.parametrize("ending", ["png", "jpg", "webp", "tiff"])
def test_exif_is_kept_and_the_picture_is_upright(translate, tmp_path, ending):
    exif = Image.Exif()
    exif.update({Base.Orientation: 6, Base.Make: "Acme", Base.ImageWidth: 70})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.MakerNote: b"preview"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    Image.effect_noise((70, 40), 50).save(tmp_path / "in.jpg", exif=exif)
    translate(tmp_path / "in.jpg", out := tmp_path / f"out.{ending}")
    found = Image.open(out).getexif()
    assert Image.open(out).size == (40, 70) and decode(out.read_bytes()).shape == (70, 40, 3)
    assert (found[Base.Orientation], found[Base.Make]) == (1, "Acme")
    camera = found.get_ifd(IFD.Exif)
    assert camera[Base.DateTimeOriginal].startswith("2020") and Base.MakerNote not in camera
    assert (camera[Base.ExifImageWidth], found.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef]) == (
        40,
        "N",
    )


def test_what_a_format_cannot_hold(models, translate, tmp_path):
    (inputs := tmp_path / "in").mkdir()
    (inputs / "deep.png").write_bytes(encode_png(np.full((9, 9, 1), 40_000, "u2")))
    Image.new("RGBA", (9, 9), (9, 9, 9, 100)).save(inputs / "clear.png")
    translate(inputs, tmp_path / "jpg", "--format", "jpg")
    translate(inputs, tmp_path / "webp", "--format", "webp")
    assert {Image.open(file).mode for file in (tmp_path / "jpg").iterdir()} == {"RGB"}
    assert Image.open(tmp_path / "webp/clear.webp").getpixel((4, 4))[3] == 100
    Image.new("L", (17_000, 1)).save(inputs / "long.png")
    command = "translate", models / "santa", inputs, "--out", tmp_path / "webp", "--format=webp"
    assert "1 file(s)" in refusal(*command)


def test_out_is_a_file_for_one_input(models, translate, tmp_path):
    one = draw_folders(tmp_path, {"in": 1}) / "in/0.png"
    translate(one, tmp_path / "one.jpg")
    translate(one, f"{tmp_path}/folder.jpg/")
    assert Image.open(tmp_path / "one.jpg").format == "JPEG"
    assert (tmp_path / "folder.jpg/0.png").is_file()
    command = "translate", models / "santa", one, "--out"
    assert "would be overwritten" in refusal(*command, one)
    assert "does not suit" in refusal(*command, tmp_path / "a.jpg", "--format", "webp")
    assert "must end in" in refusal(*command, tmp_path / "a.mp4")
    (tmp_path / "mine.jpg").write_text("mine")
    assert "did not write" in refusal(*command, tmp_path / "mine.jpg")


def test_labels_are_counted_or_copied(models, translate, tmp_path):
    inputs, out = draw_folders(tmp_path / "in", {"images": 2, "masks": 2}), tmp_path / "out"
    (inputs / "labels").mkdir()
    for name in ("labels/0.txt", "labels/1.txt", "empty.json", ".DS_Store"):
        (inputs / name).write_text("" if name == "empty.json" else name)
    result = translate(inputs, tmp_path / "plain")
    assert (result["written"], result["passed_over"], result["copied"]) == (4, 3, 0)

    flags = "--copy-other-files", "--format", "same"
    for _ in range(2):
        result = translate(inputs, out, *flags)
        assert (result["written"], result["passed_over"], result["copied"]) == (2, 0, 5)
    before, after = contents(inputs), contents(out)
    assert [str(name) for name in sorted(before) if before[name] != after.get(name)] == [
        *(".DS_Store", "images/0.png", "images/1.png")
    ]
    (out / "labels/0.txt").write_text("corrected")
    assert "labels/0.txt" in refusal("translate", models / "santa", inputs, "--out", out, *flags)
    assert (out / "labels/0.txt").read_text() == "corrected"


@pytest.mark.slow
def test_score_names_the_outputs_that_changed_most(pretrained, tmp_path, capsys):
    draw_folders(tmp_path, {"real": 2, "in": 3})
    (tmp_path / "in/1.png").rename(tmp_path / "in/=1.png")
    (tmp_path / "out").mkdir()
    for file in (tmp_path / "in").iterdir():
        image = Image.open(file)
        (image.rotate(90) if file.name == "=1.png" else image).save(tmp_path / "out" / file.name)
    command = "score", tmp_path / "real", tmp_path / "out", "--protocol=dino", "--size=64"
    command += "--inputs", tmp_path / "in", "--out", tmp_path / "scores.csv"
    result = call(capsys, *command)
    worst, *others = result["images"]
    assert worst["output"] == "=1.png" and all(row["structure"] < 1e-4 for row in others)
    assert result["structure"] == pytest.approx(worst["structure"] / 3, abs=1e-4)
    first, *_ = csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())
    assert (first["input"], float(first["structure"])) == ("'=1.png", worst["structure"])
    assert "--overwrite" in refusal(*command)
