"""`i2i import` and `i2i translate`."""

import itertools
import json
import shutil
import sys
from contextlib import nullcontext

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import i2i
from i2i.data.images.codec import decode, encode_png
from i2i.inference.model import Model
from i2i.methods.translator import Conditioning
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from tests.methods.test_reference import santa_trainer, srit_trainer
from tests.reference import SANTA, SRIT, authors_weights, images, normal, srit_checkpoint
from tests.support import CPU, call, draw_folders, refusal, run


def pixels(path):
    return np.asarray(Image.open(path)).astype(int)


def test_imported_models_are_the_authors_networks(models):
    x, z = images("x", (1, 3, 64, 64)), normal("z", (1, 16))
    exact = {"santa": santa_trainer(SANTA["small"]["layout"]), "srit": srit_trainer(SRIT["small"])}
    for method, trainer in exact.items():
        model = Model.load(Location.of(models / method), Execution(CPU))
        assert len({file.stat().st_mode for file in (models / method).iterdir()}) == 1
        assert (model.card.method, model.card.size) == (method, 64)
        ours = model.translator(x.float(), Conditioning(1, latents=z.float()))
        theirs = trainer.average(x, Conditioning(1, latents=z)).float()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_checkpoints_that_are_refused(models, tmp_path):
    def refused(checkpoint, *flags):
        torch.save(checkpoint, tmp_path / "x.pt")
        return refusal("import", tmp_path / "x.pt", "--out", tmp_path / "out", *flags)

    masked, cut = srit_checkpoint(), srit_checkpoint()
    masked["generator"]["encode.4.conv2.weight"] = torch.zeros(32, 32, 3, 3)
    del cut["generator"]["to_rgb.2.bias"]
    assert "high-pass skips" in refused(masked)
    assert "to_image.bias" in refused(cut)
    assert "3 different names" in refused(srit_checkpoint(), "--domains", "a,b")
    assert "no networks that i2i knows" in refused(authors_weights(SANTA["small"]["layout"], "D"))
    assert "no networks that i2i knows" in refused([1, 2])
    assert "plain tensors" in refused(Payload(str(tmp_path / "ran")))
    assert [path.name for path in tmp_path.iterdir()] == ["x.pt"]
    assert "already holds" in refusal("import", models / "srit.ckpt", "--out", models / "santa")


@pytest.mark.parametrize("scale", ["trained", "native"])
@pytest.mark.parametrize(("method", "to"), [("santa", "B"), ("srit", "fox")])
def test_a_tree_keeps_its_shape_and_sizes(models, tmp_path, capsys, method, to, scale):
    sizes = {"a.jpg": (70, 45), "a.png": (64, 64), "deep/er/b.1.webp": (1, 130)}
    for name, size in sizes.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise(size, 60).save(tmp_path / "in" / name)
    flags = ["--out", tmp_path / "out", "--to", to, "--scale", scale]
    assert call(capsys, "translate", models / method, tmp_path / "in", *flags)["written"] == 3
    outputs = {str(p.relative_to(tmp_path / "out")): p for p in (tmp_path / "out").rglob("*.png")}
    assert {name: Image.open(path).size for name, path in outputs.items()} == {
        "a.jpg.png": (70, 45),
        "a.png.png": (64, 64),
        "deep/er/b.1.png": (1, 130),
    }


def test_theta_seed_and_reference_steer_the_output(models, tmp_path, capsys):
    inputs = draw_folders(tmp_path, {"in": 3}) / "in"

    def translated(method, source, *flags):
        call(capsys, "translate", models / method, source, "--out", tmp_path / "out", *flags)
        return pixels(tmp_path / "out/1.png")

    one = inputs / "1.png"
    assert np.array_equal(translated("santa", one), translated("santa", one, "--theta", 1))
    assert not np.array_equal(translated("santa", one), translated("santa", one, "--theta", 0.5))
    styles = [["cat"], ["dog"], ["dog", "--seed", 1], ["dog", "--reference", inputs / "0.png"]]
    alone = [translated("srit", one, "--to", *style) for style in styles]
    assert len({output.tobytes() for output in alone}) == 4
    for style, output in zip(styles, alone, strict=True):
        assert np.abs(translated("srit", inputs, "--to", *style) - output).max() <= 1


def test_an_interrupted_translation_continues_but_not_with_other_options(
    models, tmp_path, capsys, monkeypatch
):
    inputs, out = draw_folders(tmp_path, {"in": 4}) / "in", tmp_path / "out"
    write, written = Location.write, []

    def translate(theta, dies_at=None):
        def noted(location, data):
            if location.name == dies_at:
                raise KeyboardInterrupt
            write(location, data)
            written.append(location.name)

        written.clear()
        monkeypatch.setattr(Location, "write", noted)
        with pytest.raises(SystemExit) if dies_at else nullcontext():
            call(capsys, "translate", models / "santa", inputs, "--out", out, "--theta", theta)
        return sorted(name for name in written if name.endswith(".png"))

    everything = translate(1)
    assert translate(0.2, dies_at="3.png") == translate(0.5, dies_at="3.png") == everything[:3]
    assert translate(0.5) == ["3.png"]
    assert sorted(file.name for file in out.iterdir()) == everything


def test_a_bad_file_is_reported_and_the_rest_are_done(models, tmp_path, capsys):
    inputs = draw_folders(tmp_path, {"in": 2}) / "in"
    (inputs / "0 [bad].jpg").write_bytes(b"")
    assert "1 file(s)" in refusal("translate", models / "santa", inputs, "--out", tmp_path / "out")
    assert "0 [bad].jpg: not an image" in capsys.readouterr().err
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["0.png", "1.png"]


def test_translations_that_are_refused(models, tmp_path):
    inputs = draw_folders(tmp_path, {"in": 1}) / "in"
    before = (inputs / "0.png").read_bytes()

    def refused(model, *flags, out=tmp_path / "out"):
        return refusal("translate", models / model, inputs, "--out", out, *flags)

    assert "cat, dog, fox" in refused("srit")
    assert "leave out --theta" in refused("srit", "--to", "cat", "--theta", 0.5)
    assert "leave out --reference" in refused("santa", "--reference", inputs / "0.png")
    assert "from 0 to 1" in refused("santa", "--theta", 2)
    assert "would be overwritten" in refused("santa", out=inputs)
    assert f"Did you mean {models / 'santa'}" in refused("")
    assert "has no styles" in refused("santa", "--samples", 2)
    assert "which style to end in" in refused("srit", "--to", "cat", "--strip", 3)
    assert (inputs / "0.png").read_bytes() == before and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model.safetensors", lambda data: data[:-1], "is cut short"),
        ("model.safetensors", lambda data: data[:20], "is cut short"),
        ("model.safetensors", lambda data: data[:-4] + b"1234", "is damaged, or another model's"),
        ("model.json", lambda data: data[:50], "is cut short"),
        ("model.json", lambda _: b'{"architectures": []}', "was not written by i2i"),
        ("model.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "a newer i2i"),
        (
            "model.json",
            lambda data: data.replace(b'"flip"', b'"spin"'),
            "its setting spin. Upgrade",
        ),
    ],
)
def test_a_model_that_cannot_be_opened_says_why(models, tmp_path, file, change, message):
    folder = shutil.copytree(models / "santa", tmp_path / "model")
    (folder / file).write_bytes(change((folder / file).read_bytes()))
    with pytest.raises(i2i.UserError, match=message):
        i2i.load(folder)
    assert "`i2i import` converts" in refusal("export", models / "santa.pth", "--out", "a.onnx")


def test_strips_animations_samples_and_blends(models, tmp_path, capsys):
    one, out = draw_folders(tmp_path, {"in": 1}) / "in/0.png", tmp_path / "out"

    def translated(method, *flags, file="0.png"):
        call(capsys, "translate", models / method, one, "--out", out, *flags)
        return pixels(out / file)

    steps = [translated("santa", "--theta", theta) for theta in (0, 0.5, 1)]
    assert np.array_equal(translated("santa", "--strip", 3), np.hstack(steps))
    translated("santa", "--animate", 3, file="0.gif")
    assert Image.open(out / "0.gif").n_frames == 4  # There, and back to just before the start.

    dog = ["--to", "dog", "--seed", 4]
    second = translated("srit", *dog, "--samples", 2, file="seed-5/0.png")
    assert np.array_equal(second, translated("srit", "--to", "dog", "--seed", 5))
    blends = [
        translated("srit", *dog, "--blend-seed", 5, "--blend", share) for share in (0, 0.5, 1)
    ]
    assert np.array_equal(blends[::2], [pixels(out / "seed-4/0.png"), second])
    assert np.array_equal(
        translated("srit", *dog, "--blend-seed", 5, "--strip", 3), np.hstack(blends)
    )
    flags = ["--to", "dog", "--out", out, "--reference", out / "0.png"]
    assert "would be overwritten" in refusal("translate", models / "srit", one, *flags)


def test_load_takes_and_gives_images_arrays_and_tensors(models, tmp_path, capsys):
    file = draw_folders(tmp_path, {"in": 1}) / "in/0.png"
    Image.open(file).crop((0, 0, 50, 37)).save(file)
    flags = ["--to", "fox", "--seed", 3, "--precision", "float32", "--out", tmp_path / "out"]
    call(capsys, "translate", models / "srit", file, *flags)
    expected, array = pixels(tmp_path / "out/0.png"), np.array(Image.open(file))
    model = i2i.load(models / "srit", precision="float32")
    style, tensor = model.style("fox", seed=3), torch.tensor(array).permute(2, 0, 1)

    assert np.array_equal(model(Image.open(file), "fox", seed=3), expected)
    assert np.array_equal(model([array], style), [expected])
    assert np.array_equal(model(tensor, style).permute(1, 2, 0), expected)
    floats = model(torch.stack([tensor, tensor]).double() / 255, style)
    assert floats.dtype == torch.float64
    assert np.abs(255 * floats.permute(0, 2, 3, 1).numpy() - expected).mean() < 1
    deep = model(array.astype("u2") * 257, style)
    assert (
        deep.dtype == np.uint16 and (deep % 257).any() and np.abs(deep / 257 - expected).mean() < 1
    )
    for wrong, message in ((2 * tensor / 255 - 1, "floats go from"), (array.T, "37 channels")):
        with pytest.raises(i2i.UserError, match=message):
            model(wrong, style)


def test_an_output_has_its_inputs_depth(models, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    noise = np.random.RandomState(0).randint(2**16, size=(64, 64, 3), dtype="u2")
    for name, picture in {"deep": noise, "plain": (noise >> 8).astype("u1")}.items():
        (tmp_path / f"in/{name}.png").write_bytes(encode_png(picture))
    flags = ["--precision", "bfloat16", "--out", tmp_path / "out"]
    call(capsys, "translate", models / "santa", tmp_path / "in", *flags)
    deep, plain = (decode((tmp_path / f"out/{n}.png").read_bytes()) for n in ("deep", "plain"))
    assert plain.dtype == np.uint8
    assert np.array_equal(deep, i2i.load(models / "santa", precision="float32")(noise))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["santa", "srit"])
def test_onnx_gives_the_same_pixels_at_any_size(models, tmp_path, capsys, method):
    files = call(capsys, "export", models / method, "--out", tmp_path / "m.onnx")["files"]
    if method == "santa":  # Its own export is replaced with no flag.
        assert (
            call(capsys, "export", models / method, "--out", tmp_path / "m.onnx")["files"] == files
        )
    generator, *style_networks = map(onnxruntime.InferenceSession, files)
    assert json.loads(generator.get_modelmeta().custom_metadata_map["i2i"])["size"] == 64
    assert sys.prefix.encode() not in (tmp_path / "m.onnx").read_bytes()
    model, random = i2i.load(models / method, precision="float32"), np.random.RandomState(0)
    if method == "santa":
        guides = [({"theta": np.float32([0.3])}, model.style(theta=0.3))]
    else:
        picture, fox = random.randint(256, size=(1, 64, 64, 3), dtype="u1"), {"domain": [2]}
        latent = {"latent": np.float32(np.random.RandomState(7).standard_normal((1, 16)))}
        reference = {"reference": np.float32(picture.transpose(0, 3, 1, 2) / 127.5 - 1)}
        mapped, encoded = (
            {"style": network.run(None, given | fox)[0]}
            for network, given in zip(style_networks, (latent, reference), strict=True)
        )
        guides = [
            (mapped, model.style("fox", seed=7)),
            (encoded, model.style("fox", reference=picture)),
        ]
    for (conditioning, style), shape in itertools.product(guides, [(1, 5, 90), (4, 131, 64)]):
        batch = random.randint(256, size=(*shape, 3), dtype="u1")
        inputs = {name: value.repeat(len(batch), axis=0) for name, value in conditioning.items()}
        inputs["image"] = np.float32(batch.transpose(0, 3, 1, 2) / 127.5 - 1)
        theirs = (generator.run(None, inputs)[0].transpose(0, 2, 3, 1) + 1) * 127.5
        assert np.abs(theirs - model(batch, style, scale="native")).max() < 1


@pytest.mark.slow
def test_an_export_that_differs_is_not_written(models, tmp_path, monkeypatch):
    monkeypatch.setattr("i2i.models.export.TOLERANCE", 0)
    assert "differs from torch" in refusal("export", models / "santa", "--out", tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_is_used_without_the_cluster_packages(models, tmp_path):
    inputs = draw_folders(tmp_path, {"in": 1}) / "in"
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["ray", "optuna", "timm", "torchvision", "matplotlib", "s3fs"]))
import i2i, i2i.cli, numpy
print(i2i.load({str(models / "santa")!r})(numpy.zeros((9, 7), "u1")).shape)
i2i.cli.main(["translate", {str(models / "santa")!r}, {str(inputs)!r}, "--out", "out"])
"""
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout == "(9, 7, 3)\n"
    assert (tmp_path / "out/0.png").exists()
