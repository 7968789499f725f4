"""report.html: one file with all its pictures inside, and no script."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from i2i.figures.sheets import read_sheet

WIDEST = 1600


def render(view: Mapping[str, Any]) -> bytes:
    """Fills in the report's template."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("i2i.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"svg": _svg, "picture": _picture, "cells": read_sheet}
    return environment.get_template("report.html").render(view).encode()


def _svg(data: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(data).decode()}"


def _picture(pixels: np.ndarray) -> str:
    """The picture as WebP, which takes a tenth of PNG's space."""
    image = Image.fromarray(pixels)
    image.thumbnail((WIDEST, 8 * WIDEST))
    image.save(file := io.BytesIO(), "WEBP", quality=92, method=2)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
