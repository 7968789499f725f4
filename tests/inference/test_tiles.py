import functools
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from i2i.inference.model import Model
from i2i.inference.optimise import optimise_for_inference
from i2i.methods.registry import METHODS
from i2i.models.card import WEIGHTS, ModelCard
from i2i.models.files import snapshot, write_model
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from tests.support import CPU, TINY, run


@functools.cache
def model_of(method):
    own, size = METHODS[method](**TINY[method]), 128
    with torch.random.fork_rng():
        torch.manual_seed(0)
        translator = own.implementation().translator_class(own, size, 2)
    optimise_for_inference(translator, Execution(CPU))
    for weight in translator.parameters() if method != "srit" else ():
        weight.mul_(30)  # Its first weights give a flat grey.
    card = ModelCard(method=method, size=size, domains=["A", "B"], settings=own.model_dump())
    return Model(card, translator, Execution(CPU))


def uneven(height, width, seed=0):
    """No tile's statistics are those of the whole."""
    ramp = np.linspace(0, 1, height)[:, None, None] * np.linspace(0, 1, width)[:, None]
    return np.float32(255 * ramp * np.random.RandomState(seed).rand(height, width, 3))[None]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.sampled_from(list(METHODS)),
    st.integers(2, 150),
    st.integers(65, 200),
    st.sampled_from([16, 32, 64]),
)
def test_tiles_give_the_untiled_result(method, height, width, side):
    model, picture = model_of(method), uneven(height, width)
    whole = model.translate(picture, style := model.style("B"))
    with (
        mock.patch("i2i.inference.model.untiled_pixels", lambda _: 0),
        mock.patch.multiple("i2i.inference.tiles", TILE_SIDE=2 * side, LEAST_TILE_SIDE=side // 4),
    ):
        tiled = model.translate(picture, style)
    assert whole.std() > 5
    assert np.abs(tiled - whole).max() < 0.5  # At every pixel, so there is no seam either.


MEASURED = """
import resource, sys
from i2i.cli import main
main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_feature_maps(tmp_path):
    model = model_of("santa")
    weights = {WEIGHTS: snapshot(model.translator.state_dict())}
    write_model(Location.of(tmp_path / "model"), model.card, weights)

    def peak_bytes(side):
        Image.linear_gradient("L").resize((side, side)).convert("RGB").save(tmp_path / "a.jpg")
        flags = ["--out", tmp_path / "out", "--scale=native", "--device=cpu"]
        done = run(
            sys.executable,
            "-c",
            MEASURED,
            "translate",
            tmp_path / "model",
            tmp_path / "a.jpg",
            *flags,
        )
        assert Image.open(tmp_path / "out/a.png").size == (side, side)
        return int(done.stdout) * (1 if sys.platform == "darwin" else 1024)

    # At this rate, 100 million pixels and the program itself stay under 4 GB.
    assert peak_bytes(3000) - peak_bytes(1100) < 25 * (3000**2 - 1100**2)
