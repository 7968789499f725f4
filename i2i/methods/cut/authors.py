"""Reads the state dict of the authors' generator, which is the same for CUT and FastCUT."""

from collections.abc import Mapping
from typing import Any

from i2i.methods.authors import Rules, rename
from i2i.methods.base import Imported
from i2i.methods.cut.networks import BLOCKS

PAPER_SIZE = 256  # The generator is fully convolutional, so its weights do not tell.
RULES: Rules = [
    (r"\.filt$", None),
    (r"^model\.1\.", "from_image."),
    (r"^model\.4\.", "down.0."),
    (r"^model\.8\.", "down.1."),
    *((rf"^model\.{12 + block}\.", f"blocks.{block}.") for block in range(BLOCKS)),
    (r"^model\.22\.", "up.0."),
    (r"^model\.26\.", "up.1."),
    (r"^model\.30\.", "to_image."),
    (r"conv_block\.1\.", "conv1."),
    (r"conv_block\.5\.", "conv2."),
    (r"(from_image|up\.\d|conv\d)\.bias$", None),  # A norm follows, which cancels it.
    (r"^", "generator."),
]


def from_authors(checkpoint: Mapping[str, Any]) -> Imported | None:
    """Converts the authors' generator, or returns None if the checkpoint is not that."""
    weights = rename(checkpoint, RULES)
    if not {"generator.from_image.weight", "generator.to_image.weight"} <= weights.keys():
        return None
    width, channels, *_ = weights["generator.from_image.weight"].shape
    return Imported({"width": width}, PAPER_SIZE, 2, weights, channels)
