import itertools
import shutil
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from i2i.config import EvaluationSettings
from i2i.data.dataset.domains import check_enough
from i2i.data.dataset.splits import Splits
from i2i.data.images.formats import DomainFormat
from i2i.data.images.transforms import View
from i2i.data.ingest.layout import find_layout
from i2i.errors import UserError
from i2i.report.data import show_splits
from i2i.storage.location import Location
from tests.support import CARVING, call, draw_folders, refusal, shard_in_process


def layout_of(root, paths):
    for path in paths.split():
        (Location.of(root) / path).write(b"")
    return find_layout(Location.of(root))


@pytest.mark.parametrize(
    ("paths", "groups"),
    [
        ("trainA/1.jpg trainB/x/1.PNG testA/1.jpg", "test/A train/A train/B"),
        ("train/cat/1.jpg train/dog/1.jpg val/cat/1.jpg", "train/cat train/dog val/cat"),
        ("TrainA/1.jpg train_b/1.jpg Test-A/1.jpg", "test/A train/A train/B"),
        ("set/v1/train_cat/1.jpg set/v1/train_dog/1.jpg", "train/cat train/dog"),
        ("trains/1.jpg tests/1.jpg", "train/tests train/trains"),
        (
            "cat/1.jpg dog/1.jpg fox/1.jpg .git/1.jpg __MACOSX/1.jpg docs/a.txt",
            "train/cat train/dog train/fox",
        ),
    ],
)
def test_layouts(tmp_path, paths, groups):
    layout = layout_of(tmp_path, f"{paths} cover.jpg")
    assert ["/".join(key) for key in layout.groups] == groups.split()
    assert layout.unplaced == [("cover.jpg", "not in a domain's folder")]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("", "does not exist"),
        ("notes.txt", "not a folder with images"),
        ("1.jpg", "in no folders"),
        ("trainA/1.jpg testB/1.jpg", "It has images in testB, trainA"),
        ("train/a/1.jpg train/b/1.jpg test/c/1.jpg", "test images of 'c'"),
        ("cat/2020/1.jpg cat/2020/test/1.jpg dog/1.jpg", "'test' among the training images"),
        ("train/a/1.jpg train/b/1.jpg testA/1.jpg", "mixes two layouts"),
    ],
)
def test_a_layout_that_cannot_be_trusted_is_refused(tmp_path, paths, message):
    with pytest.raises(UserError, match=message):
        layout_of(tmp_path / "data", paths)


@pytest.mark.parametrize(
    ("paths", "empty"),
    [
        ("cat/1.jpg dog/1.jpg fox/.DS_Store", "fox"),
        ("set/train/a/1.jpg set/train/b/1.jpg set/train/c/1.dcm", "train/c"),
        ("trainA/1.jpg trainB/1.jpg trainC/Thumbs.db", "trainC"),
    ],
)
def test_an_empty_domain_is_refused(tmp_path, paths, empty):
    with pytest.raises(UserError, match=f"The domain in {empty} has no images"):
        layout_of(tmp_path, paths)


NAMES = st.text("ab Z:[]*?#%é猫ж'", min_size=1, max_size=6).map("x{}x".format)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    domains=st.lists(NAMES, min_size=2, max_size=3, unique_by=str.casefold),
    wrapping=st.lists(NAMES, max_size=2),
    inner=st.lists(NAMES, min_size=1, max_size=3),
    ending=st.sampled_from([".jpg", ".JPG", ".Png", ".tiff", ".HEIC"]),
    form=st.sampled_from(["{split}/{domain}", "{split}_{domain}", "{domain}"]),
    spelling=st.sampled_from([str.lower, str.upper, str.title]),
)
def test_any_tree_is_read_as_it_was_meant(domains, wrapping, inner, ending, form, spelling):
    splits, meant = ["train", "test"][: 1 + ("split" in form)], {}
    with tempfile.TemporaryDirectory() as folder:
        root = Location.of(folder)
        for split, domain in itertools.product(splits, domains):
            home = "/".join([*wrapping, form.format(split=spelling(split), domain=domain)])
            meant[split, domain] = [path := f"{home}/{'/'.join(inner)}{ending}"]
            litter = [f"{home}/{name}" for name in (".DS_Store", "Thumbs.db", f"._a{ending}")]
            for file in (path, f"__MACOSX/{path}", *litter):
                (root / file).write(b"")
        layout = find_layout(root)
    assert {key: [i.file.path for i in items] for key, items in layout.groups.items()} == meant
    assert not layout.unplaced


def test_ingest_reports_copies_and_scores_leave_them_out(tmp_path, capsys):
    data = draw_folders(tmp_path / "data", {"trainA": 8, "trainB": 8, "testA": 3, "testB": 2})
    shutil.copy(data / "trainB/0.png", data / "trainB/again.png")
    shutil.copy(data / "trainB/0.png", data / "testA/seen.png")
    Image.new("L", (90, 70)).save(data / "trainA/grey.png")
    (data / "trainA/cut.png").write_bytes((data / "trainA/0.png").read_bytes()[:200])
    found = call(capsys, "ingest", data, "--storage", tmp_path / "runs")["summaries"]
    expected = {"smallest": [64, 64], "largest": [90, 70], "grey": 1, "unreadable": 1}
    assert expected.items() <= found["train"]["A"].items()
    assert found["train"]["B"]["duplicates"] == 1
    assert found["test"]["A"]["also_in_training"] == ["testA/seen.png"]
    dataset, published = shard_in_process(data), EvaluationSettings(as_published=True)
    usual, whole = (Splits(dataset, ["A", "B"], each) for each in (CARVING, published))
    assert [len(each.parts["A"]["test"].rows) for each in (usual, whole)] == [3, 4]
    assert usual.formats["A"] == DomainFormat()  # A grey file among colour ones is simply colour.


@pytest.mark.parametrize(
    ("counts", "broken", "message"),
    [
        ({"A": 9, "B": 9}, 3, "3 of the training files of 'A'"),
        ({"A": 5, "B": 30}, 0, "too few distinct images"),
    ],
)
def test_too_little_to_train_on_stops_a_sweep(pretrained, tmp_path, counts, broken, message):
    data = draw_folders(tmp_path / "data", counts)
    for number in range(broken):
        (data / f"A/{number}.png").write_bytes(b"")
    assert message in refusal("sweep", "--data", data, "--storage", tmp_path / "runs")
    assert not (tmp_path / "runs/sweeps").exists()


def paths_by_role(root, domain):
    splits = Splits(shard_in_process(root), [domain], CARVING)
    return {
        role: {splits.dataset.index(split, domain).column("path")[row] for row in rows}
        for role, (split, rows) in splits.parts[domain].items()
    }


@pytest.mark.parametrize(
    ("held_out", "expected"),
    [
        ([], {"train": ("train", 24), "validation": ("train", 3), "test": ("train", 3)}),
        (["val"], {"train": ("train", 27), "validation": ("train", 3), "test": ("val", 4)}),
        (["val", "test"], {"train": ("train", 30), "validation": ("val", 4), "test": ("test", 4)}),
    ],
)
def test_missing_splits_are_carved(tmp_path, held_out, expected):
    folders = {"train/a": 30, "train/b": 1} | {f"{split}/a": 4 for split in held_out}
    roles = paths_by_role(draw_folders(tmp_path / "data", folders), "a")
    assert {
        role: (min(paths).split("/")[0], len(paths)) for role, paths in roles.items()
    } == expected
    assert len(set().union(*roles.values())) == 30 + 4 * len(held_out)


def test_subfolders_and_copies_stay_on_one_side(tmp_path):
    data = draw_folders(tmp_path / "data", {f"a/slide{n}": 3 for n in range(12)} | {"b/x": 12})
    shutil.copytree(data / "b/x", data / "b/y")
    slides = [{path.split("/")[1] for path in paths} for paths in paths_by_role(data, "a").values()]
    assert sum(map(len, slides)) == 12
    names = [{path.split("/")[2] for path in paths} for paths in paths_by_role(data, "b").values()]
    assert sum(map(len, names)) == 12


def test_too_few_images(tmp_path):
    with pytest.raises(UserError, match="'a' has too few distinct images: 1 for train"):
        paths_by_role(draw_folders(tmp_path / "data", {"a": 5, "b": 9}), "a")


def test_the_cache_holds_each_image_in_its_row_and_is_filled_once(tmp_path):
    data = draw_folders(tmp_path / "data", {"a": 8, "b": 8})
    splits, view = Splits(shard_in_process(data), ["a"], CARVING), View(20, "bicubic")
    index = splits.dataset.index("train", "a").column("path")
    first = splits.select("test", "a", view).images()[:]
    for pixels, row in zip(first, splits.parts["a"]["test"].rows, strict=True):
        assert np.array_equal(pixels, view.pixels(np.asarray(Image.open(data / index[row]))))
    (splits.dataset.location / "train").delete()
    assert np.array_equal(splits.select("test", "a", view).images()[:], first)


def test_results_stored_inside_the_data_are_not_a_domain(tmp_path):
    layout_of(tmp_path, "cat/1.jpg dog/1.jpg runs/sweeps/x/best/santa/samples.png")
    layout = find_layout(Location.of(tmp_path), without=Location.of(tmp_path / "runs"))
    assert list(layout.training_counts()) == ["cat", "dog"]


def test_a_small_target_domain_trains_with_a_warning(tmp_path, capsys):
    dataset = shard_in_process(draw_folders(tmp_path / "data", {"A": 20, "B": 17}))
    manifest = dataset.manifest
    manifest.counts["train"]["A"] = 900
    check_enough(manifest, ["A", "B"], 0.2)
    show_splits("santa", Splits(dataset, ["B"], CARVING))
    assert "13 images of B" in (said := capsys.readouterr().err) and "Warning" in said
