"""Renaming the tensors of the authors' checkpoints."""

import re
from collections.abc import Mapping, Sequence

from torch import Tensor

Rules = Sequence[tuple[str, str | None]]


def rename(weights: Mapping[str, Tensor], rules: Rules) -> dict[str, Tensor]:
    """Applies each (pattern, replacement) in turn. A replacement of None drops the tensor."""
    renamed = {}
    for key, tensor in weights.items():
        key = key.removeprefix("module.")
        for pattern, replacement in rules:
            if replacement is not None:
                key = re.sub(pattern, replacement, key)
            elif re.search(pattern, key):
                break
        else:
            renamed[key] = tensor
    return renamed
