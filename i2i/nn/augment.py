"""Changes to a critic's inputs that a gradient can pass through (Zhao et al., NeurIPS 2020).

Real and generated images get them alike, so the critic cannot learn its few real images by heart,
and the generator is not taught to copy the changes.
"""

import torch
from torch import Tensor

DRAWS = 4
CUTOUT = 0.3  # Of the side.


def augment(images: Tensor, draws: Tensor) -> Tensor:
    """Changes brightness and saturation, and adds a grey square.

    `draws` has a row in [0, 1) for each image.
    """
    brightness, saturation, row, column = draws.T[:, :, None, None, None]
    grey = images.mean(dim=1, keepdim=True)
    images = grey + 2 * saturation * (images - grey) + (brightness - 0.5)
    side = images.shape[2]
    places = (torch.arange(side, device=images.device) + 0.5) / side
    kept = ((places[:, None] - row).abs() > CUTOUT / 2) | ((places - column).abs() > CUTOUT / 2)
    return images * kept
