"""Finds the splits and domains in a tree of files, from their paths alone."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from i2i.data.images import EXTENSIONS
from i2i.errors import UserError
from i2i.storage import File, Location

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
LETTERED = re.compile(r"(train|val|test)([A-Z])")
HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/)")
LAYOUTS = (
    "These layouts work: trainA/ trainB/ with testA/ testB/; train/<domain>/ with val/<domain>/ "
    "or test/<domain>/; or one folder for each domain."
)


@dataclass(frozen=True)
class Layout:
    groups: dict[tuple[str, str], list[File]]
    """The image files of each (split, domain)."""
    unplaced: list[str]
    """Image files that belong to no domain."""

    def training_counts(self) -> dict[str, int]:
        return {d: len(files) for (split, d), files in self.groups.items() if split == "train"}


def image_files(folder: Location) -> list[File]:
    """The images below a folder, without hidden files. Refuses a folder that has none."""
    files = [file for file in folder.files() if _is_image(file.path)]
    if not files:
        if not folder.exists():
            raise UserError(f"{folder} does not exist.")
        raise UserError(f"{folder} is not a folder with images ({' '.join(sorted(EXTENSIONS))}).")
    return files


def find_layout(source: Location, without: Location | None = None) -> Layout:
    """`without` is the storage root: inside `source`, its sample grids would pass for a domain."""
    files = image_files(source)
    if without and without.path.startswith(source.path):
        own = f"{without.path}/sweeps/", f"{without.path}/demo/"
        files = [file for file in files if not (source / file.path).path.startswith(own)]
    tops = sorted({file.path.split("/")[0] for file in files if "/" in file.path})
    lettered = any(LETTERED.fullmatch(top) for top in tops)
    split_first = any(top.lower() in SPLITS for top in tops)

    def place(folders: list[str]) -> tuple[str, str] | None:
        if not folders:
            return None
        if lettered:
            match = LETTERED.fullmatch(folders[0])
            return (match[1], match[2]) if match else None
        if split_first:
            split = SPLITS.get(folders[0].lower())
            return (split, folders[1]) if split and len(folders) > 1 else None
        return "train", folders[0]

    groups: dict[tuple[str, str], list[File]] = {}
    unplaced = []
    for file in files:
        if key := place(file.path.split("/")[:-1]):
            groups.setdefault(key, []).append(file)
        else:
            unplaced.append(file.path)
    layout = Layout(dict(sorted(groups.items())), unplaced)
    _check(layout, source, tops)
    return layout


def _check(layout: Layout, source: Location, tops: list[str]) -> None:
    domains = layout.training_counts()
    if len(domains) < 2:
        found = f"images in {_some(tops)}" if tops else "images, but in no folders"
        raise UserError(f"{source} needs training images of two domains. It has {found}. {LAYOUTS}")
    for (split, domain), files in layout.groups.items():
        if domain not in domains:
            raise UserError(
                f"{source} has {split} images of {domain!r}, but training images only of "
                f"{_some(domains)}. Rename or remove that folder."
            )
        # Read as domains, such folders would put the held-out images into training.
        folders = {part for file in files for part in file.path.split("/")[1:-1]}
        if held_out := sorted(filter(_names_held_out, folders)) if split == "train" else None:
            raise UserError(
                f"{source} has a folder {held_out[0]!r} among the training images of {domain!r}. "
                f"Move or rename it. {LAYOUTS}"
            )
    if misspelt := [domain for domain in domains if _names_held_out(domain)]:
        raise UserError(f"In {source}, {misspelt[0]!r} looks like a split, not a domain. {LAYOUTS}")


def _names_held_out(folder: str) -> bool:
    return bool(re.fullmatch(r"(val|valid|validation|test)([_ -]?[ab])?", folder, re.IGNORECASE))


def _is_image(path: str) -> bool:
    return "." + path.rpartition(".")[2].lower() in EXTENSIONS and not HIDDEN.search(path)


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
