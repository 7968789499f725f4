"""Domains from labels: a column of a CSV or Parquet table, or a part of each file's name."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.json import read_json

from i2i.config import LayoutSettings
from i2i.errors import UserError
from i2i.storage.location import Location

DELIMITERS = ",;\t"
MOST_DOMAINS = 100
MOST_TITLE_LINES = 20
NO_LABEL = {"", "n/a", "#n/a"}
NO_NUMBER = NO_LABEL | {"na", "n.a.", "nan", "null", "none", "unknown", "-", "?"}
# 1,500 could be either of two numbers, so it is refused.
DECIMAL_COMMA = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+")


class Row(NamedTuple):
    """One image's label, as a table or a file's name gives it."""

    where: str
    """For a message: the table and the line."""
    file: str
    label: str
    split: str = ""


def table_rows(table: Location, rules: LayoutSettings) -> Iterator[Row]:
    """Yields the rows of a table of labels."""
    wanted = [rules.file_column, rules.label_column]
    is_typed = table.name.lower().endswith((".parquet", ".jsonl"))
    lines = _typed_lines(table) if is_typed else _csv_lines(table, wanted)
    _, header = next(lines, ("", []))
    names = _folded(header)
    for name, setting in zip(_folded(wanted), ("file", "label"), strict=True):
        if names.count(name) != 1:
            raise UserError(
                f"{table} needs one column {name!r} in its headings, which are: "
                f"{', '.join(header)[:300]}. Name another with --layout.{setting}-column."
            )
    places = [names.index(n) for n in _folded([*wanted, rules.split_column]) if n in names]
    for where, cells in lines:
        if len(cells) <= max(places) or any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(f"{where} has {len(cells)} cells under {len(header)} headings.")
        file, *words = (unicodedata.normalize("NFC", cells[place].strip()) for place in places)
        yield Row(where, file, *(" ".join(each.split()) for each in words))


def name_rows(paths: Sequence[str], pattern: str) -> Iterator[Row]:
    """Yields a row for each file, with the label that the pattern finds in its name."""
    for path in paths:
        match = re.search(pattern, PurePosixPath(path).name)
        yield Row(path, path, match[1] or "" if match else "")


def is_missing(label: str, rules: LayoutSettings) -> bool:
    """Returns whether a cell says that the image has no label."""
    return label.casefold() in (NO_NUMBER if rules.ranges else NO_LABEL)


def domain_of(row: Row, rules: LayoutSettings) -> str | None:
    """Returns a row's domain, or None for a number that lies in no range."""
    if not rules.ranges:
        if re.search(r"^\.|[/\\\x00-\x1f]", row.label):
            raise UserError(f"{row.where}: the label {row.label!r} cannot name a folder.")
        return row.label
    number = row.label.replace("\N{MINUS SIGN}", "-")
    try:
        value = float(number.replace(",", ".") if DECIMAL_COMMA.fullmatch(number) else number)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(
            f"{row.where}: layout.ranges needs a number such as 21.5, not {row.label!r}."
        )
    return next((name for name, (low, high) in rules.ranges.items() if low <= value <= high), None)


def check_domains(domains: set[str]) -> None:
    """Refuses too many domains, and domains whose names differ only in case."""
    if len(domains) > MOST_DOMAINS:
        raise UserError(
            f"The labels make {len(domains):,} domains, and {MOST_DOMAINS} is the most. "
            "Group numbers with layout.ranges, or choose another column."
        )
    spellings: dict[str, str] = {}
    for domain in sorted(domains):
        if (other := spellings.setdefault(domain.casefold(), domain)) != domain:
            raise UserError(f"The labels {other!r} and {domain!r} differ only in case. Use one.")


def _folded(names: Sequence[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def _csv_lines(table: Location, wanted: list[str]) -> Iterator[tuple[str, list[str]]]:
    try:
        text = table.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{table} is not UTF-8 ({error.reason}). Save it as CSV UTF-8.") from error

    def lines(delimiter: str) -> Iterator[tuple[str, list[str]]]:
        stream = io.StringIO(text, newline="")
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield f"{table}, line {reader.line_num}", cells
        except csv.Error as error:
            raise UserError(f"{table}, line {reader.line_num}: {error}.") from error

    # The headings are the first line with the wanted columns. A title or `sep=` may lie above it.
    found = {
        (delimiter, place): len(set(_folded(cells)) & set(_folded(wanted)))
        for delimiter in DELIMITERS
        for place, (_, cells) in enumerate(itertools.islice(lines(delimiter), MOST_TITLE_LINES))
    }
    delimiter, place = max(found, key=found.__getitem__, default=(",", 0))
    return itertools.islice(lines(delimiter), place, None)


def _typed_lines(table: Location) -> Iterator[tuple[str, list[str]]]:
    is_json, data = table.name.lower().endswith(".jsonl"), pa.BufferReader(table.read())
    try:
        read = read_json(data) if is_json else pq.ParquetFile(data).read()
    except pa.ArrowException as error:
        kind = "JSON Lines" if is_json else "Parquet"
        raise UserError(f"{table} is not a {kind} table: {error}") from error
    yield str(table), read.column_names
    for number, row in enumerate(read.to_pylist(), start=1):
        yield f"{table}, row {number}", ["" if cell is None else str(cell) for cell in row.values()]
