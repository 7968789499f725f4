"""Writes out a Hugging Face Parquet set as folders of files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from i2i.config import LayoutSettings
from i2i.data.images.codec import EXTENSIONS
from i2i.data.ingest.labels import Row, check_domains, domain_of
from i2i.data.ingest.layout import SPLITS
from i2i.errors import UserError

BATCH_ROWS = 64
UNLABELLED = ("", "-1", "None")  # The hub's test splits often hide their labels so.


def write_out(file: Path, name: str, rules: LayoutSettings, folder: Path) -> None:
    """Writes a table's images into a folder for each split and domain.

    `name` is the table's path in the set, which tells its split.
    """
    words = re.split(r"[^a-z]+", name.lower())
    split = next((SPLITS[word] for word in reversed(words) if word in SPLITS), "train")
    prefix, domains = re.sub(r"\W+", "-", name.rpartition(".")[0])[-100:], set[str]()
    try:
        table = pq.ParquetFile(file, buffer_size=2**24, pre_buffer=False)
        for number, (label, image) in enumerate(_labelled(table, name, rules.label_column), 1):
            row = Row(f"{name}, row {number}", "", label)
            if label in UNLABELLED or not (domain := domain_of(row, rules)):
                continue
            if domain not in domains:
                check_domains(domains := domains | {domain})
                (folder / split / domain).mkdir(parents=True, exist_ok=True)
            ending = PurePosixPath(image.get("path") or "").suffix.lower()
            target = f"{prefix}-{number:07d}{ending if ending in EXTENSIONS else '.png'}"
            (folder / split / domain / target).write_bytes(image.get("bytes") or b"")
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {name}: {error}") from error


def _labelled(table: pq.ParquetFile, name: str, label: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each image with its label. Where there are several columns of images, each is a domain."""
    schema = table.schema_arrow
    structs = [field for field in schema if pa.types.is_struct(field.type)]
    images = [field.name for field in structs if field.type.get_field_index("bytes") >= 0]
    if len(images) > 1:
        for batch in table.iter_batches(BATCH_ROWS, columns=images):
            for column, cells in batch.to_pydict().items():
                domain = re.sub(r"(?i)^(image|img)[_ -]?(?=.)", "", column)  # As in imageA.
                yield from ((domain, image) for image in cells if image)
        return
    if not images or label not in schema.names:
        raise UserError(
            f"{name} needs one column of images and the column {label!r}. It has "
            f"{', '.join(schema.names)}. Name the labels' column with --layout.label-column. For a "
            "table that only lists files, give their folder as --data, and it as --layout.table."
        )
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    classes = described.get("info", {}).get("features", {}).get(label, {}).get("names", [])
    names = dict(enumerate(classes))
    for batch in table.iter_batches(BATCH_ROWS, columns=[*images, label]):
        for image, value in zip(*batch.to_pydict().values(), strict=True):
            yield names.get(value, str(value).strip()), image or {}
