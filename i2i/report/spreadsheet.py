"""Rows as CSV that is safe to open."""

import csv
import io
from collections.abc import Mapping, Sequence

FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    """Returns rows as a CSV file.

    They need not have the same keys. Text that a spreadsheet would run gets an apostrophe.
    """
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _inert(value: object) -> object:
    runs = isinstance(value, str) and (value.startswith(FORMULA_SIGNS) or value.lstrip()[:1] == "=")
    return f"'{value}" if runs else value
