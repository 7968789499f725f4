"""A translator made quick for inference, by the means that training uses."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from i2i.methods.translator import Translator
from i2i.nn.conv import set_precision
from i2i.runtime.compilation import compiled
from i2i.runtime.device import Execution
from i2i.runtime.memory import inference_batch


def optimise_for_inference(translator: Translator, execution: Execution) -> Translator:
    """Moves a translator to its device and precision, in place, and compiles it if that is asked
    for.

    A compiled one is for images of the size that it was trained at.
    """
    translator.to(execution.device, torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]
    set_precision(translator, execution.precision)
    if execution.compile:
        full = inference_batch(execution.device, translator.view.size)
        for name in ("encode", "decode"):
            setattr(translator, name, _compiled_for(full, getattr(translator, name)))
    return translator.requires_grad_(False)


def _compiled_for(batch: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """A last, shorter batch runs eagerly: it would never repay a compilation of its own."""
    quick = compiled(function)

    def by_batch_size(*arguments: Any) -> Any:
        images = tree_leaves(arguments)[0]
        return (quick if len(images) == batch else function)(*arguments)

    return by_batch_size
