"""The distance between the colours of two sets of images.

Pretrained features barely see a colour cast, so FID and KID can be good while every sky is green.
"""

import torch
from torch import Tensor

SAMPLED_SIDE = 16
HUES = 12
QUANTILES = 200
# From linear sRGB to CIE XYZ, with each row divided by the white point D65.
RGB_TO_XYZ = [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]]


def sample_colours(pixels: Tensor) -> Tensor:
    """Returns CIELAB's a* and b* at an even grid of places, laid out as (image, place, axis)."""
    rows, columns = (
        (2 * torch.arange(SAMPLED_SIDE, device=pixels.device) + 1) * side // (2 * SAMPLED_SIDE)
        for side in pixels.shape[1:3]
    )
    rgb = pixels[:, rows][:, :, columns].flatten(1, 2).expand(-1, -1, 3).float() / 255
    linear = torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = linear @ linear.new_tensor(RGB_TO_XYZ).T
    x, y, z = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 4 / 29).unbind(dim=-1)
    return torch.stack([500 * (x - y), 200 * (y - z)], dim=-1)


def colour_distance(first: Tensor, second: Tensor) -> float:
    """Returns how far one set's colours must move to match the other's, along the worst hue.

    This is the max-sliced Wasserstein distance. A cast that moves every colour by 5 CIELAB units
    gives about 5.
    """
    angles = torch.arange(HUES, device=first.device) * torch.pi / HUES
    directions = torch.stack([angles.cos(), angles.sin()])

    def quantiles(colours: Tensor) -> Tensor:
        rising = (colours.reshape(-1, 2) @ directions).sort(dim=0).values
        return rising[(2 * torch.arange(QUANTILES) + 1) * len(rising) // (2 * QUANTILES)]

    return (quantiles(first) - quantiles(second)).abs().mean(dim=0).max().item()
