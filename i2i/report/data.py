"""What ingest found."""

from i2i.data.dataset.shards import Manifest, Summary
from i2i.data.dataset.splits import ROLES, Splits
from i2i.terminal.output import say, show_table

FEW_IMAGES = 20
MOST_NAMED = 3


def summary_grid(manifest: Manifest) -> list[list[str]]:
    """Returns the headings, and then a row for each domain in each split."""
    rows = [["folder", "domain", "images", "sizes", "grey", "16-bit", "unreadable", "duplicates"]]
    for split, domains in manifest.summaries.items():
        for domain, each in domains.items():
            deep = f"{each.deep}, from {each.span[0]:g} to {each.span[1]:g}" if each.span else 0
            cells = _sizes(each), each.grey, deep, each.unreadable, each.duplicates
            rows.append([split, domain, f"{manifest.counts[split][domain]:,}", *map(str, cells)])
    return rows


def show_summaries(manifest: Manifest) -> None:
    """Prints what ingest found in each domain."""
    headings, *rows = summary_grid(manifest)
    show_table(headings, rows)
    for note in manifest.notes:
        say(note)
    summaries = [each for domains in manifest.summaries.values() for each in domains.values()]
    if leaks := [path for each in summaries for path in each.also_in_training]:
        say(
            f"{len(leaks):,} held-out image(s) are also training images. Only the papers' "
            f"experiments score them: {', '.join(leaks[:MOST_NAMED])}"
            + (", and more that `i2i ingest --json` lists" if len(leaks) > MOST_NAMED else "")
        )


def show_splits(method: str, splits: Splits) -> None:
    """Says how many images of each domain are trained on, validated on and tested on."""
    for domain, parts in splits.parts.items():
        train, validation, test = (len(parts[role].rows) for role in ROLES)
        train += validation if splits.refit else 0
        held_out = "" if splits.refit else f"{validation:,} for validation and "
        say(
            f"{method.upper()} trains on {train:,} images of {domain}, and holds out "
            f"{held_out}{test:,} for the test."
        )
        if train < FEW_IMAGES:
            say(f"  Warning: with under {FEW_IMAGES} images, a model may copy them.")


def _sizes(summary: Summary) -> str:
    ends = dict.fromkeys(filter(None, (summary.smallest, summary.largest)))
    return " to ".join(f"{width} × {height}" for width, height in ends) or "-"
