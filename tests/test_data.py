import io
import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

from i2i.data.images import UnreadableImage, View, decode, describe
from i2i.data.layout import find_layout
from i2i.data.splits import Splits
from i2i.errors import UserError
from i2i.storage import Location
from tests.support import CARVING, draw_folders, shard_in_process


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
        ("cat/train/1.jpg cat/test/1.jpg dog/train/1.jpg", "'test' among the training images"),
        ("train/a/1.jpg train/b/1.jpg testA/1.jpg", "mixes two layouts"),
    ],
)
def test_a_layout_that_cannot_be_trusted_is_refused(tmp_path, paths, message):
    with pytest.raises(UserError, match=message):
        layout_of(tmp_path / "data", paths)


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def test_files_decode_as_a_viewer_shows_them():
    assert decode(saved(Image.new("I;16", (2, 2), 32896))).getpixel((0, 0)) == (128, 128, 128)
    assert decode(saved(Image.new("RGBA", (2, 2), (9, 9, 9, 0)))).getpixel((0, 0)) == (
        255,
        255,
        255,
    )
    (exif := Image.Exif())[0x0112] = 6
    assert decode(saved(Image.new("L", (4, 2)), "JPEG", exif=exif)).size == (2, 4)
    assert describe(saved(Image.new("RGB", (40, 16)), "JPEG", exif=exif)) == (16, 40, "RGB")
    for read, progressive in itertools.product((decode, describe), (False, True)):
        noise = Image.effect_noise((64, 64), 50).convert("RGB")
        with pytest.raises(UnreadableImage, match="truncated"):
            read(saved(noise, "JPEG", progressive=progressive)[:-500])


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
        assert np.array_equal(pixels, view.pixels(Image.open(data / index[row])))
    splits.dataset.location.delete()
    assert np.array_equal(splits.select("test", "a", view).images()[:], first)


def test_results_stored_inside_the_data_are_not_a_domain(tmp_path):
    layout_of(tmp_path, "cat/1.jpg dog/1.jpg runs/sweeps/x/best/santa/samples.png")
    layout = find_layout(Location.of(tmp_path), without=Location.of(tmp_path / "runs"))
    assert list(layout.training_counts()) == ["cat", "dog"]
