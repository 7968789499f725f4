"""Fetches a public file from its address on the web."""

import shutil
import urllib.request
from http.client import HTTPException
from pathlib import Path

from i2i.errors import UserError
from i2i.storage.local import whole_file

PATIENCE_SECONDS = 30


def download(url: str, file: Path, remedy: str) -> None:
    """Downloads a file, whole or not at all. If it fails, the error ends with `remedy`."""
    try:
        with urllib.request.urlopen(url, timeout=PATIENCE_SECONDS) as response:
            if response.headers.get_content_type() == "text/html":
                raise HTTPException(
                    "it answered with a web page in place of the file. The file may have moved or "
                    "be over its quota, or this network may ask for a login"
                )
            with whole_file(file) as partial, partial.open("wb") as out:
                shutil.copyfileobj(response, out)
                if response.length:  # A connection that closes early raises nothing by itself.
                    raise HTTPException(f"it ended {response.length:,} bytes early")
    except (OSError, HTTPException) as error:
        raise UserError(f"Cannot download {url}: {error}\n{remedy}") from error
