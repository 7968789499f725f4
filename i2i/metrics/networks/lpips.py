"""LPIPS diversity: the mean perceptual distance over all pairs of one source's outputs."""

from importlib.resources import files
from typing import Any, Literal

import torch
from torch import Tensor

from i2i.data.images.tensors import from_pixels
from i2i.metrics.networks.features import tensors_of
from i2i.nn.torch_files import read_checkpoint
from i2i.storage.weights import WeightsFile

NORM_GUARD = 1e-8


class Lpips:
    """The LPIPS distance, with one of its two networks."""

    def __init__(
        self, name: Literal["alex", "vgg"], weights: WeightsFile, device: torch.device
    ) -> None:
        # The public class would download the backbone by itself, and takes no file.
        from torchmetrics.functional.image.lpips import ScalingLayer, _NoTrainLpips

        with torch.device("meta"):  # Drawing random weights for a whole VGG takes seconds.
            network: Any = _NoTrainLpips(net=name, pnet_rand=True, pretrained=False)
        network.to_empty(device="cpu")
        network.scaling_layer = ScalingLayer()
        layers = files("torchmetrics.functional.image") / "lpips_models" / f"{name}.pth"
        for key, weight in read_checkpoint(layers.read_bytes()).items():
            network.get_parameter(key).copy_(weight)
        backbone = network.net
        with tensors_of(weights, f"torchvision's {name} network") as tensors:
            # Its `slice3.10.weight` is torchvision's `features.10.weight`.
            names = {key: f"features.{key.partition('.')[2]}" for key in backbone.state_dict()}
            backbone.load_state_dict({key: tensors[name] for key, name in names.items()})
        self.network = network.to(device)

    def diversity(self, outputs: Tensor) -> Tensor:
        """Returns the mean distance over all pairs of one source's outputs, given as pixels.

        Each layer's distance is a weighted square, whose mean over pairs is twice a variance. So
        ten outputs take ten passes, and not two for each of 45 pairs.
        """
        network = self.network
        layers = network.net(network.scaling_layer(from_pixels(outputs)))
        units = (x * (x.square().sum(dim=1, keepdim=True) + NORM_GUARD).rsqrt() for x in layers)
        spreads = (2 * x.var(dim=0, keepdim=True) for x in units)
        return torch.stack([w(x).mean() for w, x in zip(network.lins, spreads, strict=True)]).sum()
