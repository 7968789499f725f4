"""Stores what a launch will do, and why it stopped."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

import yaml

from i2i.data.dataset.shards import USED_BY, Dataset, printable
from i2i.errors import Damaged, StorageError, UserError
from i2i.models.card import direction_of
from i2i.results.paths import SweepFolder
from i2i.results.records import Launch, PlannedStage
from i2i.settings.model import Settings
from i2i.storage.ownership import digest
from i2i.terminal.log import without_secrets
from i2i.terminal.text import without_paths
from i2i.tuning.space import planned_work
from i2i.workflows.planning.directions import reverse_name

PACKAGES = ("i2i", "torch", "ray", "optuna", "pillow")
LONGEST_REASON = 300


def store_launch(sweep: SweepFolder, settings: Settings, dataset: Dataset) -> None:
    """Stores the settings, the plan and the versions of this launch."""
    data, domains = dataset.location, list(dataset.manifest.counts["train"])
    if data.parent.parent.parent != sweep.location.parent.parent:
        user = printable(str(sweep.location)).encode()
        with suppress(StorageError):  # Whoever may not write there cannot be told.
            (data.patiently(False) / USED_BY / digest(user)).write(user)
    text = yaml.safe_dump(settings.document(), sort_keys=False, allow_unicode=True)
    sweep.config.write(text.encode())
    plan = [
        PlannedStage(**work._asdict() | {"stage": work.stage.name})
        for work in planned_work(settings)
    ]
    has_reverse = settings.both_directions or _had_reverse(sweep)
    versions = {"Python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    Launch(
        started=time.time(),
        data=printable(str(data)),
        plan=plan,
        versions=versions,
        directions={n: direction_of(n, m.domains(domains)) for n, m in settings.methods().items()},
        reverse=reverse_name(sweep.location.name) if has_reverse else None,
    ).write(sweep.launch)


def _had_reverse(sweep: SweepFolder) -> bool:
    with suppress(Damaged):  # This launch replaces the file.
        return sweep.reverse() is not None
    return False


@contextmanager
def noting_stop(sweep: SweepFolder) -> Iterator[None]:
    """Stores why the launch stopped, if an error or Ctrl-C ends it."""
    try:
        yield
    except BaseException as error:
        text = str(error).strip().partition("\n")[0][:LONGEST_REASON].rstrip(".")
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        interrupted = isinstance(error, KeyboardInterrupt)
        note_stop(sweep, "It was interrupted." if interrupted else f"It failed: {kind}{text}.")
        raise


def note_stop(sweep: SweepFolder, reason: str) -> None:
    """Stores why the launch stopped. It does not wait for a store that is down."""
    with suppress(UserError, FileNotFoundError):
        launch = Launch.read(file := sweep.launch.patiently(False))
        launch.stop_reason = printable(without_paths(without_secrets(reason)))
        launch.write(file)
