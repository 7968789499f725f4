"""report.html: one file with all its pictures inside, and no script."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import jinja2
from PIL import Image

WIDEST = 1600


def render(view: Mapping[str, Any]) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("i2i.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"svg": _svg, "picture": _picture}
    return environment.get_template("report.html").render(view).encode()


def _svg(data: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(data).decode()}"


def _picture(png: bytes) -> str:
    """As WebP, a tenth of the size."""
    image = Image.open(io.BytesIO(png))
    image.thumbnail((WIDEST, 8 * WIDEST))
    image.save(file := io.BytesIO(), "WEBP", quality=92, method=2)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
