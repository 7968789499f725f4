"""Lets a translator take any height and width, by mirroring the image's edges."""

import torch
from torch import Tensor

from i2i.methods.translator import Translator

LEAST_INNER_SIDE = 4  # Reflection and instance norm need a few pixels at the narrowest layer.


def mirrored(length: int, multiple: int) -> Tensor:
    """Returns indices that pad a side to a length that the network takes, by mirroring it."""
    steps = torch.sym_max((length + multiple - 1) // multiple, LEAST_INNER_SIDE)
    turn = torch.arange(steps * multiple) % torch.full((), 2 * length)
    return torch.minimum(turn, 2 * length - 1 - turn)


def at_any_size(translator: Translator, images: Tensor, code: Tensor) -> Tensor:
    """Translates images of any height and width."""
    height, width = images.shape[2:]
    rows, columns = (
        mirrored(n, translator.side_multiple).to(images.device) for n in (height, width)
    )
    # Cut as pixels, which keeps the channels last.
    padded = images.permute(0, 2, 3, 1).index_select(1, rows).index_select(2, columns)
    outputs = translator.decode(translator.encode(padded.permute(0, 3, 1, 2)), code)
    return outputs[:, :, :height, :width]
