"""Which images are held out after the data has grown."""

import shutil

import pytest

from i2i.data.dataset.splits import HELD_OUT, Splits, carved_after, carved_images
from tests.support import CARVING, draw_folders, shard_in_process


def paths(dataset, carved=None):
    parts = Splits(dataset, ["a"], CARVING, carved=carved).parts["a"]
    names = dataset.index("train", "a").column("path")
    return {role: {names[row] for row in part.rows} for role, part in parts.items()}


def before_and_after(tmp_path, first, added):
    earlier = shard_in_process(draw_folders(tmp_path / "earlier", first | {"b": 6}))
    shutil.copytree(tmp_path / "earlier", tmp_path / "later")
    later = shard_in_process(draw_folders(tmp_path / "later", added))
    carved = carved_after(earlier, carved_images(earlier, CARVING), later, CARVING)
    return paths(earlier), paths(later, carved)


@pytest.mark.parametrize(("total", "held_out"), [(35, 2), (90, 9)])
def test_only_new_images_are_added_and_only_where_too_few_are_held_out(tmp_path, total, held_out):
    before, after = before_and_after(tmp_path, {"a": 20}, {"a": total})
    assert all(before[role] <= after[role] for role in before)
    assert [len(after[role]) for role in HELD_OUT] == [held_out] * 2


def test_a_new_image_joins_its_held_out_folder(tmp_path):
    folders = [f"a/slide{number}" for number in range(10)]
    before, after = before_and_after(tmp_path, dict.fromkeys(folders, 2), dict.fromkeys(folders, 3))
    for role, earlier in before.items():
        assert after[role] == earlier | {path[:-5] + "2.png" for path in earlier}
