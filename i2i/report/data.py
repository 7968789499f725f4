"""What ingest found."""

from i2i.data.shards import Manifest, Summary
from i2i.report.text import MOST_NAMED, say, show_table


def show_summaries(manifest: Manifest) -> None:
    groups = [(s, d, each) for s, own in manifest.summaries.items() for d, each in own.items()]
    show_table(
        ("split", "domain", "images", "sizes", "grey", "16-bit", "unreadable", "duplicates"),
        [
            (
                *(split, domain, f"{manifest.counts[split][domain]:,}", _sizes(each), each.grey),
                f"{each.deep}, from {each.span[0]} to {each.span[1]}" if each.span else 0,
                *(each.unreadable, each.duplicates),
            )
            for split, domain, each in groups
        ],
    )
    if leaks := [path for _, _, each in groups for path in each.also_in_training]:
        say(
            f"{len(leaks):,} held-out image(s) are also training images. Only the papers' "
            f"experiments score them: {', '.join(leaks[:MOST_NAMED])}"
        )


def _sizes(summary: Summary) -> str:
    ends = dict.fromkeys(filter(None, (summary.smallest, summary.largest)))
    return " to ".join(f"{width} × {height}" for width, height in ends) or "-"
