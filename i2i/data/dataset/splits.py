"""Training, validation and test images. What the data does not hold out is carved from training."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from posixpath import dirname
from typing import Literal, NamedTuple

from i2i.config import EvaluationSettings
from i2i.data.dataset.cache import Images, Selection
from i2i.data.dataset.domains import format_of
from i2i.data.dataset.shards import Dataset
from i2i.data.images.formats import DomainFormat
from i2i.data.images.transforms import View
from i2i.errors import UserError

Role = Literal["train", "validation", "test"]
ROLES: tuple[Role, ...] = ("train", "validation", "test")
HELD_OUT: tuple[Role, Role] = ("test", "validation")
LEAST_IMAGES = 2  # A covariance needs two.
MOST_CARVED = 500
ENOUGH_FOLDERS = 10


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
    ) -> None:
        """`formats` take the place of those that the data has."""
        self.dataset, manifest = dataset, dataset.manifest
        self.domains = list(domains)
        self.formats = {d: format_of(manifest, d) for d in manifest.counts["train"]} | dict(
            formats or {}
        )
        self.parts = {domain: _divide(dataset, domain, settings) for domain in domains}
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
        return [self.select("train", domain, view).images() for domain in self.domains]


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


def _divide(dataset: Dataset, domain: str, settings: EvaluationSettings) -> dict[Role, SplitRows]:
    counts = dataset.manifest.counts
    held_out = [split for split in ("test", "val") if counts.get(split, {}).get(domain)]
    index, training = _in_hash_order(dataset, "train", domain)
    wanted = min(max(round(settings.held_out_fraction * len(index)), LEAST_IMAGES), MOST_CARVED)
    parts: dict[Role, SplitRows] = {}
    for role in HELD_OUT:  # Test comes first, so a lone held-out split is the test split.
        if held_out:
            split = held_out.pop(0)
            parts[role] = SplitRows(split, _in_hash_order(dataset, split, domain)[1])
        elif settings.as_published and parts:
            parts[role] = parts["test"]
        else:
            carved = _carve(index, training, wanted)
            parts[role] = SplitRows("train", [row for row in training if row in carved])
            training = [row for row in training if row not in carved]
    parts["train"] = SplitRows("train", training)
    return parts


def _carve(index: list[tuple[str, str]], rows: list[int], wanted: int) -> set[int]:
    """Whole subfolders if there are enough: tiles of one slide belong together. So do copies."""
    folders: dict[str, set[int]] = {}
    copies: dict[str, set[int]] = {}
    for row in rows:
        path, sha256 = index[row]
        folders.setdefault(dirname(path), set()).add(row)
        copies.setdefault(sha256, set()).add(row)
    all_folders = {dirname(path) for path, _ in index}
    groups = folders if len(all_folders) >= ENOUGH_FOLDERS else copies
    carved: set[int] = set()
    for key in sorted(groups, key=lambda key: hashlib.sha256(key.encode()).digest()):
        if len(carved) < wanted and len(groups[key]) <= max(wanted, len(rows) / 4):
            carved = carved.union(*(copies[index[row][1]] for row in groups[key]))
    return carved
