"""Training, validation and test images. What the data does not hold out is carved from training."""

import functools
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from posixpath import dirname
from typing import NamedTuple

from i2i.config import Carved, EvaluationSettings, Role
from i2i.data.dataset.cache import Images, Selection
from i2i.data.dataset.domains import format_of
from i2i.data.dataset.shards import Dataset
from i2i.data.images.formats import DomainFormat
from i2i.data.images.transforms import View
from i2i.errors import UserError

ROLES: tuple[Role, ...] = ("train", "validation", "test")
HELD_OUT: tuple[Role, Role] = ("test", "validation")
LEAST_IMAGES = 2  # A covariance needs two.
MOST_CARVED = 500
ENOUGH_FOLDERS = 10
HASH_DIGITS = 16


class SplitRows(NamedTuple):
    """Rows of a stored split. They are in hash order, so the first n are a fixed random draw."""

    split: str
    rows: list[int]


class Splits:
    """The training, validation and test images of each domain."""

    def __init__(
        self,
        dataset: Dataset,
        domains: Sequence[str],
        settings: EvaluationSettings,
        formats: Mapping[str, DomainFormat] | None = None,
        carved: Carved | None = None,
    ) -> None:
        """`formats` and `carved` take the place of those that follow from the data."""
        self.carved, self.refit = carved, settings.refit
        self.dataset, manifest = dataset, dataset.manifest
        self.domains = list(domains)
        self.formats = {d: format_of(manifest, d) for d in manifest.counts["train"]} | dict(
            formats or {}
        )
        self.parts = {d: _divide(dataset, d, settings, (carved or {}).get(d, {})) for d in domains}
        if not settings.as_published:
            self._leave_out_training_images()
        for domain, parts in self.parts.items():
            if any(len(part.rows) < LEAST_IMAGES for part in parts.values()):
                sizes = [f"{len(part.rows)} for {role}" for role, part in reversed(parts.items())]
                raise UserError(
                    f"The domain {domain!r} has too few distinct images: {', '.join(sizes)}. "
                    f"Each needs at least {LEAST_IMAGES}, and a copy of a training image is none."
                )

    def _leave_out_training_images(self) -> None:
        hashes = functools.cache(lambda *key: self.dataset.index(*key).column("sha256"))
        training = {
            hashes("train", d)[row] for d, p in self.parts.items() for row in p["train"].rows
        }
        for domain, parts in self.parts.items():
            for role in HELD_OUT:
                split, rows = parts[role]
                parts[role] = SplitRows(
                    split, [r for r in rows if hashes(split, domain)[r] not in training]
                )

    def select(self, role: Role, domain: str, view: View, limit: int | None = None) -> Selection:
        """Returns a domain's images in a role.

        A domain that is not trained on gives all of its stored training images.
        """
        if domain in self.parts:
            split, rows = self.parts[domain][role]
        else:
            split, rows = "train", _in_hash_order(self.dataset, "train", domain)[1]
        return Selection(
            self.dataset, split, domain, rows[:limit], view, self.formats[domain].window
        )

    def training_images(self, view: View) -> list[Images]:
        """Returns each domain's training images."""
        roles: list[Role] = ["train", "validation"] if self.refit else ["train"]
        return [
            Images.joined([self.select(role, domain, view).images() for role in roles])
            for domain in self.domains
        ]

    @functools.cached_property
    def held_out_digest(self) -> str:
        """A hash of the validation and test images. Where two are equal, scores can compare."""
        hashes = []
        for domain, role in itertools.product(sorted(self.domains), HELD_OUT):
            split, rows = self.parts[domain][role]
            column = self.dataset.index(split, domain).column("sha256")
            hashes.append(sorted(column[row] for row in rows))
        return hashlib.sha256(repr(hashes).encode()).hexdigest()[:HASH_DIGITS]


def carved_images(dataset: Dataset, settings: EvaluationSettings) -> Carved:
    """Returns the images that are carved from training, if no earlier sweep has a say."""
    carved: Carved = {}
    for domain in dataset.manifest.counts["train"]:
        index, parts = (
            _in_hash_order(dataset, "train", domain)[0],
            _divide(dataset, domain, settings, {}),
        )
        own = {role: parts[role].rows for role in HELD_OUT if parts[role].split == "train"}
        if own:
            carved[domain] = {role: _short_hashes(index, rows) for role, rows in own.items()}
    return carved


def carved_after(
    earlier: Dataset, earlier_carved: Carved, dataset: Dataset, settings: EvaluationSettings
) -> Carved:
    """Returns the images to carve from data that has changed: those that were carved before.

    New images in their subfolders join them. Other new images are added only where the carved ones
    have become less than half of the usual number, and images that were trained on never are.
    """
    carved = carved_images(dataset, settings)
    for domain in carved.keys() & earlier_carved.keys():
        index, rows = _in_hash_order(dataset, "train", domain)
        known = {sha256 for _, sha256 in _in_hash_order(earlier, "train", domain)[0]}
        groups = [_group(each, _by_folders(index)) for each in index]
        known_groups = {groups[row] for row in rows if index[row][1] in known}
        new, own = [row for row in rows if groups[row] not in known_groups], {}
        for role in (role for role in HELD_OUT if role in carved[domain]):
            before, wanted = set(earlier_carved[domain].get(role, ())), _wanted(index, settings)
            kept = {row for row in rows if index[row][1][:HASH_DIGITS] in before}
            held_groups = {groups[row] for row in kept}
            kept |= {r for r in rows if groups[r] in held_groups and index[r][1] not in known}
            if len(kept) < max(wanted / 2, LEAST_IMAGES):
                kept |= _carve(index, new, wanted - len(kept))
                new = [row for row in new if row not in kept]
            own[role] = _short_hashes(index, kept)
        if all(len(hashes) >= LEAST_IMAGES for hashes in own.values()):
            carved[domain] = own
    return carved


def _short_hashes(index: list[tuple[str, str]], rows: Iterable[int]) -> list[str]:
    return sorted({index[row][1][:HASH_DIGITS] for row in rows})


def _wanted(index: list[tuple[str, str]], settings: EvaluationSettings) -> int:
    return min(max(round(settings.held_out_fraction * len(index)), LEAST_IMAGES), MOST_CARVED)


def _by_folders(index: list[tuple[str, str]]) -> bool:
    """Whether there are enough subfolders to carve whole ones. A slide's tiles belong together."""
    return len({dirname(path) for path, _ in index}) >= ENOUGH_FOLDERS


def _group(image: tuple[str, str], by_folders: bool) -> str:
    """What an image shares with those that it must stay with: its folder, or else its hash."""
    return dirname(image[0]) if by_folders else image[1]


def _in_hash_order(
    dataset: Dataset, split: str, domain: str
) -> tuple[list[tuple[str, str]], list[int]]:
    """Each row's path and hash, and the rows. A pair has one path and hash, so it stays whole."""
    columns = map(dataset.index(split, domain).column, ("path", "sha256", "pair"))
    index = [
        (pair, hashlib.sha256(pair.encode()).hexdigest()) if pair else (path, sha256)
        for path, sha256, pair in zip(*columns, strict=True)
    ]
    return index, sorted(range(len(index)), key=lambda row: index[row][1])


def _divide(
    dataset: Dataset, domain: str, settings: EvaluationSettings, given: Mapping[Role, list[str]]
) -> dict[Role, SplitRows]:
    counts = dataset.manifest.counts
    held_out = [split for split in ("test", "val") if counts.get(split, {}).get(domain)]
    index, training = _in_hash_order(dataset, "train", domain)
    parts: dict[Role, SplitRows] = {}
    for role in HELD_OUT:  # Test comes first, so a lone held-out split is the test split.
        if held_out:
            split = held_out.pop(0)
            parts[role] = SplitRows(split, _in_hash_order(dataset, split, domain)[1])
        elif settings.as_published and parts:
            parts[role] = parts["test"]
        else:
            if hashes := set(given.get(role, ())):
                carved = {row for row in training if index[row][1][:HASH_DIGITS] in hashes}
            else:
                carved = _carve(index, training, _wanted(index, settings))
            parts[role] = SplitRows("train", [row for row in training if row in carved])
            training = [row for row in training if row not in carved]
    parts["train"] = SplitRows("train", training)
    return parts


def _carve(index: list[tuple[str, str]], rows: list[int], wanted: int) -> set[int]:
    """Carves whole groups of the rows, each with all copies of its images."""
    groups: dict[str, set[int]] = {}
    copies: dict[str, set[int]] = {}
    by_folders = _by_folders(index)
    for row in rows:
        groups.setdefault(_group(index[row], by_folders), set()).add(row)
        copies.setdefault(index[row][1], set()).add(row)
    carved: set[int] = set()
    for key in sorted(groups, key=lambda key: hashlib.sha256(key.encode()).digest()):
        if len(carved) < wanted and len(groups[key]) <= max(wanted, len(rows) / 4):
            carved = carved.union(*(copies[index[row][1]] for row in groups[key]))
    return carved
