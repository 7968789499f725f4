"""Reads the checkpoints of SRIT's and StarGAN v2's programs."""

from collections.abc import Mapping
from typing import Any

import torch

from i2i.errors import UserError
from i2i.methods.authors import Rules, rename
from i2i.methods.base import Imported, Tensors

GENERATOR: Rules = [
    (r"conv1\.bias$", None),  # A norm follows, which cancels it.
    (r"conv1x1", "shortcut"),
    (r"^from_rgb", "from_image"),
    (r"^encode", "blocks"),
    (r"^decode", "styled_blocks"),
    (r"^to_rgb\.0", "norm"),
    (r"^to_rgb\.2", "to_image"),
]


def from_authors(checkpoint: Mapping[str, Any]) -> Imported | None:
    """Converts the authors' networks, or returns None if the checkpoint is not those."""
    if not {"generator", "mapping_network", "style_encoder"} <= checkpoint.keys():
        return None
    generator = rename(checkpoint["generator"], GENERATOR)
    mapping = rename(checkpoint["mapping_network"], [("^unshared", "heads")])
    style_encoder = _style_encoder(checkpoint["style_encoder"])
    # Size 2ⁿ has n − 2 blocks in both. With masks, the generator has one more.
    blocks = _count(style_encoder, "blocks")
    if _count(generator, "blocks") == blocks + 1 or any("hpf" in key for key in generator):
        raise UserError(
            "This checkpoint has high-pass skips (w_hpf > 0), which need the landmark masks of a "
            "separate face network. Only checkpoints trained with w_hpf = 0 can be imported."
        )
    settings = {
        "width": len(generator["from_image.weight"]),
        "max_width": len(style_encoder["to_vector.weight"]),
        "mapping_width": len(mapping["shared.0.weight"]),
        "latent_size": mapping["shared.0.weight"].shape[1],
        "style_size": generator["styled_blocks.0.norm1.fc.weight"].shape[1],
    }
    networks = {"generator": generator, "mapping": mapping, "style_encoder": style_encoder}
    weights = {f"{name}.{key}": net[key] for name, net in networks.items() for key in net}
    channels = generator["from_image.weight"].shape[1]
    return Imported(settings, 2 ** (blocks + 2), _count(mapping, "heads"), weights, channels)


def trunk_rules(prefix: str, blocks: int) -> Rules:
    """Returns the rules that rename the authors' critic or style encoder."""
    return [
        (r"conv1x1", "shortcut"),
        (rf"^{prefix}\.0\.", "from_image."),
        *((rf"^{prefix}\.{block + 1}\.", f"blocks.{block}.") for block in range(blocks)),
        (rf"^{prefix}\.{blocks + 2}\.", "to_vector."),
    ]


def _style_encoder(authors: Tensors) -> Tensors:
    blocks = sum(key.endswith("conv2.weight") for key in authors)
    weights = rename(authors, trunk_rules("shared", blocks))
    domains = range(_count(weights, "unshared"))
    for kind in ("weight", "bias"):
        weights[f"heads.{kind}"] = torch.cat([weights.pop(f"unshared.{d}.{kind}") for d in domains])
    return weights


def _count(weights: Tensors, prefix: str) -> int:
    return len({key.split(".")[1] for key in weights if key.startswith(f"{prefix}.")})
