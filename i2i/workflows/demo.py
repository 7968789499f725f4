"""Draws the demo's images into the storage root, where the user can translate them afterwards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from i2i.data.demo import scenes, textures
from i2i.data.images.codec import encode_png
from i2i.settings.model import Settings
from i2i.storage.location import Location

PAINTERS = {"demo": scenes.paint, "demo-textured": textures.paint}
"""By the name of the folder that their images go to."""
DATA_NAMES = tuple(PAINTERS)
TRAINING_COUNTS = dict.fromkeys(scenes.PALETTES, scenes.COUNTS["train"])


def demo_folder(root: Location, settings: Settings) -> Location:
    """Returns the folder of the demo's images.

    Compact networks get the textured ones, and the papers' networks the flat ones.
    """
    compact = any(method.is_compact for method in settings.methods().values())
    return root / ("demo-textured" if compact else "demo")


def draw_demo(root: Location, settings: Settings) -> Location:
    """Draws the demo's images that are missing, and returns their folder."""
    folder = demo_folder(root, settings)
    paint = PAINTERS[folder.name]
    present = {file.path for file in folder.files()}

    def draw(image: tuple[str, str, int]) -> None:
        split, domain, index = image
        if (path := f"{split}/{domain}/{index:03d}.png") not in present:
            (folder / path).write(encode_png(np.asarray(paint(scenes.scene(*image), domain))))

    images = [
        (split, domain, index)
        for split, count in scenes.COUNTS.items()
        for domain in scenes.PALETTES
        for index in range(count)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, images))
    return folder
