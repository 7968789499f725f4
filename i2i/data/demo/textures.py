"""The demo's scenes with textures, at twice the size: clouds, rock, grass, leaves, bricks, tiles.

A scene has the same textures in every domain, so its true translation is still known. The specks
on the ground are flowers in summer, fallen leaves in autumn and glow-worms at night.
"""

import zlib

import numpy as np
from PIL import Image, ImageDraw

from i2i.data.demo import scenes

OVERSAMPLING = 2
# For each label: the rows and columns of its noise, and how much that lightens and darkens it.
NOISES = {
    "sky": (12, 5, 0.06),
    "hill": (24, 24, 0.12),
    "ground": (28, 96, 0.16),
    "tree": (48, 48, 0.3),
}
# For each label: the height and width of its bricks or tiles.
MASONRY = {"wall": (8, 16), "roof": (6, 8)}
MORTAR = 0.7
SPECK_COLOURS = {"autumn": "#e0701c", "night": "#5c8060", "summer": "#fdf6d0"}
SPECK_RADIUS = 1.5
SPECK_COUNT = 120


def paint(labels: np.ndarray, domain: str) -> Image.Image:
    """Paints a scene's label map as a textured picture of 128 × 128."""
    random, side = np.random.RandomState(zlib.crc32(labels.tobytes())), len(labels)
    light = np.ones((len(scenes.LABELS), side, side), np.float32)
    for label, (rows, columns, strength) in NOISES.items():
        coarse = Image.fromarray(random.standard_normal((rows, columns)).astype(np.float32))
        noise = np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))
        light[scenes.LABELS.index(label)] += strength * noise
    y, x = np.indices(labels.shape)
    for label, (height, width) in MASONRY.items():
        joints = (y % height == 0) | ((x + y // height * width // 2) % width == 0)
        light[scenes.LABELS.index(label), joints] = MORTAR
    pixels = scenes.colours(labels, domain)[labels] * light[labels, y, x, None]

    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    canvas = ImageDraw.Draw(picture)
    for row, column in random.randint(side, size=(SPECK_COUNT, 2)):
        if labels[row, column] == scenes.LABELS.index("ground"):
            canvas.circle((column, row), SPECK_RADIUS, fill=SPECK_COLOURS[domain])
    return picture.reduce(OVERSAMPLING)
