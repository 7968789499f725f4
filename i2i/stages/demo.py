"""Draws the demo's images into the storage root, where the user can translate them afterwards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from i2i.data import demo
from i2i.data.images import encode_png
from i2i.storage import Location

TRAINING_COUNTS = dict.fromkeys(demo.PALETTES, demo.COUNTS["train"])


def draw_demo(root: Location) -> Location:
    folder = root / "demo"
    present = {file.path for file in folder.files()}

    def draw(image: tuple[str, str, int]) -> None:
        split, domain, index = image
        if (path := f"{split}/{domain}/{index:03d}.png") not in present:
            (folder / path).write(encode_png(np.asarray(demo.paint(demo.scene(*image), domain))))

    images = [
        (split, domain, index)
        for split, count in demo.COUNTS.items()
        for domain in demo.PALETTES
        for index in range(count)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, images))
    return folder
