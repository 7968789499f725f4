"""A segmenter whose answers are known: each pixel's class is its nearest colour."""

import torch

from i2i.metrics.networks.segmentation import CITYSCAPES


class NearestColour(torch.nn.Module):
    def __init__(self, colours):
        super().__init__()
        self.register_buffer("palette", torch.tensor([list(bytes.fromhex(c)) for c in colours]))

    def forward(self, images):
        return -(255 * images[:, None] - self.palette[:, :, None, None]).abs().sum(dim=2)


def export_segmenter(file, colours=None, size=(256, 128)):
    example = torch.zeros(1, 3, size[1], size[0])
    torch.export.save(
        torch.export.export(NearestColour(colours or CITYSCAPES.values()), (example,)), file
    )
    return str(file)
