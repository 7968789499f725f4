"""A convolution whose weights never change, which lets a CPU prepare them once.

Torch rearranges a kernel for the CPU's vector units on every call. For a wide layer on a small
feature map, that takes longer than the convolution does.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling


class FrozenConv(nn.Module):
    """A square convolution with a bias, padded so that only its stride changes a map's size."""

    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, *, relu: bool) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(outputs, inputs, kernel, kernel))
        self.register_buffer("bias", torch.zeros(outputs))
        self.stride, self.padding, self.relu = stride, kernel // 2, relu
        self.precision: torch.dtype | None = None
        self.packed: dict[tuple[str, torch.dtype], Tensor] = {}
        self.register_load_state_dict_post_hook(_forget_packed_weights)

    def __getstate__(self) -> dict[str, Any]:
        """A copy packs its weights again, since packed ones cannot be copied."""
        return super().__getstate__() | {"packed": {}}

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.precision or self.weight.dtype)
        if _can_pack(x):
            return _PackedConvolution.apply(x, self)
        y = F.conv2d(x, self.weight.to(x.dtype), self.bias.to(x.dtype), self.stride, self.padding)
        return F.relu(y) if self.relu else y


class _PackedConvolution(torch.autograd.Function):
    """The layer through oneDNN. Its gradient is a second convolution with packed weights."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FrozenConv) -> Tensor:
        key = "forward", x.dtype
        if key not in layer.packed:
            layer.packed[key] = _pack(layer.weight, x, layer.stride, layer.padding)
        bias = layer.bias.to(x.dtype)
        y = _convolve(x, layer.packed[key], bias, layer.stride, layer.padding, layer.relu)
        ctx.layer, ctx.shape = layer, x.shape
        ctx.save_for_backward(y if layer.relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer, stride = ctx.layer, ctx.layer.stride
        if layer.relu:
            gradient = torch.ops.aten.threshold_backward(gradient, *ctx.saved_tensors, 0)
        taps = -(-layer.weight.shape[2] // stride)
        padding, first = taps - 1 - layer.padding // stride, layer.padding % stride
        key = "backward", gradient.dtype
        if key not in layer.packed:
            layer.packed[key] = _pack(_transposed(layer.weight, stride), gradient, 1, padding)
        phases = _convolve(gradient, layer.packed[key], None, 1, padding, relu=False)
        whole = F.pixel_shuffle(phases, stride) if stride > 1 else phases
        return whole[:, :, first : first + ctx.shape[2], first : first + ctx.shape[3]], None


def _transposed(weight: Tensor, stride: int) -> Tensor:
    """The kernel of the input's gradient, with a channel for each pixel of a stride's square."""
    spare = -weight.shape[2] % stride
    phases = F.pixel_unshuffle(F.pad(weight, [0, spare, 0, spare]), stride)
    return phases.transpose(0, 1).flip(2, 3)


def _can_pack(x: Tensor) -> bool:
    if is_compiling() or x.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and _packs_bfloat16())


def _packs_bfloat16() -> bool:
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _pack(weight: Tensor, x: Tensor, stride: int, padding: int) -> Tensor:
    weight = weight.to(x.dtype).contiguous(memory_format=torch.channels_last)
    return torch.ops.mkldnn._reorder_convolution_weight(
        weight, [padding] * 2, [stride] * 2, [1, 1], 1, list(x.shape)
    )


def _convolve(
    x: Tensor, packed: Tensor, bias: Tensor | None, stride: int, padding: int, relu: bool
) -> Tensor:
    x, activation = x.contiguous(memory_format=torch.channels_last), "relu" if relu else "none"
    return torch.ops.mkldnn._convolution_pointwise(
        x, packed, bias, [padding] * 2, [stride] * 2, [1, 1], 1, activation, [], ""
    )


def _forget_packed_weights(layer: FrozenConv, _: object) -> None:
    layer.packed.clear()
