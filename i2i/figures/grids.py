"""Pictures of what a model does: inputs on the left, and a column for each θ or style."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from i2i.data.dataset.cache import Images
from i2i.data.images.codec import encode_png
from i2i.data.images.transforms import with_channels
from i2i.figures.sheets import CaptionedPicture, draw_sheet
from i2i.inference.model import Model, Style

THETAS = (0.0, 0.25, 0.5, 0.75, 1.0)
STYLES = 4
ROWS = 6
STRIP_CELLS = 11
REFERENCES = 6
MOST_PAIRS = 12


def sample_grids(model: Model, held_out: Callable[[int], Images]) -> dict[str, bytes]:
    """Draws a model's samples, and returns PNG files by name.

    `held_out` gives a domain's images as the model sees them.
    """
    translator, names = model.translator, model.card.domains
    pairs = _some_pairs(model)
    samples: list[list[CaptionedPicture]] = []
    guided: list[list[CaptionedPicture]] = []
    for source, target in pairs:
        to, inputs = names[target], held_out(source)[: max(ROWS // len(pairs), 1)]
        if translator.conditioned_by == "style":
            styles = {f"{to}, seed {n}": model.style(to, seed=n) for n in range(STYLES)}
        elif translator.conditioned_by == "path":
            styles = {f"theta {theta:g}": model.style(to, theta) for theta in THETAS}
        else:
            styles = {to: model.style(to)}
        samples += _in_styles(model, names[source], inputs, styles)
        if "reference" in translator.style_modes:
            guided.append([CaptionedPicture(names[source], inputs[0])])
            for reference in held_out(target)[:2]:
                style = model.style(to, reference=reference)
                output = _translated(model, inputs[:1], style)[0]
                guided[-1] += [
                    CaptionedPicture(f"reference: {to}", reference),
                    CaptionedPicture("in that style", output),
                ]
    return _files({"samples.png": samples, "samples-reference.png": guided})


def comparison(model: Model, held_out: Callable[[int], Images]) -> bytes:
    """Draws inputs above their outputs.

    It has no captions, since a report stacks these for all trials.
    """
    pairs, columns = _some_pairs(model)[:ROWS], []
    for turn, (source, target) in enumerate(pairs):
        images, each = held_out(source), ROWS // len(pairs)
        inputs = images[(turn + np.arange(min(each, len(images)))) % len(images)]
        outputs = _translated(model, inputs, model.style(model.card.domains[target]))
        columns += [
            np.vstack([with_channels(x, 3) for x in both])
            for both in zip(inputs, outputs, strict=True)
        ]
    return encode_png(np.rint(np.hstack(columns)).astype(np.uint8))


def before_and_after(model: Model, cases: Sequence[tuple[np.ndarray, str]]) -> bytes:
    """Draws inputs above their outputs. Each case is an input and its target."""
    inputs = [
        CaptionedPicture(f"{number}", pixels) for number, (pixels, _) in enumerate(cases, start=1)
    ]
    outputs = [
        CaptionedPicture(f"to {to}", _translated(model, x[None], model.style(to))[0])
        for x, to in cases
    ]
    return draw_sheet([inputs, outputs])


def paper_grids(model: Model, held_out: Callable[[int], Images]) -> dict[str, bytes]:
    """Draws the papers' figures: strips along a path, or grids and blends of styles."""
    names, pairs = model.card.domains, _some_pairs(model)
    shares = np.linspace(0, 1, STRIP_CELLS)
    strips: list[list[CaptionedPicture]] = []
    guided: list[list[CaptionedPicture]] = []
    traversals: list[list[CaptionedPicture]] = []
    for source, target in pairs:
        to, inputs = names[target], held_out(source)[: max(ROWS // len(pairs), 2)]
        if model.translator.conditioned_by == "path":
            path = {f"theta {theta:g}": model.style(to, theta) for theta in shares}
            strips += _in_styles(model, names[source], inputs, path)
        if "reference" not in model.translator.style_modes:
            continue
        references = held_out(target)[:REFERENCES]
        styles = [model.style(to, reference=each) for each in references]
        heads = [CaptionedPicture(f"reference: {to}", reference) for reference in references]
        guided.append([CaptionedPicture("", np.full_like(references[0], 255)), *heads])
        numbered = {f"style {number}": style for number, style in enumerate(styles, start=1)}
        guided += _in_styles(model, names[source], inputs, numbered)
        blends = {f"{share:.0%}": styles[0].blend(styles[1], float(share)) for share in shares}
        ((first, *between),) = _in_styles(model, names[source], inputs[:1], blends)
        traversals.append([first, heads[0], *between, heads[1]])
    return _files(
        {"theta-strips.png": strips, "reference-grid.png": guided, "traversals.png": traversals}
    )


def _some_pairs(model: Model) -> list[tuple[int, int]]:
    pairs = model.translator.pairs
    return pairs[:: -(-len(pairs) // MOST_PAIRS)]


def _in_styles(
    model: Model, domain: str, inputs: np.ndarray, styles: Mapping[str, Style]
) -> list[list[CaptionedPicture]]:
    """A row for each input."""
    columns = [(domain, inputs), *((k, _translated(model, inputs, v)) for k, v in styles.items())]
    return [
        [CaptionedPicture(k, column[row]) for k, column in columns] for row in range(len(inputs))
    ]


def _translated(model: Model, inputs: np.ndarray, style: Style) -> np.ndarray:
    """Levels in and out, so that 16-bit domains are shown in their windows."""
    return model.translate(inputs.astype(np.float32), style)


def _files(grids: Mapping[str, list[list[CaptionedPicture]]]) -> dict[str, bytes]:
    return {name: draw_sheet(rows) for name, rows in grids.items() if rows}
