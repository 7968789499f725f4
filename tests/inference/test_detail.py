"""Large pictures keep their detail where the model leaves them alone, and lose it elsewhere."""

import numpy as np
import pytest
from PIL import Image

import i2i
from i2i.data.images.formats import DomainFormat
from i2i.data.images.transforms import resized
from i2i.inference.model import Model, Style
from tests.support import call, refusal

SMALL = (48, 64)


def textured(height=390, width=530):
    """Has both coarse texture, and grain that no small copy shows."""
    random = np.random.RandomState(0)
    coarse = resized(random.randint(70, 180, (40, 50, 3), "u1"), (height, width), "bicubic")
    return (coarse + random.randint(-20, 21, (height, width, 1))).astype("u1")


def restored(original, change, style=None, window=None):
    small = resized(original, SMALL, "bicubic")
    style = style or Style(None, 1, DomainFormat())
    return Model.restore(change(small), small, original, style, window)


def grain(picture):
    return np.abs(np.diff(picture.astype(float), axis=1)).mean()


@pytest.mark.parametrize("shape", [(390, 530), (20, 900), (1100, 3)])
def test_what_is_left_alone_comes_back_exactly(shape):
    original = textured(*shape)
    assert np.array_equal(restored(original, np.copy), original)


def test_a_recoloured_picture_has_its_detail_in_the_new_colours():
    def at_dusk(picture):
        return np.rint(picture * [0.8, 0.5, 0.3] + [20, 5, 30]).astype("u1")

    original = textured()
    enlarged = resized(at_dusk(resized(original, SMALL, "bicubic")), original.shape[:2], "bicubic")
    ours, theirs = (
        np.abs(each.astype(int) - at_dusk(original)).mean()
        for each in (restored(original, at_dusk), enlarged)
    )
    assert ours < 1 < 5 < theirs


def test_what_is_painted_over_does_not_show_through():
    def striped(picture):
        picture = picture.copy()
        picture[:, 32:] = 128 + 100 * np.sin(np.arange(len(picture)))[:, None, None]
        return picture

    result = restored(original := textured(), striped)
    assert np.array_equal(result[:, :200], original[:, :200])
    assert grain(result[:, 330:]) < 0.05 * grain(original)


def test_16_bits_keep_their_detail_in_the_targets_window():
    original = textured()[:, :, :1].astype("u2") * 16 + 7
    style = Style(None, 1, DomainFormat(channels=1, window=(1000, 9190)))
    result = restored(original, lambda small: 2 * small + 1000, style, (0, 4095))
    assert np.abs(result - (2.0 * original + 1000)).max() <= 2


def test_the_command_and_python_agree_at_each_scale(models, tmp_path, capsys, monkeypatch):
    Image.fromarray(original := textured()).save(tmp_path / "in.png")
    seen, translate = [], Model.translate

    def noted(model, pictures, *rest):
        seen.append(pictures.shape[1:3])
        return translate(model, pictures, *rest)

    monkeypatch.setattr(Model, "translate", noted)
    command = "translate", models / "santa", tmp_path / "in.png", "--out", tmp_path / "out.png"
    for scale in ("trained", 96):
        call(capsys, *command, "--scale", scale)
        expected = i2i.load(models / "santa")(original, scale=scale)
        assert np.array_equal(Image.open(tmp_path / "out.png"), expected)
    assert seen == [(64, 64), (64, 64), (96, 96), (96, 96)]
    for wrong in ("3", "huge", "9" * 5000):
        assert "trained, native or a number" in refusal(*command, "--scale", wrong)


def test_each_image_can_have_its_own_theta(models):
    model, batch = i2i.load(models / "santa"), np.stack([textured(64, 64)] * 2)
    expected = [model(batch[0], theta=theta) for theta in (0.25, 1)]
    assert not np.array_equal(*expected)
    assert np.array_equal(model(batch, theta=np.array([0.25, 1])), expected)
    assert np.array_equal(model(list(batch), theta=[0.25, 1]), expected)
    with pytest.raises(i2i.UserError, match="but 3 values of theta"):
        model(batch, theta=[0, 0.5, 1])
