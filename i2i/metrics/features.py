"""Pretrained networks, from pixels (uint8; batch, height, width, colour) to features."""

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models.inception import BasicConv2d, Inception3
from torchvision.transforms.functional import normalize

from i2i.methods.authors import Rules, rename
from i2i.metrics.weights import DINO, INCEPTION

IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_DEVIATION = [0.229, 0.224, 0.225]
DINO_PATCH = 14
DINO_TO_TIMM: Rules = [
    (r"mask_token", None),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer", "blocks"),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
]


class Inception:
    """The pooled features of the `stargan` protocol."""

    def __init__(self, device: torch.device) -> None:
        with torch.device("meta"):
            network = Inception3(aux_logits=False, init_weights=False)
        network.fc = nn.Identity()
        weights = rename(load_file(INCEPTION.fetch()), [(r"^(fc|AuxLogits)\.", None)])
        network.load_state_dict(weights, assign=True)
        for layer in network.eval().modules():
            if isinstance(layer, BasicConv2d):
                layer.conv, layer.bn = fuse_conv_bn_eval(layer.conv, layer.bn), nn.Identity()
        self.network = network.to(device, memory_format=torch.channels_last)
        self.device = device

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        # A GPU's TF32 leaves FID as it is. bfloat16 would move it by more than half a percent.
        return self.network(_prepare(pixels.to(self.device), 299))


class Dino:
    """DINOv2's patch features, each of unit length."""

    def __init__(self, device: torch.device, grid: int) -> None:
        import timm  # Slow to import, and `i2i score` has no use for it.
        from timm.layers import resample_abs_pos_embed

        self.side = grid * DINO_PATCH
        weights = rename(load_file(DINO.fetch()), DINO_TO_TIMM)
        for query in [key for key in weights if ".query." in key]:
            parts = [
                weights.pop(query.replace("query", part)) for part in ("query", "key", "value")
            ]
            weights[query.replace("query", "qkv")] = torch.cat(parts)
        weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], [grid, grid])
        with torch.device("meta"):
            network = timm.create_model("vit_small_patch14_dinov2", img_size=self.side)
        network.load_state_dict(weights, assign=True)
        self.network = network.eval().to(device)
        self.half = device.type == "cuda"
        self.device = device

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        images = _prepare(pixels.to(self.device), self.side)
        # Not bfloat16, whose rounding is as large as the distance between two like pictures.
        with torch.autocast(self.device.type, torch.float16, enabled=self.half):
            tokens = self.network.forward_features(images)  # type: ignore[operator]
        return F.normalize(tokens[:, 1:].float(), dim=2)


def _prepare(pixels: Tensor, side: int) -> Tensor:
    """Pillow's bilinear resize on the device: across, then down, and rounded after each."""
    images = pixels.permute(0, 3, 1, 2).float()
    for size in ((images.shape[2], side), (side, side)):
        images = F.interpolate(images, size, mode="bilinear", antialias=True).add_(0.5).floor_()
    return normalize(images / 255, IMAGENET_MEAN, IMAGENET_DEVIATION)
