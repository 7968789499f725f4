"""Which stored sweep a launch continues.

A sweep's identity is its data, its pretrained weights and the settings that change results. A
setting that did not exist when a sweep was stored counts as having had its own default, which
must therefore keep the behaviour from before the setting.
"""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from i2i.data.dataset.shards import Dataset
from i2i.errors import Damaged, UserError
from i2i.methods.registry import METHODS
from i2i.results.paths import SweepFolder
from i2i.results.records import Identity
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.terminal.output import say
from i2i.workflows.demo import DATA_NAMES
from i2i.workflows.planning.earlier_data import data_change

DIGEST_DIGITS = 8
UNSET = "not set"


def find_sweep(
    root: Location, settings: Settings, data: Dataset, weights: dict[str, str]
) -> SweepFolder:
    """Finds the stored sweep with this identity, or creates it.

    A sweep that was asked for by name is refused if its identity is another.
    """
    identity = {"data": data.manifest.fingerprint} | settings.identity()
    identity |= {f"weights.{name}": sha256 for name, sha256 in weights.items()}
    document = Identity(settings=identity).model_dump_json(indent=2).encode()
    if settings.name is None:
        earlier = _unnamed_sweeps(root)
        for sweep, stored in earlier.items():
            if not _differences(stored, identity):
                return sweep
        sweep = SweepFolder(root / "sweeps" / f"{data.manifest.name}-{_digest(identity)}")
        _tell_of(earlier, identity, data, is_demo=settings.data is None)
        if sweep not in earlier:
            sweep.identity.write(document)  # Its name vouches for it, so a damaged one is replaced.
    else:
        sweep = SweepFolder(root / "sweeps" / settings.name)
        sweep.identity.create(document)

    try:
        stored = Identity.read(sweep.identity).settings
    except Damaged as error:
        config = shlex.quote(str(sweep.config))
        raise Damaged(f"{error}. Delete it, and continue with --config {config}") from error
    if differences := _differences(stored, identity):
        heading = f"{sweep.location} was started with other data or settings:"
        if stored["data"] != identity["data"] and (
            change := data_change(root, stored["data"], data)
        ):
            differences.append(f"  Since then: {change.description}")
        remedy = _other_networks(sweep, stored, identity) or "Use the old ones, or another --name."
        raise UserError("\n".join([heading, *differences, remedy]))
    return sweep


def _unnamed_sweeps(root: Location) -> dict[SweepFolder, dict[str, Any]]:
    """The identities of the sweeps that i2i named. Those that cannot be read are passed over."""
    names = (root / "sweeps").children()
    identities = {}
    for name in filter(re.compile(f".+-[0-9a-f]{{{DIGEST_DIGITS}}}").fullmatch, names):
        with suppress(FileNotFoundError, Damaged):
            sweep = SweepFolder(root / "sweeps" / name)
            identities[sweep] = Identity.read(sweep.identity).settings
    return identities


def _tell_of(
    earlier: Mapping[SweepFolder, Mapping[str, Any]],
    identity: Mapping[str, Any],
    data: Dataset,
    is_demo: bool,
) -> None:
    """Names the earlier sweeps that the user may have meant to continue."""
    for sweep, stored in earlier.items():
        data_name = sweep.location.name.rpartition("-")[0]
        if stored["data"] == identity["data"] or (is_demo and data_name in DATA_NAMES):
            if remedy := _other_networks(sweep, stored, identity):
                say(f"This is a new sweep. An earlier one on this data is {sweep.location}")
                say(remedy)
            continue
        change = data_change(sweep.location.parent.parent, stored["data"], data)
        if change and (data_name == data.manifest.name or change.shared >= 0.5):
            say(f"This is a new sweep, since the data has changed: {change.description}.")
            say(f"The earlier one is {sweep.location}")
            config = shlex.quote(str(sweep.config))
            old_data = shlex.quote(str(change.earlier))
            say(f"To continue that, use --config {config} --data {old_data}")


def _changed_from_defaults(identity: Mapping[str, Any]) -> dict[str, Any]:
    """The identity without the settings that have their own defaults, which may be new ones."""
    defaults = Settings.default_values()
    return {key: value for key, value in identity.items() if value != defaults.get(key, UNSET)}


def _digest(identity: Mapping[str, Any]) -> str:
    text = json.dumps(_changed_from_defaults(identity), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_DIGITS]


def _differences(stored: Mapping[str, Any], identity: Mapping[str, Any]) -> list[str]:
    """A line for each setting that differs."""
    then, now = (Settings.default_values() | dict(each) for each in (stored, identity))
    differing = [key for key in then | now if then.get(key, UNSET) != now.get(key, UNSET)]
    # Another method or other networks change so much that the cause would be lost in the list.
    causes = [key for key in differing if key == "method"] or [
        key for key in differing if key.endswith(".networks")
    ]
    return [
        f"  {key}: {then.get(key, UNSET)} then, {now.get(key, UNSET)} now"
        for key in causes or differing
    ]


def _other_networks(
    sweep: SweepFolder, stored: Mapping[str, Any], identity: Mapping[str, Any]
) -> str | None:
    """How to continue a sweep of the papers' networks, if this launch has compact ones."""
    for method in METHODS:
        key = f"{method}.networks"
        had_papers = f"{method}.steps" in stored and stored.get(key, "paper") == "paper"
        if had_papers and identity.get(key) == "compact":
            # A sweep with the second critic came from defaults that no recipe gives.
            flag = "" if stored[f"{method}.lambda_features"] else "add --recipe paper, or "
            config = shlex.quote(str(sweep.config))
            return f"It has the papers' networks. To continue it, {flag}use --config {config}"
    return None
