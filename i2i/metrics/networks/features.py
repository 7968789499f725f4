"""Pretrained networks, from pixels (levels; batch, height, width, colour) to features."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models.inception import BasicConv2d, Inception3
from torchvision.transforms.functional import normalize

from i2i.data.images.transforms import Filter, View
from i2i.errors import UserError
from i2i.methods.authors import Rules, rename
from i2i.methods.base import Tensors
from i2i.nn.pretrained import IMAGENET_DEVIATION, IMAGENET_MEAN
from i2i.nn.torch_files import read_checkpoint
from i2i.runtime.environment import hidden_package
from i2i.storage.weights import WeightsFile

INCEPTION_SIDE = 299
DINO_PATCH = 14
DINO_GRID = 16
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


@contextmanager
def tensors_of(weights: WeightsFile, network: str) -> Iterator[Tensors]:
    """Reads a weights file, and explains any error while its tensors are loaded.

    Of a torch checkpoint, nothing but tensors is unpickled.
    """
    path = weights.path
    try:
        safe = path.suffix == ".safetensors"
        yield load_file(path) if safe else read_checkpoint(path.read_bytes())
    except Exception as error:  # A damaged or foreign file can fail in any way.
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{path} does not hold the weights of {network}: {cause}") from error


class FeatureNetwork(ABC):
    """One protocol's features, for FID, KID, precision and recall."""

    filter: ClassVar[Filter] = "bilinear"
    """The filter that brings real images to the size of the outputs."""
    resize: ClassVar[str]
    classifier: nn.Module | None = None
    """The layer that turns the features into the logits of the Inception Score."""

    def __init__(self, weights: WeightsFile, device: torch.device) -> None:
        self.device = device

    @abstractmethod
    def __call__(self, pixels: Tensor) -> Tensor:
        """A row of features for each image."""

    def resize_rule(self, view: View) -> str:
        """Describes how images are resized on their way to the network."""
        first = {
            "square": f"{view.filter} to {view.size}",
            "short_side": f"{view.filter} to a short side of {view.size}, cut to its middle",
            "native": f"not at all, cut to the middle {view.size}",
        }
        return f"{first[view.image_format.fit]}, then {self.resize}"


class Inception(FeatureNetwork):
    """The features of torchvision's Inception-v3."""

    resize = f"bilinear to {INCEPTION_SIDE}"

    def __init__(self, weights: WeightsFile, device: torch.device) -> None:
        super().__init__(weights, device)
        with torch.device("meta"):
            network = Inception3(aux_logits=False, init_weights=False)
        with tensors_of(weights, "torchvision's Inception-v3") as tensors:
            network.load_state_dict(rename(tensors, [(r"^AuxLogits\.", None)]), assign=True)
        for layer in network.eval().modules():
            if isinstance(layer, BasicConv2d):
                layer.conv, layer.bn = fuse_conv_bn_eval(layer.conv, layer.bn), nn.Identity()
        self.network = network.requires_grad_(False).to(device, memory_format=torch.channels_last)
        self.classifier, network.fc = network.fc, nn.Identity()

    def __call__(self, pixels: Tensor) -> Tensor:
        # A GPU's TF32 leaves FID as it is. bfloat16 would move it by more than half a percent.
        return self.network(_prepare(pixels.to(self.device), INCEPTION_SIDE))


class TensorFlowInception(FeatureNetwork):
    """The features of the Inception of 2015, as torch-fidelity has it."""

    filter = "bicubic"  # The papers that use this protocol resize their real images so.
    resize = "TensorFlow 1's bilinear to 299"

    def __init__(self, weights: WeightsFile, device: torch.device) -> None:
        from torch_fidelity import FeatureExtractorInceptionV3

        super().__init__(weights, device)
        with tensors_of(weights, "torch-fidelity's Inception-v3") as tensors:
            # Given the file itself, torch-fidelity would unpickle whatever is in it.
            torch.save(tensors, plain := io.BytesIO())
            plain.seek(0)
            network = FeatureExtractorInceptionV3("fidelity", ["2048"], plain)
        self.network = network.to(device, memory_format=torch.channels_last)
        self.classifier, network.fc.bias = network.fc, None  # Its score leaves the bias out.

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.network(_in_colour(pixels.to(self.device)).round().byte())[0]


class Tokens(NamedTuple):
    """What one pass of DINOv2 gives for a batch."""

    whole: Tensor
    """The class token of each image."""
    patches: Tensor
    """A token of unit length for each patch of each image."""


class Dino(FeatureNetwork):
    """The features of DINOv2-small."""

    resize = f"bilinear to {DINO_GRID * DINO_PATCH}"

    def __init__(self, weights: WeightsFile, device: torch.device, grid: int = DINO_GRID) -> None:
        with hidden_package("wandb"):  # timm would import it, and it makes folders as it loads.
            import timm  # Slow to import, and the other protocols have no use for it.
            from timm.layers import resample_abs_pos_embed

        super().__init__(weights, device)
        self.side = grid * DINO_PATCH
        with torch.device("meta"):
            network = timm.create_model("vit_small_patch14_dinov2", img_size=self.side)
        with tensors_of(weights, "facebook/dinov2-small") as tensors:
            own = rename(tensors, DINO_TO_TIMM)
            for query in [key for key in own if ".query." in key]:
                parts = [own.pop(query.replace("query", p)) for p in ("query", "key", "value")]
                own[query.replace("query", "qkv")] = torch.cat(parts)
            # From the protocol's own grid up, this is what the hub's model does.
            smooth = grid < DINO_GRID
            own["pos_embed"] = resample_abs_pos_embed(
                own["pos_embed"], [grid] * 2, antialias=smooth
            )
            network.load_state_dict(own, assign=True)
        self.network = network.eval().requires_grad_(False).to(device)
        self.half = device.type == "cuda"

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.tokens(pixels).whole

    def tokens(self, pixels: Tensor) -> Tokens:
        """Returns the images' class tokens and patch tokens."""
        images = _prepare(pixels.to(self.device), self.side)
        # Not bfloat16, whose rounding is as large as the distance between two like pictures.
        with torch.autocast(self.device.type, torch.float16, enabled=self.half):
            tokens = self.network.forward_features(images).float()  # type: ignore[operator]
        # The first is copied, since a view would hold on to the patches.
        return Tokens(tokens[:, 0].clone(), F.normalize(tokens[:, 1:], dim=2))


PROTOCOLS: dict[str, type[FeatureNetwork]] = {
    "stargan": Inception,
    "fidelity": TensorFlowInception,
    "dino": Dino,
}


def resize(pixels: Tensor, width: int, height: int, mode: Filter) -> Tensor:
    """Resizes as Pillow does, but on the device: across, then down, and rounded after each.

    The result is (image, channel, height, width), from 0 to 1.
    """
    images = _in_colour(pixels)
    for size in ((images.shape[2], width), (height, width)):
        images = F.interpolate(images, size, mode=mode, antialias=True)
        images.add_(0.5).floor_().clamp_(0, 255)
    return images / 255


def _in_colour(pixels: Tensor) -> Tensor:
    return pixels.expand(-1, -1, -1, 3).permute(0, 3, 1, 2).float()


def _prepare(pixels: Tensor, side: int) -> Tensor:
    return normalize(resize(pixels, side, side, "bilinear"), IMAGENET_MEAN, IMAGENET_DEVIATION)
