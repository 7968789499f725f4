"""`i2i import` and `i2i translate`."""

import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from PIL import Image

from i2i.cli import main
from i2i.inference.model import Model
from i2i.methods.base import Guide
from i2i.storage import Location
from i2i.training.device import Execution
from tests.reference import SANTA, SRIT, authors_weights, images, normal
from tests.support import CPU, call, draw_folders, refusal
from tests.test_reference import santa_trainer, srit_trainer


def srit_checkpoint():
    networks = ("generator", "mapping_network", "style_encoder")
    return {name: authors_weights(SRIT["small"]["layout"], name) for name in networks}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    santa = authors_weights(SANTA["small"]["layout"], "G")
    torch.save({f"module.{key}": value for key, value in santa.items()}, folder / "santa.pth")
    torch.save(srit_checkpoint(), folder / "srit.ckpt")
    main(["import", f"{folder}/santa.pth", "--out", f"{folder}/santa", "--size", "64"])
    main(["import", f"{folder}/srit.ckpt", "--out", f"{folder}/srit", "--domains", "cat,dog,fox"])
    return folder


def pixels(path):
    return np.asarray(Image.open(path)).astype(int)


def test_imported_models_are_the_authors_networks(models):
    x, z = images("x", (1, 3, 64, 64)), normal("z", (1, 16))
    exact = {"santa": santa_trainer(SANTA["small"]["layout"]), "srit": srit_trainer(SRIT["small"])}
    for method, trainer in exact.items():
        model = Model.load(Location.of(models / method), Execution(CPU))
        assert len({file.stat().st_mode for file in (models / method).iterdir()}) == 1
        assert (model.card.method, model.card.size) == (method, 64)
        ours = model.translator(x.float(), Guide(1, latents=z.float()))
        theirs = trainer.average(x, Guide(1, latents=z)).float()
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
    shutil.copytree(models / "santa", tmp_path / "damaged")
    (tmp_path / "damaged/model.safetensors").write_bytes(b"cut short")
    assert "checksum" in refused(tmp_path / "damaged")
    assert (inputs / "0.png").read_bytes() == before and not (tmp_path / "out").exists()
