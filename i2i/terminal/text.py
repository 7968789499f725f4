"""Turns values into text for people."""

import re
from collections.abc import Mapping


def markdown_literal(text: str) -> str:
    """Escapes a name from the user's files, so that it is not read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>&|#!~$])", r"\\\1", " ".join(text.split()))


def without_paths(text: str) -> str:
    """Cuts each absolute local path in the text to its last name, for files that are handed on."""
    return re.sub(r"""(?<![\w:/.])(/[^\s/'":]+)+/""", "", text)


def searched_values(values: Mapping[str, object]) -> str:
    """Returns a trial's searched values as text."""
    pairs = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())
    return " ".join(pairs) or "no searched setting"


def duration(seconds: float) -> str:
    """Returns a time as text, such as "3 min 20 s"."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def file_size(size: float) -> str:
    """Returns a number of bytes as text, such as "1.2 GB"."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
