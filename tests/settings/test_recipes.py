"""Recipes and effort, and sweeps that were stored before the compact networks existed."""

import json
import shutil
from types import SimpleNamespace

import pytest
import yaml

from i2i.errors import UserError
from i2i.methods.santa.settings import SantaSettings
from i2i.settings.loading import load_settings
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.workflows.planning.identity import find_sweep
from tests.support import FEW_SAMPLES, REPOSITORY

STORED = REPOSITORY / "tests/stored_sweeps"
# The command that made them, with `--recipe fast` for the second.
OLD_FLAGS = {
    "data": "photos",
    "size": 32,
    "trials": 1,
    "santa": {"width": 4, "steps": 4, "evaluations": 2},
    "srit": {"width": 4, "max_width": 8, "mapping_width": 8, "batch_size": 2}
    | {"steps": 4, "boost_steps": 2, "evaluations": 2},
    "evaluation": FEW_SAMPLES,
}
PLAIN_FLAGS = {"data": "photos", "size": 32}
NAME = "photos-0123abcd"


def find(tmp_path, recipe, config=None, /, **flags):
    """The sweep that a launch gets, in a root that holds the old sweep of this recipe."""
    shutil.copytree(STORED / recipe, tmp_path / "sweeps" / NAME, dirs_exist_ok=True)
    stored = json.loads((STORED / recipe / "identity.json").read_text())["settings"]
    weights = {k.removeprefix("weights."): v for k, v in stored.items() if k.startswith("weights.")}
    data = SimpleNamespace(manifest=SimpleNamespace(name="photos", fingerprint=stored["data"]))
    settings = load_settings(config and str(config), flags).for_data({"A": 8, "B": 8})
    return find_sweep(Location.of(tmp_path), settings, data, weights).location.name


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_an_old_sweep_continues_from_its_config(tmp_path, recipe):
    assert find(tmp_path, recipe, STORED / recipe / "config.yaml") == NAME
    assert find(tmp_path, recipe, STORED / recipe / "config.yaml", name=NAME) == NAME
    assert find(tmp_path, recipe, STORED / recipe / "config.yaml", size=64) != NAME


def test_an_old_paper_sweep_continues_from_its_command_and_the_recipe(tmp_path):
    assert find(tmp_path, "paper", recipe="paper", **OLD_FLAGS) == NAME


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_a_command_without_the_recipe_is_told_of_the_old_sweep(tmp_path, capsys, recipe):
    assert find(tmp_path, recipe, **PLAIN_FLAGS) != NAME
    told = capsys.readouterr().err
    assert f"--config {tmp_path}/sweeps/{NAME}/config.yaml" in told
    assert ("--recipe paper" in told) == (recipe == "paper")
    with pytest.raises(UserError, match=r"santa.networks: paper then, compact now(?s:.*)--config"):
        find(tmp_path, recipe, name=NAME, **PLAIN_FLAGS)


def test_a_setting_that_is_added_later_changes_no_sweep(tmp_path, monkeypatch):
    before = find(tmp_path / "first", "paper", **PLAIN_FLAGS)
    identity, defaults, later = Settings.identity, Settings.default_values(), {"santa.later": 7}
    monkeypatch.setattr(Settings, "identity", lambda self: identity(self) | later)
    monkeypatch.setattr(Settings, "default_values", lambda: defaults | later)
    for root in ("first", "second"):
        assert find(tmp_path / root, "paper", **PLAIN_FLAGS) == before


def test_a_methods_defaults_follow_its_networks():
    fast, paper = load_settings(), load_settings(None, {"recipe": "paper"})
    assert paper.identity() == Settings().identity() and fast.santa.is_compact
    mixed = load_settings(None, {"santa.networks": "paper"})
    assert (mixed.santa.model_dump(), mixed.srit) == (SantaSettings().model_dump(), fast.srit)
    assert [list(s.space) for m in fast.methods().values() for s in m.stages()] == [
        ["lambda_path"],
        ["lambda_npmi"],
        ["epsilon"],
    ]


def test_effort_chooses_only_what_is_not_given():
    usual, more = load_settings(), load_settings(None, {"effort": 4, "srit.steps": 9})
    assert (more.santa.steps, more.santa.batch_size) == (2 * usual.santa.steps, 4)
    assert (more.srit.steps, more.srit.batch_size) == (9, 4)
    paper = load_settings(None, {"effort": 0.1, "recipe": "paper"}).srit
    assert (paper.steps, paper.boost_steps, paper.batch_size) == (10_000, 500, 8)
    by_epochs = load_settings(None, {"effort": 2, "santa.epochs": 3})
    assert by_epochs.for_data({"A": 10, "B": 20}).santa.steps == 30


def test_a_stored_config_keeps_its_effort(tmp_path):
    settings = load_settings(None, {"effort": 0.5})
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(settings.document()))
    assert load_settings(str(config), {"effort": "0.5"}).identity() == settings.identity()
    with pytest.raises(UserError, match="--effort has nothing left to choose"):
        load_settings(str(config), {"effort": 2})


@pytest.mark.parametrize(
    ("given", "compiles"), [({}, False), ({"effort": 8}, True), ({"recipe": "paper"}, True)]
)
def test_only_a_long_training_is_worth_compiling(given, compiles):
    methods = load_settings(None, given).methods().values()
    assert [method.repays_compiling for method in methods] == [compiles] * 2
