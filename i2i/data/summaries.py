"""What ingest tells about each domain's images, and when there are too few to train on."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from i2i.data.shards import Manifest, Summary
from i2i.data.tones import SampleType, Tones, Window, nonempty
from i2i.errors import UserError

WIDEST_FIRST: tuple[SampleType, ...] = ("float64", "int16")
FEW_REJECTS = 2  # In a handful of files, a bad one or two are a large share of nothing.


def summarise(
    indexes: Mapping[tuple[str, str], pa.Table], unreadable: Mapping[tuple[str, str], int]
) -> dict[str, dict[str, Summary]]:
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


def tones_of(manifest: Manifest, domain: str) -> Tones:
    """One colour picture makes a domain colour. Most must be 16-bit to make it so."""
    count, summary = manifest.counts["train"][domain], manifest.summaries["train"][domain]
    low, high = summary.span or (0, 0)
    window = nonempty(low, high) if 2 * summary.deep > count else None
    return Tones(
        channels=1 if summary.grey == count else 3, window=window, sample_type=summary.sample_type
    )


def with_windows(manifest: Manifest, windows: Mapping[str, Window]) -> dict[str, Tones]:
    """The tones of the domains whose windows the user gave."""
    for domain in windows:
        if domain not in manifest.counts["train"] or not tones_of(manifest, domain).window:
            raise UserError(f"windows: the data has no 16-bit domain {domain!r}.")
    return {d: tones_of(manifest, d).model_copy(update={"window": w}) for d, w in windows.items()}


def check_enough(manifest: Manifest, domains: Sequence[str], most_rejected: float) -> None:
    counts = manifest.counts["train"]
    kept = sum(count for own in manifest.counts.values() for count in own.values())
    shares = {"all files": (len(manifest.rejected), kept)}
    for domain in domains:
        unreadable = manifest.summaries["train"][domain].unreadable
        shares[f"the training files of {domain!r}"] = unreadable, counts[domain]
    for what, (bad, good) in shares.items():
        if bad > max(FEW_REJECTS, most_rejected * (bad + good)):
            raise UserError(
                f"{bad:,} of {what} ({bad / (bad + good):.0%}) were left out, for the reasons "
                "above. Mend them, or raise --most-rejected to train on the rest."
            )


def _area(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] * size[1], size[0]
