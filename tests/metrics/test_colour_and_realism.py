"""The scores that a model trained against ImageNet features cannot flatter."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from i2i.data.demo import scenes, textures
from i2i.methods.santa.settings import SantaSettings
from i2i.metrics.colour import colour_distance, sample_colours
from i2i.metrics.health import symptoms
from i2i.metrics.scores import Scores, choose
from tests.support import call, draw_folders, refusal


@pytest.mark.parametrize(
    ("rgb", "published"),
    [((255, 0, 0), (80.09, 67.2)), ((0, 0, 255), (79.19, -107.86)), ((90,), (0, 0))],
)
def test_colours_are_cielabs(rgb, published):
    pixels = torch.tensor(rgb, dtype=torch.uint8).expand(1, 5, 9, -1)
    assert sample_colours(pixels)[0, 0].tolist() == pytest.approx(published, abs=0.1)


def test_a_cast_is_measured_and_warned_of():
    pictures = [textures.paint(scenes.scene("any", "any", n), "summer") for n in range(40)]
    first, second = sample_colours(torch.tensor(np.stack(pictures))).chunk(2)
    assert colour_distance(first, first + torch.tensor([3, -4])) == pytest.approx(5, rel=0.02)
    chance, cast = (colour_distance(first + shift, second) for shift in (0, 6))

    def warnings(colour):
        scores = Scores(fid=0, kid=0, kid_error=0, colour=colour, input_colour=chance)
        return symptoms(scores, {}, SantaSettings())

    assert not warnings(chance + 1) and "colour cast" in warnings(cast)[0].problem


def test_dino_picks_the_winner_where_it_was_measured():
    by_inception = {
        name: Scores(fid=0, kid=kid, kid_error=0.1, structure=0)
        for name, kid in (("flattered", 1), ("real", 2))
    }
    by_dino = {
        name: scores.model_copy(update={"dino_kid": 9 - scores.kid, "dino_kid_error": 0.1})
        for name, scores in by_inception.items()
    }
    assert [choose(each, "structure") for each in (by_inception, by_dino)] == ["flattered", "real"]


@pytest.mark.slow
def test_score_with_inputs_adds_structure_and_the_untranslated(pretrained, tmp_path, capsys):
    draw_folders(tmp_path, {"inputs/deep": 3, "real": 3})
    real, inputs, fake = (tmp_path / name for name in ("real", "inputs", "fake"))
    (fake / "deep").mkdir(parents=True)
    for file in (inputs / "deep").iterdir():
        Image.open(file).save(fake / "deep" / f"{file.stem}.bmp")
    copied = call(capsys, "score", real, fake, "--inputs", inputs)
    assert copied["structure"] == pytest.approx(0, abs=1e-6)
    for score in ("fid", "kid", "colour"):
        assert copied["untranslated"][score] == pytest.approx(copied[score], rel=1e-4)

    (fake / "deep/0.bmp").rename(fake / "deep/1.png.bmp")  # Now the wrong input's output.
    assert call(capsys, "score", real, fake, "--inputs", inputs)["structure"] > 0.01
    shutil.copy(real / "0.png", fake / "stray.png")
    assert "stray.png has no input" in refusal("score", real, fake, "--inputs", inputs)
