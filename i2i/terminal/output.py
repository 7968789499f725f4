"""Lines and tables for people. They go to standard error, which leaves standard output to JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from i2i.terminal.log import PRINTED

MOST_NAMED = 20
# Markup is off because much of this text comes from the user's file names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, force_jupyter=False)


def say(text: str = "") -> None:
    """Prints a line, and logs it."""
    if text:
        PRINTED.info("%s", text)
    console.print(text, soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table."""
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(str, row))
    # Drawn at its own width, because a cut number is worse than a wrapped line.
    wide = Console(markup=False, emoji=False, width=1000, color_system=None, force_jupyter=False)
    with wide.capture() as drawn:
        wide.print(table)
    say("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def show_rejected(rejected: Sequence[Any]) -> None:
    """Prints the files that were left out, with the reasons."""
    if rejected:
        say(f"Left out {len(rejected)} file(s):")
    for file in rejected[:MOST_NAMED]:
        say(f"  {file.path}: {file.reason}")
    if len(rejected) > MOST_NAMED:
        say(f"  and {len(rejected) - MOST_NAMED} more, which --json lists")
