"""Finds the splits and domains in a tree of files, without opening an image."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from i2i.config import LayoutSettings
from i2i.data.images.codec import EXTENSIONS
from i2i.data.ingest.labels import Row, check_domains, domain_of, is_missing, name_rows, table_rows
from i2i.data.ingest.other_files import masks_among, unread_formats
from i2i.errors import UserError
from i2i.storage.location import File, Location

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
# trainA, TrainA, train_a and train_cat, but not trains.
LETTERED = re.compile(rf"((?i:{'|'.join(SPLITS)}))(?:([A-Zab])|[_ -](\S.*))")
CITYSCAPES = re.compile(
    r"(?:.*/)?(?:gtFine|leftImg8bit)/(train|val)/(.+)_(gtFine_color|leftImg8bit)\.png"
)
HUB_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/)")
LAYOUTS = (
    "These layouts work: trainA/ trainB/ with testA/ testB/; train/<domain>/ with val/<domain>/ "
    "or test/<domain>/; or one folder for each domain, which may hold the splits. For a table of "
    "labels, or two pictures in each file, see --layout.table and --layout.side-by-side."
)


class Item(NamedTuple):
    """One image of a domain: a file, or half of one."""

    file: File
    pair: str | None = None
    """The same in every domain for pictures of one scene."""
    half: int | None = None
    """0 for the left half of the file, and 1 for the right."""


class Placed(NamedTuple):
    """An image with its split and domain."""

    split: str
    domain: str
    item: Item


class Unplaced(NamedTuple):
    """A file that belongs to no domain, and the reason."""

    path: str
    reason: str


Places = Iterator[Placed | Unplaced]


@dataclass(frozen=True)
class Layout:
    """The images below a folder, sorted into splits and domains."""

    source: Location
    groups: dict[tuple[str, str], list[Item]] = field(default_factory=dict)
    """The images of each (split, domain)."""
    unplaced: list[Unplaced] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences on the files that were passed over."""
    channels: Sequence[int] | None = None
    """The channels to use of TIFF files that have several."""

    def training_counts(self) -> dict[str, int]:
        """Returns the number of training images of each domain."""
        return {d: len(items) for (split, d), items in self.groups.items() if split == "train"}


def image_files(folder: Location, listed: list[File] | None = None) -> list[File]:
    """Returns the images below a folder, without hidden files. Refuses a folder that has none."""
    files = [f for f in (folder.files() if listed is None else listed) if is_image(f.path)]
    if not files:
        if not folder.exists():
            raise UserError(f"{folder} does not exist.")
        raise UserError(f"{folder} is not a folder with images ({' '.join(sorted(EXTENSIONS))}).")
    return files


def find_layout(
    source: Location,
    rules: LayoutSettings = LayoutSettings(),  # noqa: B008 (it is frozen)
    without: Location | None = None,
    called: str | None = None,
    listed: list[File] | None = None,
) -> Layout:
    """Sorts the files below `source` into splits and domains.

    `without` is the storage root, whose sample grids would pass for a domain if it lies inside
    `source`.
    """
    listed = source.files() if listed is None else listed
    files = image_files(source, listed)
    if without and without.path.startswith(source.path):
        own = tuple(f"{without.path}/{name}/" for name in ("sweeps", "demo", "demo-textured"))
        files = [file for file in files if not (source / file.path).path.startswith(own)]
    if rules.table:
        beside = source / rules.table
        table = beside if "://" not in rules.table and beside.exists() else Location.of(rules.table)
        places = _by_label(files, table_rows(table, rules), rules)
    elif rules.label_pattern:
        rows = name_rows([file.path for file in files], rules.label_pattern)
        places = _by_label(files, rows, rules)
    elif rules.side_by_side:
        places = _by_half(files, rules.side_by_side)
    elif any(CITYSCAPES.fullmatch(file.path) for file in files):
        places = _as_cityscapes(files)
    elif described := _hub_metadata(source, listed, files, rules):
        places = _by_label(files, described, rules)
    else:
        places = _by_folder(files, rules.paired, called or str(source))
        _check_none_empty(source, files, without)

    notes = unread_formats(file.path for file in listed if not HIDDEN.search(file.path))
    layout = Layout(source, notes=notes, channels=rules.channels)
    groups: dict[tuple[str, str], list[Item]] = {}
    for place in places:
        if isinstance(place, Placed):
            groups.setdefault((place.split, place.domain), []).append(place.item)
        else:
            layout.unplaced.append(place)
    for (split, domain), items in sorted(groups.items()):
        masks = masks_among([item.file.path for item in items])
        layout.groups[split, domain] = sorted(i for i in items if i.file.path not in masks)
        if masks:
            notes.append(f"Passed over {len(masks):,} mask(s) of {domain}: {_some(sorted(masks))}.")
    _check(layout, called or str(source), files)
    return layout


def _unwrapped(files: list[File]) -> Iterator[tuple[File, list[str]]]:
    """Each file with its path's parts, less the folders that wrap all the others."""
    parts, depth = [file.path.split("/") for file in files], 0
    while True:
        tops = {each[depth] for each in parts if len(each) > depth + 1}
        if len(tops) != 1 or _names_a_split(*tops):
            return ((file, each[depth:]) for file, each in zip(files, parts, strict=True))
        depth += 1


def _by_folder(files: list[File], paired: bool, source: str) -> Places:
    unwrapped = list(_unwrapped(files))
    tops = {parts[0] for _, parts in unwrapped if len(parts) > 1}
    split_first = {top for top in tops if top.lower() in SPLITS}
    lettered = {top: match for top in tops - split_first if (match := LETTERED.fullmatch(top))}
    if split_first and lettered:
        raise UserError(f"{source} mixes two layouts: it has {_some(sorted(tops))}. {LAYOUTS}")
    for file, parts in unwrapped:
        if len(parts) > 1 and (match := lettered.get(parts[0])):
            name = match[2] or match[3]
            split, domain, inner = match[1], name.upper() if len(name) == 1 else name, parts[1:]
        elif len(parts) > 2 and parts[0] in split_first:
            split, domain, inner = parts[0], parts[1], parts[2:]
        elif len(parts) > 1 and not lettered and not split_first:
            domain, inner = parts[0], parts[1:]
            named = inner[0].lower().removesuffix(domain.lower()).rstrip("_ -")
            # The splits may be inside the domains, as in A/test and A/testA.
            split, inner = (named, inner[1:]) if named in SPLITS and inner[1:] else ("train", inner)
        else:
            yield Unplaced(file.path, "not in a domain's folder")
            continue
        split = SPLITS[split.lower()]
        # Read as plain subfolders, these would put the held-out images into training.
        if split == "train" and (held_out := list(filter(_names_held_out, inner[:-1]))):
            raise UserError(
                f"{source} has a folder {held_out[0]!r} among the training images of {domain!r}. "
                f"Move or rename it. {LAYOUTS}"
            )
        yield Placed(split, domain, Item(file, _stem(inner) if paired else None))


def _hub_metadata(
    source: Location, listed: list[File], files: list[File], rules: LayoutSettings
) -> list[Row]:
    """The labels of a Hugging Face image folder, if no folder names a domain."""
    tables = [PurePosixPath(f.path) for f in listed if PurePosixPath(f.path).name in HUB_TABLES]
    folders = {name for _, parts in _unwrapped(files) for name in parts[:-1]} if tables else set()
    if len({name for name in folders if name.lower() not in SPLITS}) > 1:
        return []
    hub_rules = rules.model_copy(update={"file_column": "file_name"})
    return [
        row._replace(file=str(table.parent / row.file))
        for table in tables
        for row in table_rows(source / str(table), hub_rules)
    ]


def _check_none_empty(source: Location, files: list[File], storage: Location | None) -> None:
    """A listing of files does not show the domain that has none."""
    unwrapped = [(file, parts) for file, parts in _unwrapped(files) if len(parts) > 1]
    if not unwrapped:
        return
    file, parts = unwrapped[0]
    wrapping = file.path.split("/")[: -len(parts)]
    home = source / "/".join(wrapping) if wrapping else source
    filled = {"/".join(parts[:depth]) for _, parts in unwrapped for depth in (1, 2)}
    plain = not any(name.lower() in SPLITS or LETTERED.fullmatch(name) for name in filled)
    for name in home.children():
        lettered = LETTERED.fullmatch(name)
        if SPLITS.get(name.lower()) == "train":
            domains = [f"{name}/{inner}" for inner in (home / name).children()]
        else:
            domains = (
                [name] if plain or (lettered and SPLITS[lettered[1].lower()] == "train") else []
            )
        for domain in (d for d in domains if d not in filled and not HIDDEN.search(f"{d}/")):
            folder = home / domain
            results = storage and f"{storage.path}/".startswith(f"{folder.path}/")
            # Beside plain domains, a folder of other files is notes or labels.
            other = plain and any(not HIDDEN.search(inner) for inner in folder.children())
            if folder.exists() and not (folder.is_file() or results or other):
                raise UserError(f"The domain in {domain} has no images. Add some, or remove it.")


def _by_half(files: list[File], domains: tuple[str, str]) -> Places:
    for file, parts in _unwrapped(files):
        for half, domain in enumerate(domains):
            yield Placed(_split_of(parts), domain, Item(file, file.path, half))


def _as_cityscapes(files: list[File]) -> Places:
    """Its test split has blank labels, and its other label files repeat the coloured ones."""
    for file in files:
        if match := CITYSCAPES.fullmatch(file.path):
            domain = "photo" if match[3] == "leftImg8bit" else "label"
            yield Placed(match[1], domain, Item(file, match[2]))


def _by_label(files: list[File], rows: Iterable[Row], rules: LayoutSettings) -> Places:
    # A table may give a whole path, its last parts, or a name without the extension.
    by_name: dict[str, list[File]] = {}
    for file in files:
        parts = unicodedata.normalize("NFC", file.path).split("/")  # macOS splits off accents.
        endings = {"/".join(parts[first:]) for first in range(len(parts))} | {_stem(parts[-1:])}
        for name in endings:
            by_name.setdefault(name, []).append(file)
    said: dict[File, Row] = {}
    for row in rows:
        name = str(PurePosixPath(row.file.replace("\\", "/")))
        meant = [f for f in by_name.get(name, []) if f.path == name] or by_name.get(name, [])
        if len(meant) > 1:
            raise UserError(f"{row.where}: {name} could be {_some(f.path for f in meant)}.")
        if not meant:
            yield Unplaced(row.file, f"no such image ({row.where})")
        elif (earlier := said.setdefault(meant[0], row))[2:] != row[2:]:
            raise UserError(f"{row.where} contradicts {earlier.where} about {name}.")
    domains = set()
    for file, parts in _unwrapped(files):
        if not (found := said.get(file)) or is_missing(found.label, rules):
            yield Unplaced(file.path, "has no label")
        elif found.split and found.split.lower() not in SPLITS:
            raise UserError(f"{found.where}: a split is train, val or test, not {found.split!r}.")
        elif domain := domain_of(found, rules):
            domains.add(domain)
            yield Placed(SPLITS.get(found.split.lower()) or _split_of(parts), domain, Item(file))
    check_domains(domains)


def _check(layout: Layout, source: str, files: list[File]) -> None:
    domains = layout.training_counts()
    if len(domains) < 2:
        folders = sorted({file.path.rpartition("/")[0] for file in files} - {""})
        found = f"images in {_some(folders)}" if folders else "images, but in no folders"
        example = "".join(f" ({path}: {reason})" for path, reason in layout.unplaced[:1])
        raise UserError(
            f"{source} needs training images of two domains. It has {found}{example}. {LAYOUTS}"
        )
    for split, domain in layout.groups:
        if domain not in domains:
            raise UserError(
                f"{source} has {split} images of {domain!r}, but training images only of "
                f"{_some(domains)}. Rename or remove them."
            )


def _split_of(parts: list[str]) -> str:
    return next((SPLITS[part.lower()] for part in parts[:-1] if part.lower() in SPLITS), "train")


def _names_a_split(folder: str) -> bool:
    return folder.lower() in SPLITS or bool(re.fullmatch(r"(?i)(train|val|test)[_ -]?[ab]", folder))


def _names_held_out(folder: str) -> bool:
    return _names_a_split(folder) and not folder.lower().startswith("train")


def _stem(parts: list[str]) -> str:
    return "/".join(parts).rpartition(".")[0]


def is_image(path: str) -> bool:
    """Returns whether a path has an image's extension and is not hidden."""
    return "." + path.rpartition(".")[2].lower() in EXTENSIONS and not HIDDEN.search(path)


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
