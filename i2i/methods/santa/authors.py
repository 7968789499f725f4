"""Reads the state dict of the authors' generator."""

from collections.abc import Mapping
from typing import Any

from i2i.methods.authors import Rules, rename
from i2i.methods.base import Imported

PAPER_SIZE = 256  # The generator is fully convolutional, so its weights do not tell.
RULES: Rules = [
    (r"\.filt$", None),
    (r"^domain_embedding\.weight", "codes"),
    (r"^encoder\.1\.", "from_image."),
    (r"^encoder\.4\.", "down.0."),
    (r"^encoder\.8\.", "down.1."),
    *((rf"^encoder\.{12 + block}\.", f"blocks.{block}.") for block in range(4)),
    (r"^decoder\.([0-4])\.", r"styled_blocks.\1."),
    (r"^decoder\.6\.", "up.0."),
    (r"^decoder\.7\.", "up_norms.0."),
    (r"^decoder\.10\.", "up.1."),
    (r"^decoder\.11\.", "up_norms.1."),
    (r"^decoder\.14\.", "to_image."),
    (r"conv_block\.1\.", "conv1."),
    (r"conv_block\.2\.", "norm1."),
    (r"conv_block\.5\.", "conv2."),
    (r"conv_block\.6\.", "norm2."),
    (r"(from_image|down\.\d|up\.\d|conv\d)\.bias$", None),  # A norm follows, which cancels it.
    (r"^", "generator."),
]


def from_authors(checkpoint: Mapping[str, Any]) -> Imported | None:
    """Converts the authors' generator, or returns None if the checkpoint is not that."""
    weights = rename(checkpoint, RULES)
    if "generator.codes" not in weights:
        return None
    width, channels, *_ = weights["generator.from_image.weight"].shape
    settings = {"width": width, "code_size": weights["generator.codes"].shape[1]}
    return Imported(settings, PAPER_SIZE, 2, weights, channels)
