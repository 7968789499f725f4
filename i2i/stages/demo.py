"""Draws the demo's images into the storage root, where the user can translate them afterwards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from i2i.data import demo, landscapes
from i2i.data.images import encode_png
from i2i.settings import Settings
from i2i.storage import Location

PAINTERS = {"demo": demo.paint, "demo-textured": landscapes.paint}
"""By the name of the folder that their images go to."""
DATA_NAMES = tuple(PAINTERS)
TRAINING_COUNTS = dict.fromkeys(demo.PALETTES, demo.COUNTS["train"])


def demo_folder(root: Location, settings: Settings) -> Location:
    """Where the images are. Compact networks get the textured ones, and the papers' the flat."""
    compact = any(method.is_compact for method in settings.methods().values())
    return root / ("demo-textured" if compact else "demo")


def draw_demo(root: Location, settings: Settings) -> Location:
    folder = demo_folder(root, settings)
    paint = PAINTERS[folder.name]
    present = {file.path for file in folder.files()}

    def draw(image: tuple[str, str, int]) -> None:
        split, domain, index = image
        if (path := f"{split}/{domain}/{index:03d}.png") not in present:
            (folder / path).write(encode_png(np.asarray(paint(demo.scene(*image), domain))))

    images = [
        (split, domain, index)
        for split, count in demo.COUNTS.items()
        for domain in demo.PALETTES
        for index in range(count)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, images))
    return folder
