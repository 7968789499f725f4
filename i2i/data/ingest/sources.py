"""What `--data` can name: a folder, an archive, Parquet files, a public set, or an ingested one."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from i2i.config import LayoutSettings
from i2i.data.dataset.shards import MANIFEST, Dataset, find_dataset, is_complete
from i2i.data.ingest import archives, public
from i2i.data.ingest.huggingface import write_out
from i2i.data.ingest.layout import HIDDEN, Layout, find_layout, is_image
from i2i.errors import Damaged, UserError
from i2i.storage.documents import Stored
from i2i.storage.download import download
from i2i.storage.local import cache_folder
from i2i.storage.location import Location

PARQUET = ".parquet"
READER = 2  # Raise it when files are placed or read in a new way, so that they are read again.
LEAST_LOOSE_IMAGES = 8


class IngestedListing(Stored):
    """A note of which data set a listing of files became, so that nothing is read twice."""

    fingerprint: str


@dataclass(frozen=True)
class Source:
    """Images that may still have to be ingested."""

    called: str
    listing: Location
    """Where its `IngestedListing` is, or will be."""
    opened: Callable[[], AbstractContextManager[Layout]]
    expected_counts: dict[str, int] | None = None

    @property
    def datasets(self) -> Location:
        """The root's folder of all data sets."""
        return self.listing.parent.parent.parent

    def ingested(self) -> Dataset | None:
        """Returns the data set that an earlier ingest made of these files, if it is complete."""
        try:
            known = find_dataset(self.datasets, IngestedListing.read(self.listing).fingerprint)
        except (FileNotFoundError, Damaged):
            return None
        return known if known and is_complete(known) else None


def survey(data: str, rules: LayoutSettings, root: Location) -> Dataset | Source:
    """Finds out what kind of source `data` is. It lists the files, but reads none."""

    def listing(name: str, *identity: object) -> Location:
        name = re.sub(r"[^\w.+-]+", "-", name).strip(".+-")[:60] or "data"
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        return root.patiently() / "datasets" / name / "listings" / f"{digest}.json"

    if data.startswith(public.PREFIX):
        name, url, counts = public.public_set(data)
        remedy = "Fetch it elsewhere, and give the archive or its folder as --data."
        fetch = partial(download, url, remedy=remedy)
        opened = partial(_unpacked, f"{name}.zip", fetch, rules)
        return Source(url, listing(name, url, _rules_key(rules)), opened, counts)

    source = Location.of(data)
    if source.is_file():
        endings = (*archives.ENDINGS, PARQUET)
        if not (ending := next((e for e in endings if data.lower().endswith(e)), None)):
            raise UserError(
                f"{source} is a file, but none of {' '.join(endings)}. For a table of labels, "
                "give the images' folder as --data, and the table as --layout.table."
            )
        key = listing(
            source.name[: -len(ending)], str(source), source.version(), _rules_key(rules), READER
        )
        if ending == PARQUET:
            return Source(
                str(source), key, partial(_written_out, source.parent, [source.name], rules)
            )
        return Source(str(source), key, partial(_unpacked, str(source), source.copy_to, rules))

    # A folder of images may have a manifest.json of its own.
    files = (source / "train").files() if (source / MANIFEST).exists() else []
    if any(file.path.endswith(PARQUET) for file in files):
        return Dataset.open(source.patiently())
    files = source.files()
    inside = f"{root.path}/datasets/", f"{root.path}/sweeps/"
    tables = [
        file
        for file in files
        if file.path.endswith(PARQUET)
        and not (HIDDEN.search(file.path) or (source / file.path).path.startswith(inside))
    ]
    # A hub's set may show a sample picture, and a folder of pictures may have a table.
    if (
        tables
        and not rules.table
        and sum(is_image(file.path) for file in files) < LEAST_LOOSE_IMAGES
    ):
        key = listing(source.name, str(source), tables, _rules_key(rules), READER)
        return Source(
            str(source), key, partial(_written_out, source, [t.path for t in tables], rules)
        )
    layout = find_layout(source, rules, without=root, listed=files)
    key = listing(
        source.name,
        str(source),
        list(layout.groups.items()),
        layout.unplaced,
        READER,
        rules.channels,
    )
    return Source(str(source), key, lambda: nullcontext(layout), layout.training_counts())


def training_counts(found: Dataset | Source, unpack: bool = False) -> dict[str, int]:
    """Returns each domain's number of training images.

    For an archive they are known only with `unpack`.
    """
    if isinstance(found, Dataset):
        return found.manifest.counts["train"]
    if found.expected_counts or not unpack:
        return found.expected_counts or {}
    with found.opened() as layout:
        return layout.training_counts()


def _rules_key(rules: LayoutSettings) -> list[object]:
    table = Location.of(rules.table) if rules.table else None
    return [
        rules.model_dump(exclude=set() if rules.channels else {"channels"}),
        table.version() if table and table.is_file() else None,
    ]


@contextmanager
def _scratch() -> Iterator[tuple[Path, Path]]:
    """A name for one file, and an empty folder."""
    cache = cache_folder()
    # A folder's `files` is made once its lock is held, so a free lock means that its owner died.
    for files in cache.glob("unpacked-*/files"):
        with suppress(Timeout, OSError), FileLock(files.with_name("lock"), timeout=0):
            shutil.rmtree(files.parent)
    with (
        tempfile.TemporaryDirectory(prefix="unpacked-", dir=cache) as scratch,
        FileLock(Path(scratch, "lock")),
    ):
        Path(scratch, "files").mkdir()
        yield Path(scratch, "packed"), Path(scratch, "files")


@contextmanager
def _unpacked(name: str, fetch: Callable[[Path], None], rules: LayoutSettings) -> Iterator[Layout]:
    with _scratch() as (archive, folder):
        fetch(archive)
        archives.unpack(archive, name, folder)
        archive.unlink()
        yield find_layout(Location.of(folder), rules, called=name)


@contextmanager
def _written_out(home: Location, tables: list[str], rules: LayoutSettings) -> Iterator[Layout]:
    with _scratch() as (file, folder):
        for name in tables:
            (home / name).copy_to(file)
            write_out(file, name, rules, folder)
            file.unlink()
        yield find_layout(
            Location.of(folder), LayoutSettings(channels=rules.channels), called=str(home)
        )
