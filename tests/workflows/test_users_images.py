"""Grey, 16-bit and large images, and fine-tuning: through a whole sweep to the output file."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import i2i
from i2i.data.dataset.splits import Splits
from i2i.data.images.codec import decode, encode_png
from i2i.data.images.formats import ImageFormat
from i2i.methods.registry import METHODS
from i2i.training.trainer import Trainer
from tests.support import (
    CARVING,
    EXACT,
    FEW_SAMPLES,
    KINDS,
    SIZE,
    TINY,
    as_flags,
    call,
    draw_folders,
    method_of,
    refusal,
    shard_in_process,
)

WINDOWS = {"A": (100, 4095), "B": (20_000, 60_000), "C": (0, 1023)}


def draw_scans(root, windows=WINDOWS):
    random = np.random.RandomState(0)
    for domain, (low, high) in windows.items():
        (root / domain).mkdir(parents=True)
        for number in range(8):
            pixels = random.randint(low, high, size=(40 + 9 * number, 50, 1), dtype="u2")
            pixels[0, :2, 0] = low, high
            (root / domain / f"{number}.png").write_bytes(encode_png(pixels))
    return root


@pytest.fixture
def train(pretrained, in_this_process, tmp_path, capsys):
    def train(kind, data, *flags):
        method = method_of(kind)
        own = {method: KINDS[kind] | {"evaluations": 1}, "evaluation": FEW_SAMPLES, "size": SIZE}
        places = ["--method", method, "--data", data, "--storage", tmp_path / "runs"]
        return call(capsys, "train", *places, *as_flags(own), *flags)["uri"]

    return train


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "fit"),
    [
        ("santa", "native"),
        ("srit", "short_side"),
        ("compact-santa", "short_side"),
        ("compact-srit", "native"),
    ],
)
def test_scans_keep_their_depth_and_range(train, tmp_path, capsys, method, fit):
    data = draw_scans(tmp_path / "data")
    direction = ["--santa.source=A", "--santa.target=B"]
    model = i2i.load(sweep := train(method, data, f"--fit={fit}", *direction))
    tones = [(each.channels, each.window) for each in model.card.tones]
    assert tones == [(1, WINDOWS[domain]) for domain in model.card.domains]
    assert (model.card.fit, model.card.test.protocol.precision) == (fit, "float32")

    command = ["translate", sweep, data / "A", "--out", tmp_path / "out", "--to=B"]
    if method_of(method) == "srit":
        assert "with --from: A, C" in refusal(*command)
    call(capsys, *command, "--from=A")
    source, output = (decode((f / "3.png").read_bytes()) for f in (data / "A", tmp_path / "out"))
    assert (output.shape, output.dtype) == (source.shape, np.uint16)
    assert 20_000 <= output.min() < output.max() <= 60_000 and len(np.unique(output)) > 256
    as_it_is = model(source, "B", source="A", scale="native")
    assert np.array_equal(output, as_it_is) == (fit == "native")
    with pytest.raises(i2i.UserError, match="outside the 100 to 4095"):
        model(source * 16, "B", source="A")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("room_on_disk", [0.8, 0])
def test_crops_are_at_the_images_own_scale_and_from_all_over(
    tmp_path, monkeypatch, method, room_on_disk
):
    monkeypatch.setattr("i2i.data.dataset.pixel_file.DISK_SHARE", room_on_disk)
    monkeypatch.setattr("i2i.data.loading.loader.AHEAD_BYTES", 0)  # One batch is used.
    monkeypatch.setenv("I2I_CACHE", str(tmp_path / "cache"))
    for domain in "AB":
        (tmp_path / "data" / domain).mkdir(parents=True)
        for n in range(7):  # Each pixel holds its own place.
            pixels = np.dstack([*np.indices((60 + n, 250)), np.full((60 + n, 250), ord(domain))])
            Image.fromarray(pixels.astype("u1")).save(tmp_path / f"data/{domain}/{n}.png")
    images = Splits(shard_in_process(tmp_path / "data"), ["A", "B"], CARVING).training_images
    settings = METHODS[method](**TINY[method] | {"batch_size": 32, "flip": False})
    batch = next(Trainer(settings, SIZE, 2, images, EXACT, ImageFormat("native")).batches())
    rows, columns, _ = ((batch["source"] + 1) * 127.5).unbind(1)
    for steps in (rows.diff(dim=1), columns.diff(dim=2)):
        torch.testing.assert_close(steps, torch.ones_like(steps))
    assert columns.min() < 30 and columns.max() > 220


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_fine_tuning_starts_from_the_models_weights(train, tmp_path, monkeypatch, kind):
    method = method_of(kind)
    first = train(kind, draw_folders(tmp_path / "photos", {"A": 8, "B": 8}))
    still = [f"--{method}.rate=1e-30", "--srit.mapping-rate=1e-30", f"--{method}.seed=5"]
    if kind != method:
        still.append(f"--{method}.muon-rate=1e-30")
        monkeypatch.setattr("i2i.methods.srit.compact.PALETTE_RATE", 0)
    scans = draw_scans(tmp_path / "scans", {"0": (0, 9), "A": (0, 99), "B": (0, 999)})
    second = train(
        kind, scans, "--start-from", first, *still, "--santa.source=A", "--santa.target=B"
    )
    for file in ("model", "critic"):
        before, after = (
            load_file(f"{s}/best/{method}/{file}.safetensors") for s in (first, second)
        )
        for name in (name for name in before if not re.search("heads|palette|_image", name)):
            torch.testing.assert_close(after[name], before[name])
    old, new = i2i.load(first, precision="float32"), i2i.load(second)
    assert new.card.started_from == old.card.checksums["model.safetensors"]
    torch.testing.assert_close(new.style("B", seed=1).code, old.style("B", seed=1).code)
    grey = np.random.RandomState(0).rand(SIZE, SIZE)
    assert np.abs(new(grey, "B") - old(grey, "B").mean(axis=2)).mean() < 0.1
    wider = ["train", "--data", scans, "--start-from", first, f"--{method}.width=8"]
    assert f"width {KINDS[kind]['width']}, which fine-tuning cannot change" in refusal(*wider)
    other = ["train", "--data", scans, "--start-from", first]
    other.append("--recipe=fast" if kind == method else "--recipe=paper")
    assert "networks, which fine-tuning cannot change" in refusal(*other)
    assert json.loads(new.card.model_dump_json())["tones"][0]["channels"] == 1
