"""Summarises each domain's images while they are ingested."""

from collections.abc import Mapping

import pyarrow as pa

from i2i.data.dataset.shards import Summary
from i2i.data.images.formats import SampleType

WIDEST_FIRST: tuple[SampleType, ...] = ("float64", "int16")


def summarise(
    indexes: Mapping[tuple[str, str], pa.Table], unreadable: Mapping[tuple[str, str], int]
) -> dict[str, dict[str, Summary]]:
    """Returns the summary of each domain in each split."""
    training: set[str] = set()
    for (split, _), index in indexes.items():
        training.update(index["sha256"].to_pylist() if split == "train" else ())
    summaries: dict[str, dict[str, Summary]] = {}
    for (split, domain), index in indexes.items():
        columns = index.drop_columns(["shard", "start", "end", "pair"]).to_pydict()
        sizes = set(zip(columns["width"], columns["height"], strict=True))
        lows, highs = ([v for v in columns[name] if v is not None] for name in ("low", "high"))
        files = zip(columns["path"], columns["sha256"], strict=True)
        summaries.setdefault(split, {})[domain] = Summary(
            smallest=min(sizes, key=_area, default=None),
            largest=max(sizes, key=_area, default=None),
            grey=columns["channels"].count(1),
            deep=len(lows),
            span=(min(lows), max(highs)) if lows else None,
            sample_type=next((t for t in WIDEST_FIRST if t in columns["sample_type"]), "uint16"),
            unreadable=unreadable[split, domain],
            duplicates=len(index) - len(set(columns["sha256"])),
            also_in_training=[p for p, sha256 in files if split != "train" and sha256 in training],
        )
    return summaries


def _area(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] * size[1], size[0]
