"""Grids of captioned pictures as PNG files. A file keeps its captions as text too."""

import io
import json
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from i2i.data.images.codec import as_image

LEAST_CELL = 128
GAP = 4
CAPTION = 20
CAPTIONS_KEY = "i2i captions"


class CaptionedPicture(NamedTuple):
    """One picture of a grid."""

    caption: str
    pixels: np.ndarray


def draw_sheet(rows: list[list[CaptionedPicture]]) -> bytes:
    """Draws the rows as one PNG file, with each caption above its picture."""
    size = len(rows[0][0].pixels)
    side = size * -(-LEAST_CELL // size)
    across, down = side + GAP, side + CAPTION
    sheet = Image.new("RGB", (max(map(len, rows)) * across + GAP, len(rows) * down + GAP), "white")
    canvas = ImageDraw.Draw(sheet)
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            left, top = GAP + x * across, y * down
            picture = as_image(np.rint(cell.pixels).astype(np.uint8)).resize(
                (side, side), Image.Resampling.NEAREST
            )
            sheet.paste(picture, (left, top + CAPTION))
            canvas.text((left, top + GAP), cell.caption[: side // 7], fill="black", font_size=12)
    text = PngImagePlugin.PngInfo()
    text.add_text(CAPTIONS_KEY, json.dumps([[cell.caption for cell in row] for row in rows]))
    sheet.save(file := io.BytesIO(), "PNG", pnginfo=text, compress_level=2)
    return file.getvalue()


def read_sheet(png: bytes) -> list[list[CaptionedPicture]]:
    """Returns the cells of a file from `draw_sheet`.

    Any other picture is one cell with no caption.
    """
    image = Image.open(io.BytesIO(png))
    pixels = np.asarray(image.convert("RGB"))
    if CAPTIONS_KEY not in image.info:
        return [[CaptionedPicture("", pixels)]]
    captions = json.loads(image.info[CAPTIONS_KEY])
    down = (image.height - GAP) // len(captions)
    side = down - CAPTION
    return [
        [
            CaptionedPicture(
                caption, pixels[y * down + CAPTION :, GAP + x * (side + GAP) :][:side, :side]
            )
            for x, caption in enumerate(row)
        ]
        for y, row in enumerate(captions)
    ]
