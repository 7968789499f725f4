"""The demo's data: drawn landscapes in three domains, whose true translations are known.

A scene is a label map. A domain is a colour for each label. No scene is used twice, so the images
are unpaired, but any scene can be drawn in another domain to measure a model's true error.
"""

import zlib

import numpy as np
from PIL import Image, ImageDraw

SIZE = 64
OVERSAMPLING = 4
COUNTS = {"train": 200, "val": 24, "test": 24}
LABELS = ("sky", "sun", "hill", "ground", "tree", "wall", "roof")
PALETTES = {
    "autumn": ("f7b267", "fff1c1", "b5653a", "8a5a24", "7a1c10", "ecd9b0", "40201a"),
    "night": ("141c4d", "e8ecff", "101430", "1c3038", "04120e", "b8a050", "080810"),
    "summer": ("7cc4fa", "fff45c", "5a8fa8", "58b040", "14602a", "f8f4ec", "b02820"),
}
SHADE = 0.04  # Each image is a little lighter or darker, so that a style has something to say.


def scene(split: str, domain: str, index: int) -> np.ndarray:
    """Returns the label map behind one image, at `OVERSAMPLING` times its size."""
    uniform = np.random.RandomState(zlib.crc32(f"{split}/{domain}/{index}".encode())).uniform
    side = SIZE * OVERSAMPLING
    labels = Image.new("L", (side, side), LABELS.index("sky"))
    canvas = ImageDraw.Draw(labels)

    def polygon(label: str, *points: tuple[float, float]) -> None:
        canvas.polygon([(x * side, y * side) for x, y in points], fill=LABELS.index(label))

    sun = (uniform(0.12, 0.88) * side, uniform(0.12, 0.24) * side)
    canvas.circle(sun, uniform(0.07, 0.11) * side, fill=LABELS.index("sun"))
    horizon, peak = uniform(0.52, 0.66), uniform(0.1, 0.9)
    polygon("hill", (peak - 0.6, 0.75), (peak, uniform(0.26, 0.4)), (peak + 0.6, 0.75))
    polygon("ground", (0, horizon), (1, horizon + uniform(-0.06, 0.06)), (1, 1), (0, 1))

    house, tree = (uniform(0.18, 0.34), uniform(0.66, 0.84))[:: 1 if uniform() < 0.5 else -1]
    foot, half = uniform(0.78, 0.94), uniform(0.1, 0.15)
    left, right, eaves = house - half, house + half, foot - 1.4 * half
    polygon("wall", (left, foot), (left, eaves), (right, eaves), (right, foot))
    polygon("roof", (left - 0.04, eaves), (house, eaves - 1.2 * half), (right + 0.04, eaves))
    foot, half = uniform(0.78, 0.96), uniform(0.1, 0.15)
    polygon("tree", (tree - half, foot), (tree, foot - 3.2 * half), (tree + half, foot))
    return np.asarray(labels)


def colours(labels: np.ndarray, domain: str) -> np.ndarray:
    """Returns the colour of each label in this scene."""
    palette = np.array([list(bytes.fromhex(colour)) for colour in PALETTES[domain]])
    shade = np.random.RandomState(zlib.crc32(labels.tobytes())).uniform(1 - SHADE, 1 + SHADE)
    return (palette * shade).clip(0, 255).astype(np.uint8)


def paint(labels: np.ndarray, domain: str) -> Image.Image:
    """Paints a label map in flat colours, which the papers' networks learn in minutes."""
    return Image.fromarray(colours(labels, domain)[labels]).reduce(OVERSAMPLING)
