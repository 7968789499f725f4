"""What follows from the summary of each domain: its format, and whether it can be trained on."""

from collections.abc import Mapping, Sequence

from i2i.data.dataset.shards import Manifest
from i2i.data.images.formats import DomainFormat, Window, nonempty
from i2i.errors import UserError

FEW_REJECTS = 2  # In a handful of files, a bad one or two are a large share of nothing.


def format_of(manifest: Manifest, domain: str) -> DomainFormat:
    """Returns a domain's format. It is colour if any of its images is, and 16-bit if most are."""
    count, summary = manifest.counts["train"][domain], manifest.summaries["train"][domain]
    low, high = summary.span or (0, 0)
    window = nonempty(low, high) if 2 * summary.deep > count else None
    return DomainFormat(
        channels=1 if summary.grey == count else 3, window=window, sample_type=summary.sample_type
    )


def with_windows(manifest: Manifest, windows: Mapping[str, Window]) -> dict[str, DomainFormat]:
    """Returns the formats of the domains whose windows the user gave."""
    for domain in windows:
        if domain not in manifest.counts["train"] or not format_of(manifest, domain).window:
            raise UserError(f"windows: the data has no 16-bit domain {domain!r}.")
    return {d: format_of(manifest, d).model_copy(update={"window": w}) for d, w in windows.items()}


def check_enough(manifest: Manifest, domains: Sequence[str], most_rejected: float) -> None:
    """Refuses a data set of which too many files were unusable."""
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
