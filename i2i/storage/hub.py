"""Fetches a model from the Hugging Face Hub into that library's own cache."""

import re
from collections.abc import Sequence
from pathlib import Path

from i2i.errors import UserError

ADDRESS = re.compile(r"([\w.-]+/[\w.-]+)(?:@([\w.-]+))?((?:/\w[\w.+-]*)*)")


def fetch_folder(path: str, names: Sequence[str]) -> Path:
    """Returns a local folder with these files of OWNER/NAME[@REVISION][/FOLDER], where it has them.

    Once they are in the cache, this works without a network.
    """
    import huggingface_hub as hub  # Slow to import, and other models do not need it.

    if not (parts := ADDRESS.fullmatch(path)):
        raise UserError(f"Name a model on the Hub as hf://OWNER/NAME[@REVISION], not hf://{path}.")
    repository, revision, folder = parts[1], parts[2], Path(parts[3].lstrip("/"))
    wanted = [str(folder / name) for name in names]
    try:
        return hub.snapshot_download(repository, revision=revision, allow_patterns=wanted) / folder
    except Exception as error:  # The hub's client passes on its transport's exceptions.
        raise UserError(
            f"hf://{path} could not be fetched: {' '.join(str(error).split())}\n"
            "Check its name. For a private model, set HF_TOKEN."
        ) from error
