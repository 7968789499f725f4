"""Files as ImageJ, GDAL, scanners and cameras write them, from the file to the translation."""

import io

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import i2i
from i2i.data.dataset.domains import format_of
from i2i.data.images.codec import decode, describe, encode_png
from i2i.data.images.limits import UnreadableImage
from i2i.data.images.plain_files import as_plain
from tests.data.test_images import noise, saved
from tests.reference import SANTA, authors_weights
from tests.support import call, draw_folders, refusal, shard_in_process

RGB = noise((40, 48, 3))


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def read(data, channels=None):
    picture = decode(plain := as_plain(data, channels))
    assert describe(plain)[:2] == picture.shape[1::-1]
    return picture


@pytest.fixture
def translated(models, tmp_path, capsys):
    def translated(name, data, *flags):
        (tmp_path / name).write_bytes(data)
        out = tmp_path / f"{name}-out"
        call(capsys, "translate", models / "santa", tmp_path / name, "--out", out, *flags)
        (file,) = out.iterdir()
        return file

    return translated


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_three_channels_are_colour_however_they_are_stored(dtype):
    colour = noise((40, 48, 3), dtype)
    planes = np.moveaxis(colour, 2, 0)
    with_infrared = np.dstack([colour, noise((40, 48, 1), dtype, seed=1) // 2])
    for data in (
        tiff(planes, imagej=True, metadata={"axes": "CYX", "mode": "composite"}),
        tiff(np.stack([planes, 0 * planes]), imagej=True, metadata={"axes": "ZCYX"}),
        tiff(planes, ome=True, photometric="minisblack", metadata={"axes": "CYX"}),
        tiff(colour, photometric="minisblack", planarconfig="contig"),
        tiff(planes, photometric="minisblack", planarconfig="separate"),
        tiff(with_infrared, photometric="rgb", extrasamples=["unassalpha"]),
        tiff(with_infrared, photometric="rgb", extrasamples=["unspecified"]),
    ):
        assert np.array_equal(read(data), colour)


def test_more_channels_must_be_named(models, translated, tmp_path):
    planes = noise((6, 40, 48), "u2")
    data = tiff(planes, imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(UnreadableImage, match=r"6 channels.*--channels 1,2,3"):
        read(data)
    with pytest.raises(UnreadableImage, match="no channel 7"):
        read(data, [7])
    assert np.array_equal(read(data, [5, 1, 2]), np.moveaxis(planes[[4, 0, 1]], 0, 2))
    one, plain = translated("a.tif", data, "--channels", "4"), translated("b.tif", tiff(planes[3]))
    assert np.array_equal(decode(one.read_bytes()), decode(plain.read_bytes()))
    command = "translate", models / "santa", tmp_path / "a.tif", "--out", tmp_path / "out"
    assert "one or three numbers" in refusal(*command, "--channels", "1,2")

    draw_folders(tmp_path / "data", {"A": 1, "B": 1})
    (tmp_path / "data/A/six.tif").write_bytes(data)
    without, picked = (shard_in_process(tmp_path / "data", channels=c) for c in (None, [2]))
    assert (without.manifest.counts["train"]["A"], picked.manifest.counts["train"]["A"]) == (1, 2)
    assert without.manifest.fingerprint != picked.manifest.fingerprint


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("i2", -1000, 3000), ("f4", -0.5, 0.01), ("i4", -(10**6), 10**6)]
)
@pytest.mark.parametrize("channels", [1, 3])
def test_signed_and_fractional_values_get_a_window(translated, dtype, low, high, channels):
    levels = RGB[:, :, :channels].copy()
    levels[:2, :2], levels[2:4, :2] = 0, 255
    values = (low + levels / 255 * (high - low)).astype(dtype)
    data = tiff(values.squeeze(), photometric="rgb" if channels == 3 else "minisblack")
    assert describe(data)[4:6] == pytest.approx((low, high))
    output = translated("deep.tif", data)
    result = tifffile.imread(output)
    assert (output.suffix, result.dtype) == (".tif", "i2" if dtype == "i2" else "f4")
    plain = decode(translated("plain.png", encode_png(levels), "--precision=float32").read_bytes())
    assert np.abs((result - low) / (high - low) * 255 - plain).mean() < 1.5


def test_pixels_without_a_value_do_not_stretch_the_window(tmp_path):
    heights = np.linspace(100, 900, 1920, dtype="f4").reshape(40, 48)
    heights[0, 1:9], heights[1] = np.nan, -9999
    for domain in "AB":
        (tmp_path / "data" / domain).mkdir(parents=True)
        data = tiff(heights, extratags=[(42113, "s", 0, "-9999", True)])
        (tmp_path / "data" / domain / "0.tif").write_bytes(data)
    tones = format_of(shard_in_process(tmp_path / "data").manifest, "A")
    assert (tones.window, tones.sample_type, tones.channels) == ((100, 900), "float64", 1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_transparency_is_kept(models, translated, kind):
    alpha = np.full((40, 48), 255, "u1")
    alpha[:10], alpha[10:15] = 0, 128
    sprite = Image.fromarray(np.dstack([RGB, alpha]))
    output = np.asarray(Image.open(translated(f"a.{kind}", saved(sprite, kind, lossless=True))))
    assert np.array_equal(output[:, :, 3], alpha)
    model = i2i.load(models / "santa")
    assert np.array_equal(model(sprite), output)
    assert np.array_equal(model(np.asarray(sprite))[:, :, 3], alpha)
    assert np.array_equal(model(decode(saved(sprite)))[15:], output[15:, :, :3])


def test_a_jpeg_may_lack_its_end_marker_but_no_pixel():
    for seed in range(20):
        data = saved(Image.fromarray(noise((40, 48, 3), seed=seed)), "JPEG")
        assert np.array_equal(read(data[:-2]), decode(data))
        assert np.array_equal(read(data + bytes(500)), decode(data))
        with pytest.raises(UnreadableImage, match="truncated"):
            read(data[:-40])


@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 1), (b"P6", 3)])
def test_sixteen_bit_netpbm_keeps_its_values(magic, channels):
    values = noise((5, 7, channels), "u2") // 16
    data = magic + b"\n# a scanner\n7 5\n4095\n" + values.astype(">u2").tobytes()
    assert np.array_equal(read(data), values)


@pytest.mark.slow
def test_a_score_does_not_depend_on_which_folder_is_deep(pretrained, tmp_path, capsys):
    draw_folders(tmp_path, {"eight": 4})
    (tmp_path / "twelve").mkdir()
    for file in (tmp_path / "eight").iterdir():
        picture = decode(file.read_bytes()).copy()
        picture[:2], picture[-2:] = 0, 255
        file.write_bytes(encode_png(picture))
        (tmp_path / "twelve" / file.name).write_bytes(encode_png(16 * picture.astype("u2")))
    folders = tmp_path / "eight", tmp_path / "twelve"
    one, other = (call(capsys, "score", *f, "--size", 64)["fid"] for f in (folders, folders[::-1]))
    assert one == pytest.approx(other, abs=0.1) and one < 10


def test_a_grey_checkpoint_with_longer_codes_is_imported(tmp_path, capsys):
    weights = authors_weights(SANTA["small"]["layout"], "G")
    weights["encoder.1.weight"] = weights["encoder.1.weight"][:, :1]
    for name, weight in weights.items():
        if name.startswith("decoder.14."):
            weights[name] = weight[:1]
        elif name.endswith(("fc.weight", "embedding.weight")):
            weights[name] = weight.repeat(1, 2)
    torch.save(weights, tmp_path / "grey.pth")
    call(capsys, "import", tmp_path / "grey.pth", "--out", tmp_path / "model", "--size", 32)
    model = i2i.load(tmp_path / "model")
    assert model.card.settings["code_size"] == 16
    assert model(Image.fromarray(RGB)).mode == "L"
