"""What ingest found."""

from i2i.data.shards import Manifest, Summary
from i2i.report.text import MOST_NAMED, say, show_table


def summary_grid(manifest: Manifest) -> list[list[str]]:
    """The headings, and then a row for each domain in each split."""
    rows = [["split", "domain", "images", "sizes", "grey", "16-bit", "unreadable", "duplicates"]]
    for split, domains in manifest.summaries.items():
        for domain, each in domains.items():
            deep = f"{each.deep}, from {each.span[0]} to {each.span[1]}" if each.span else 0
            cells = _sizes(each), each.grey, deep, each.unreadable, each.duplicates
            rows.append([split, domain, f"{manifest.counts[split][domain]:,}", *map(str, cells)])
    return rows


def show_summaries(manifest: Manifest) -> None:
    headings, *rows = summary_grid(manifest)
    show_table(headings, rows)
    summaries = [each for domains in manifest.summaries.values() for each in domains.values()]
    if leaks := [path for each in summaries for path in each.also_in_training]:
        say(
            f"{len(leaks):,} held-out image(s) are also training images. Only the papers' "
            f"experiments score them: {', '.join(leaks[:MOST_NAMED])}"
        )


def _sizes(summary: Summary) -> str:
    ends = dict.fromkeys(filter(None, (summary.smallest, summary.largest)))
    return " to ".join(f"{width} × {height}" for width, height in ends) or "-"
