"""The files of an input tree that are not translated, such as labels."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from i2i.data.ingest.layout import HIDDEN, is_image
from i2i.data.ingest.other_files import masks_among
from i2i.inference.file_formats import extension, is_video
from i2i.inference.targets import Targets
from i2i.storage.location import Location
from i2i.storage.prefetch import prefetch, threads_for

MOST_KINDS = 5
PIECE_BYTES = 2**26


class SortedFiles(NamedTuple):
    """The paths in a tree, without its hidden files."""

    translated: list[str]
    others: list[str]


def sort_files(paths: Sequence[str], masks_are_labels: bool) -> SortedFiles:
    """Tells the images and videos from the other files."""
    images = [path for path in paths if is_image(path)]
    masks = masks_among(images) if images and masks_are_labels else set()
    translated = {path for path in paths if is_video(path)} | set(images) - masks
    return SortedFiles(
        [path for path in paths if path in translated],
        [path for path in paths if path not in translated and not HIDDEN.search(path)],
    )


def counted(paths: Sequence[str]) -> str:
    """Returns a phrase such as "12 other file(s) (10 .txt, 2 .json)"."""
    kinds = Counter(extension(path) or "with no extension" for path in paths).most_common()
    listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds[:MOST_KINDS])
    return f"{len(paths):,} other file(s) ({listed}{', …' if len(kinds) > MOST_KINDS else ''})"


def differing_copies(copies: Targets) -> dict[Location, bool]:
    """Returns the files that have no exact copy yet, and whether another file is in its place."""

    def look_at(file: Location) -> dict[Location, bool]:
        if not copies[file].exists():
            return {file: False}
        return {} if _are_equal(file, copies[file]) else {file: True}

    found = prefetch(look_at, copies, _threads(copies))
    return {file: is_taken for each in found for file, is_taken in each.items()}


def copy_files(copies: Targets) -> None:
    """Copies each file, a piece at a time."""

    def copy(file: Location) -> None:
        with copies[file].filling() as path, path.open("wb") as out:
            for start in range(0, file.size(), PIECE_BYTES):
                out.write(file.read(start, start + PIECE_BYTES))

    for _ in prefetch(copy, copies, _threads(copies)):
        pass


def _are_equal(one: Location, other: Location) -> bool:
    if not other.is_file() or (size := one.size()) != other.size():
        return False
    spans = ((start, start + PIECE_BYTES) for start in range(0, size, PIECE_BYTES))
    return all(one.read(*span) == other.read(*span) for span in spans)


def _threads(copies: Targets) -> int:
    return max((threads_for(file) for pair in list(copies.items())[:1] for file in pair), default=1)
