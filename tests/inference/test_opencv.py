"""`i2i export --size` gives files that OpenCV 4 runs."""

import cv2
import numpy as np
import pytest

import i2i
from i2i.models.card import WEIGHTS, ModelCard
from i2i.models.files import snapshot, write_model
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from tests.support import CPU, SIZE, call, method_of, refusal, tiny_trainer


def in_opencv(file, **inputs):
    network = cv2.dnn.readNetFromONNX(file)
    for name, values in inputs.items():
        network.setInput(np.float32(values), name)
    return network.forward()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["santa", "compact-srit"])
def test_opencv_gives_the_same_pixels(pretrained, tmp_path, capsys, kind):
    trainer = tiny_trainer(kind, Execution(CPU))
    settings = trainer.settings.model_dump(mode="json")
    card = ModelCard(method=method_of(kind), size=SIZE, domains=list("ABC"), settings=settings)
    write_model(Location.of(tmp_path), card, {WEIGHTS: snapshot(trainer.average.state_dict())})
    command = "export", tmp_path, "--out", tmp_path / "m.onnx", "--size"
    generator, *style_networks = call(capsys, *command, "70x45")["files"]

    model, random = i2i.load(tmp_path, precision="float32"), np.random.RandomState(0)
    picture, look = (random.randint(256, size=(*s, 3), dtype="u1") for s in ((45, 70), (32, 32)))
    image, reference = (each.transpose(2, 0, 1)[None] / 127.5 - 1 for each in (picture, look))
    if style_networks:
        styles = in_opencv(style_networks[0], latent=np.random.RandomState(7).randn(1, 16))
        style, conditioning = model.style("C", seed=7), {"style": styles[2:]}
        encoded = in_opencv(style_networks[1], reference=reference)[1:2]
        np.testing.assert_allclose(encoded, model.style("B", reference=look).code, atol=1e-4)
    else:
        style, conditioning = model.style(theta=0.3), {"theta": [0.3]}
    theirs = (in_opencv(generator, image=image, **conditioning)[0].transpose(1, 2, 0) + 1) * 127.5
    assert np.abs(theirs - model(picture, style, scale="native")).max() < 1
    assert "WIDTHxHEIGHT" in refusal(*command, "0x9")
