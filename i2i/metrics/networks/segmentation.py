"""Scores how well a segmenter finds a label map again in its translation."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export.passes import move_to_device_pass

from i2i.config import EvaluationSettings
from i2i.errors import UserError
from i2i.metrics.networks.features import resize
from i2i.metrics.networks.segmenter_files import PROGRAM
from i2i.storage.weights import WeightsFile

CITYSCAPES = {
    "road": "804080",
    "sidewalk": "f423e8",
    "building": "464646",
    "wall": "66669c",
    "fence": "be9999",
    "pole": "999999",
    "traffic light": "faaa1e",
    "traffic sign": "dcdc00",
    "vegetation": "6b8e23",
    "terrain": "98fb98",
    "sky": "4682b4",
    "person": "dc143c",
    "rider": "ff0000",
    "car": "00008e",
    "truck": "000046",
    "bus": "003c64",
    "train": "005064",
    "motorcycle": "0000e6",
    "bicycle": "770b20",
}
UNLABELLED = "000000"
Network = Callable[[Tensor], Tensor]


class Segmenter:
    """The user's segmentation network, with the palette of its classes."""

    def __init__(
        self, files: WeightsFile, settings: EvaluationSettings, device: torch.device
    ) -> None:
        colours = [*(settings.palette or CITYSCAPES.values()), UNLABELLED]
        self.palette = torch.tensor([list(bytes.fromhex(c)) for c in colours], device=device)
        self.classes = len(colours) - 1
        self.width, self.height = settings.segmenter_size
        try:
            load = _program if files.path.suffix == PROGRAM else _hub_model
            self.network = load(files.path, device)
            with torch.no_grad():
                blank = torch.zeros(1, 3, self.height, self.width, device=device)
                _, classes, _, _ = self.network(blank).shape
        except Exception as error:  # It is the user's program, and can fail in any way.
            raise UserError(
                f"The segmenter {settings.segmenter} must take one picture of {self.width} × "
                f"{self.height} (evaluation.segmenter_size) and give a map of scores for each "
                f"class: {' '.join(str(error).split())[:300]}"
            ) from error
        if classes != self.classes:
            raise UserError(
                f"The segmenter {settings.segmenter} has {classes} classes, and the palette "
                f"{self.classes}. Give its colours as evaluation.palette."
            )

    def confusion(self, label_map: Tensor, output: Tensor) -> Tensor:
        """Counts the pixels by true class and found class. The unlabelled come last."""
        size = self.height, self.width
        scores = self.network(resize(output[None], self.width, self.height, "bicubic"))
        found = F.interpolate(scores.float(), size, mode="bilinear")[0].argmax(dim=0)
        colours = F.interpolate(label_map.permute(2, 0, 1)[None].float(), size)[0]
        truth = (colours - self.palette[:, :, None, None]).abs().sum(dim=1).argmin(dim=0)
        cells = (truth * self.classes + found).flatten()
        return cells.bincount(minlength=len(self.palette) * self.classes).view(-1, self.classes)


def pixel_accuracy(confusion: Tensor) -> Tensor:
    """Returns the percentage of pixels that are right.

    The unlabelled count as wrong, as they do in the papers' script.
    """
    return 100 * confusion.diagonal(dim1=-2, dim2=-1).sum(dim=-1) / confusion.sum(dim=(-2, -1))


def segmentation_scores(confusion: Tensor) -> dict[str, float]:
    """Returns the mAP, the pixel accuracy and the class accuracy, in percent."""
    labelled = confusion[:-1].double()
    right, true, found = labelled.diagonal(), labelled.sum(dim=1), labelled.sum(dim=0)
    if not true.any():
        raise UserError("No colour in the sources is nearer to the palette than to black.")
    return {
        "map": 100 * (right / (true + found - right)).nanmean().item(),
        "pixel_accuracy": pixel_accuracy(confusion).item(),
        "class_accuracy": 100 * (right / true).nanmean().item(),
    }


def _program(path: Path, device: torch.device) -> Network:
    return move_to_device_pass(torch.export.load(path), device).module()


def _hub_model(folder: Path, device: torch.device) -> Network:
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForSemanticSegmentation.from_pretrained(folder).to(device)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    as_given = {"do_resize": False, "do_center_crop": False, "do_rescale": False}
    return lambda images: model(**processor(images, return_tensors="pt", **as_given)).logits
