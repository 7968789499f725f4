"""Pictures of what a model does: inputs on the left, and a column for each θ or style."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from i2i.data.cache import Images
from i2i.data.images import encode_png
from i2i.inference.model import Model

THETAS = (0.0, 0.25, 0.5, 0.75, 1.0)
STYLES = 4
ROWS = 6
MOST_PAIRS = 12
LEAST_CELL = 128
GAP = 4
CAPTION = 20


class Cell(NamedTuple):
    caption: str
    pixels: np.ndarray


def sample_grids(model: Model, held_out: Callable[[int], Images]) -> dict[str, bytes]:
    """PNG files by name. `held_out` gives a domain's images as the model sees them."""
    translator, names = model.translator, model.card.domains
    pairs = translator.pairs[:: -(-len(translator.pairs) // MOST_PAIRS)]
    samples: list[list[Cell]] = []
    guided: list[list[Cell]] = []
    for source, target in pairs:
        to, inputs = names[target], held_out(source)[: max(ROWS // len(pairs), 1)]
        if translator.style_modes:
            styles = {f"{to}, seed {n}": model.style(to, seed=n) for n in range(STYLES)}
        else:
            styles = {f"theta {theta:g}": model.style(to, theta) for theta in THETAS}
        columns = {caption: model.translate(inputs, style) for caption, style in styles.items()}
        columns = {names[source]: inputs} | columns
        samples += [[Cell(k, v[row]) for k, v in columns.items()] for row in range(len(inputs))]
        if "reference" in translator.style_modes:
            guided.append([Cell(names[source], inputs[0])])
            for reference in held_out(target)[:2]:
                style = model.style(to, reference=Image.fromarray(reference))
                output = model.translate(inputs[:1], style)[0]
                guided[-1] += [Cell(f"reference: {to}", reference), Cell("in that style", output)]
    grids = {"samples.png": samples, "samples-reference.png": guided}
    return {name: encode_png(_draw(rows)) for name, rows in grids.items() if rows}


def _draw(rows: list[list[Cell]]) -> Image.Image:
    size = len(rows[0][0].pixels)
    side = size * -(-LEAST_CELL // size)
    across, down = side + GAP, side + CAPTION
    sheet = Image.new("RGB", (len(rows[0]) * across + GAP, len(rows) * down + GAP), "white")
    canvas = ImageDraw.Draw(sheet)
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            left, top = GAP + x * across, y * down
            picture = Image.fromarray(cell.pixels).resize((side, side), Image.Resampling.NEAREST)
            sheet.paste(picture, (left, top + CAPTION))
            canvas.text((left, top + GAP), cell.caption[: side // 7], fill="black", font_size=12)
    return sheet
