"""Lets a translator take any height and width, by mirroring the image's edges."""

import torch
from torch import Tensor

from i2i.methods.translator import Translator


def mirrored(length: int, translator: Translator) -> Tensor:
    """Returns indices that pad a side to a length that the translator takes, by mirroring it."""
    multiple = translator.side_multiple
    steps = torch.sym_max((length + multiple - 1) // multiple, translator.least_multiples)
    turn = torch.arange(steps * multiple) % torch.full((), 2 * length)
    return torch.minimum(turn, 2 * length - 1 - turn)


def at_any_size(translator: Translator, images: Tensor, code: Tensor) -> Tensor:
    """Translates images of any height and width."""
    height, width = images.shape[2:]
    rows, columns = (mirrored(n, translator).to(images.device) for n in (height, width))
    # Cut as pixels, which keeps the channels last.
    padded = images.permute(0, 2, 3, 1).index_select(1, rows).index_select(2, columns)
    outputs = translator.decode(translator.encode(padded.permute(0, 3, 1, 2)), code)
    return outputs[:, :, :height, :width]
