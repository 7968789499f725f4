"""Figures measured on the authors' programs in float64, and the rule for their inputs."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

SANTA = json.loads((Path(__file__).parent / "santa.json").read_text())
SRIT = json.loads((Path(__file__).parent / "srit.json").read_text())
CUT = json.loads((Path(__file__).parent / "cut.json").read_text())


def _random(name):
    return np.random.RandomState(zlib.crc32(f"0/{name}".encode()))


def normal(name, shape):
    return torch.from_numpy(_random(name).standard_normal(shape))


def images(name, shape):
    return torch.from_numpy(_random(name).uniform(-1, 1, shape))


def places(name, among, count):
    return torch.from_numpy(_random(name).permutation(among)[:count])


def authors_weights(layout, network):
    weights = {key: torch.ones(shape) for key, shape in layout[network]["buffers"].items()}
    for key, shape in layout[network]["parameters"].items():
        values = normal(f"{network}/{key}", shape)
        if values.ndim > 1:
            weights[key] = values / math.sqrt(values[0].numel())
        else:
            weights[key] = values / 10 + key.endswith("weight")
    return weights


def digest(tensor):
    tensor = tensor.detach().double()
    probe = (tensor * normal("probe", tensor.shape)).sum() / math.sqrt(tensor.numel())
    return {
        "mean": tensor.mean().item(),
        "rms": tensor.square().mean().sqrt().item(),
        "probe": probe.item(),
    }


def close(expected):
    return pytest.approx(expected, rel=1e-6, abs=0)


def srit_checkpoint():
    networks = ("generator", "mapping_network", "style_encoder")
    return {name: authors_weights(SRIT["small"]["layout"], name) for name in networks}
