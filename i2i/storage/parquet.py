"""Rows to Parquet and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from i2i.errors import Damaged
from i2i.storage.location import Location


def write_rows(file: Location, rows: Sequence[Mapping[str, Any]]) -> None:
    """Stores rows as a Parquet file."""
    file.write(as_parquet(rows))


def as_parquet(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Returns rows as the bytes of a Parquet file."""
    sink = pa.BufferOutputStream()
    pq.write_table(as_table(rows), sink)
    return sink.getvalue().to_pybytes()


def as_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Returns rows as a table. They need not have the same keys."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    return pa.table(columns, metadata={"i2i_format": "1"})


def read_rows(file: Location) -> list[dict[str, Any]]:
    """Reads the rows of a Parquet file."""
    data = file.read()
    try:
        return pq.ParquetFile(pa.BufferReader(data)).read().to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise Damaged(
            f"{file} is damaged. No model depends on it, so it can be deleted."
        ) from error
