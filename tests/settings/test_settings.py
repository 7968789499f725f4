import pytest
import yaml

from i2i.errors import UserError
from i2i.settings.loading import load_settings
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.tuning.space import planned_work
from i2i.workflows.planning.cost import Cost
from tests.support import call, draw_folders, refusal


def from_yaml(tmp_path, text, **flags):
    (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(str(tmp_path / "config.yaml"), flags)


@pytest.fixture(autouse=True)
def untimed_dry_runs(monkeypatch):
    monkeypatch.setattr("i2i.workflows.sweep.show_cost", lambda *_: Cost())


def test_flags_beat_yaml_which_beats_defaults(tmp_path, capsys):
    (tmp_path / "a.yaml").write_text("size: 64\nsanta: {steps: 10, rate: 2e-3}")
    flags = ["--santa.steps", "20", "--srit.epsilon", "-1", "--srit.betas", "[0.5, 0.9]"]
    result = call(capsys, "sweep", "--config", tmp_path / "a.yaml", *flags, "--dry-run")
    settings = result["settings"]
    assert (settings["size"], settings["santa"]["steps"], settings["santa"]["rate"]) == (
        64,
        20,
        2e-3,
    )
    assert (settings["srit"]["epsilon"], settings["srit"]["betas"]) == (-1, [0.5, 0.9])


def test_the_demo_preset_does_not_reach_the_users_data(tmp_path, capsys):
    data = draw_folders(tmp_path / "data", {"trainA": 1, "trainB": 1})
    result = call(capsys, "sweep", "--data", data, "--storage", tmp_path / "runs", "--dry-run")
    assert result["settings"]["size"] == 256
    assert result["settings"]["santa"]["width"] == 64
    result = call(capsys, "sweep", "--data", data, "--recipe=paper", "--dry-run")
    assert [(row["trials"], row["steps"]) for row in result["plan"]] == [
        (4, 100_000),
        (4, 100_000),
        (4, 5000),
    ]
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_windows_saves_it(tmp_path, encoding):
    text = "name: größe\r\nsanta:\r\n  rate: 2e-4\r\n  steps: 10_000\r\n".encode(encoding)
    settings = from_yaml(tmp_path, text)
    assert (settings.name, settings.santa.rate, settings.santa.steps) == ("größe", 2e-4, 10_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "santa: {lamda_path: 1}",
            "Unknown setting santa.lamda_path. Did you mean santa.lambda_path",
        ),
        ("steps: 5", "Did you mean santa.steps or srit.steps"),
        ("santa: {rate: fast}", "santa.rate: .*number.*'fast'"),
        ("santa: {rate: .nan}", "santa.rate: .*finite"),
        ("layout: {side_by_side: 'A,B'}", "layout.side_by_side: give a list in brackets.*'A,B'"),
        ("size: 100", "32 divides"),
        ("size: 100\nrecipe: paper", "power of two"),
        ("recipe: quick", "recipe: .*'fast' or 'paper'"),
        ("effort: 0", "effort: .*0.01"),
        ("santa: {networks: small}", "santa.networks: .*'compact'"),
        ("santa: {distance: vgg}", "no use for distance. .*--recipe paper"),
        ("recipe: paper\nsrit: {crop: 64}", "no use for crop. .*--recipe fast"),
        ("srit: {search: {networks: {choices: [paper]}}}", "networks is no setting to vary"),
        ("method: cat", "santa, srit, cut or all"),
        ("workers: 3", "--santa.batch-size"),
        ("name: ../x", "name: use up to 100 letters"),
        ("santa: {}\nsize: 64\nsanta: {}", "santa is given again on line 3"),
        ("santa: {search: {rat: {low: 1, high: 2}}}", "nearest is rate"),
        ("santa: {search: {rate: {low: 2, high: 1}}}", "greater `high`"),
        ("santa: {search: {rate: {lo: 1, high: 2}}}", "Did you mean santa.search.rate.low"),
        ("srit: {search: {stgd: {choices: [paper, other]}}}", "srit.search.stgd includes other"),
        ("srit: {search: {boost_steps: {low: 0, high: 9}}}", "changes the stages"),
        ("trackers: {wandb: {api_key: hunter2}}", r"^(?!.*hunter2).*api_key holds a secret"),
        ("", "must hold `setting: value`"),
        ("- size", "must hold `setting: value`"),
        ("size: [", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        from_yaml(tmp_path, text)


def test_what_is_searched(tmp_path):
    settings = from_yaml(
        tmp_path,
        "santa: {lambda_path: 0, search: {rate: {low: 1e-4, high: 1e-3, log: true}}}\n"
        "srit: {search: {lambda_npmi: null, stgd: {choices: [paper, none]}}}",
    )
    assert [list(stage.space) for stage in settings.santa.stages()] == [["rate"]]
    assert [list(stage.space) for stage in settings.srit.stages()] == [["stgd"], ["epsilon"]]
    assert not any(method.space() for method in settings.without_search().methods().values())
    stored = from_yaml(tmp_path, yaml.safe_dump(settings.document()))
    assert stored.identity() == settings.identity()


def test_identity_is_what_changes_results():
    launch = {"trials": 9, "storage": "x", "compute": {"checkpoint_seconds": 1}}
    assert Settings(**launch).identity() == Settings().identity()
    assert Settings(srit={"seed": 1}).identity() != Settings().identity()


def test_santa_asks_for_a_direction_between_named_domains(tmp_path):
    data = draw_folders(tmp_path, {"cat": 1, "dog": 1})
    assert "--santa.source cat --santa.target dog" in refusal("sweep", "--data", data)
    assert Settings(santa={"epochs": 400}).for_data({"A": 1067, "B": 1334}).santa.steps == 533_600


def test_text_stays_as_it_was_written(tmp_path):
    (file := tmp_path / "a.yaml").write_text(
        "name: 1.10\nsanta: {source: no, target: 007}\nwindows: {1.50: [-5, 0.5]}\n"
        "evaluation: {palette: [000000, 123e45]}"
    )
    settings = load_settings(str(file), {"windows.ct-scan": "[0, 9]"})
    assert (settings.name, settings.santa.source, settings.santa.target) == ("1.10", "no", "007")
    assert settings.windows == {"1.50": (-5, 0.5), "ct-scan": (0, 9)}
    assert settings.evaluation.palette == ("000000", "123e45")
    assert load_settings(None, {"name": "हिन्दी"}).name == "हिन्दी"


def test_aliases_work_but_cannot_exhaust_memory(tmp_path):
    (file := tmp_path / "a.yaml").write_text("santa: &both {seed: 3}\nsrit: {<<: *both, steps: 9}")
    assert load_settings(str(file)).srit.seed == 3
    levels = [f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]" for n in range(12)]
    for text, message in (("\n".join(["l0: &l0 1", *levels]), "100,000"), ("a: &a [*a]", "itself")):
        file.write_text(text)
        with pytest.raises(UserError, match=message):
            load_settings(str(file))


def test_a_huge_grid_is_not_spelt_out():
    names = ["rate", *(f"lambda_{n}" for n in ("adv", "sty", "ds", "cyc", "ms", "npmi", "frechet"))]
    search = {f"srit.search.{name}.choices": str(list(range(1, 11))) for name in names}
    settings = load_settings(None, search | {"method": "srit"})
    assert next(planned_work(settings)).trials == settings.trials


def test_every_searched_batch_must_suit_the_workers():
    flags = {"method": "srit", "workers": 2}
    with pytest.raises(UserError, match=r"cannot share a batch of 3.*`choices`"):
        load_settings(None, flags | {"srit.search": "{batch_size: {low: 2, high: 16}}"})
    assert load_settings(None, flags | {"srit.search": "{batch_size: {choices: [2, 16]}}"})


@pytest.mark.parametrize(
    "uri",
    ["https://me:se/cret@host", "https://secret@host/a", "https://host/a?access_token=secret"],
)
def test_a_uri_with_a_secret_is_refused_and_not_repeated(uri):
    for use in (Location.of, lambda u: load_settings(None, {"trackers.mlflow.tracking_uri": u})):
        with pytest.raises(UserError) as error:
            use(uri)
        assert "cret@" not in str(error.value) and "=secret" not in str(error.value)


def test_epochs_take_the_place_of_a_recipes_steps():
    settings = load_settings(None, {"recipe": "fast", "santa.epochs": 400})
    assert settings.for_data({"A": 10, "B": 5}).santa.steps == 400 * 10 // 2
