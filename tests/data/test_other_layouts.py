"""Folders and tables as other tools and people make them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from i2i.config import LayoutSettings
from i2i.data.ingest.layout import find_layout
from i2i.errors import UserError
from i2i.storage.location import Location
from tests.support import call, draw_folders

AGES = {"label_column": "age", "ranges": {"young": (21, 30), "old": (56, 69)}}


def layout_of(root, paths, **rules):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return find_layout(Location.of(root), LayoutSettings(**rules))


def counts(layout):
    return {key: len(items) for key, items in layout.groups.items()}


@pytest.mark.parametrize("form", ["{d}/{s}", "{d}/{s}{d}", "{d}/{s}_{d}"])
def test_splits_inside_domains(tmp_path, form):
    keys = [(split, domain) for split in ("train", "test") for domain in "AB"]
    paths = [f"{form.format(d=d, s=s)}/{n}.jpg" for s, d in keys for n in range(2)]
    assert counts(layout_of(tmp_path, paths)) == dict.fromkeys(keys, 2)


@pytest.mark.parametrize("mask", ["bbox/{}.png", "gt_masks/{}.png", "imgs/{}_mask.png"])
def test_masks_are_named_and_not_trained_on(tmp_path, mask):
    files = [form.format(n) for form in ("imgs/{}.jpg", mask) for n in range(3)]
    layout = layout_of(tmp_path, [f"train{d}/{file}" for d in "AB" for file in files])
    assert all(item.file.path.endswith(".jpg") for own in layout.groups.values() for item in own)
    assert layout.training_counts() == {"A": 3, "B": 3}
    assert f"3 mask(s) of A: trainA/{mask.format(0)}" in layout.notes[0]


def test_a_domain_of_masks_and_like_names_in_subfolders_are_images(tmp_path):
    layout = layout_of(tmp_path, ["masks/1.png", "photos/cam1/1.png", "photos/cam2/1.png"])
    assert layout.training_counts() == {"masks": 1, "photos": 2} and not layout.notes


def test_formats_that_cannot_be_read_are_counted(tmp_path):
    layout = layout_of(tmp_path, ["A/1.pgm", "B/1.png", "A/2.dcm", "A/3.DCM", "B/2.nii.gz"])
    assert "Passed over 2 .dcm, 1 .nii file(s)" in layout.notes[0]


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_a_hugging_face_image_folder(tmp_path, ending):
    rows = [{"file_name": f"{n}.jpg", "label": ("cat", "dog")[n % 2]} for n in range(4)]
    lines = ["file_name,label", *(",".join(row.values()) for row in rows)]
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        text = "\n".join(lines if ending == "csv" else map(json.dumps, rows))
        (tmp_path / split / f"metadata.{ending}").write_text(text)
    layout = layout_of(tmp_path, [f"{s}/{n}.jpg" for s in ("train", "test") for n in range(4)])
    assert list(counts(layout).values()) == [2] * 4


def test_a_hugging_face_set_with_a_column_for_each_domain(tmp_path, capsys):
    draw_folders(tmp_path, {"A": 3, "B": 3})
    columns = {
        f"image{d}": [{"bytes": f.read_bytes(), "path": f.name} for f in (tmp_path / d).iterdir()]
        for d in "AB"
    }
    pq.write_table(pa.table(columns), tmp_path / "train.parquet")
    result = call(capsys, "ingest", tmp_path / "train.parquet", "--storage", tmp_path / "runs")
    assert result["counts"] == {"train": {"A": 3, "B": 3}}


@pytest.mark.parametrize(
    "text",
    [
        "file;age\na.png;21,5\nb.png;60,25\nc.png;n/a\n",
        'file,age\na.png,"21,5"\nb.png,60\nc.png,#N/A\n',
        "sep=;\nfile;age\na.png;21.5\nb.png;60\nc.png;NaN\n",
        "Survey of 2026,\n,\nfile,age\na.png,21.5\nb.png,60\nc.png,-\n",
    ],
)
def test_tables_as_people_write_them(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    layout = layout_of(tmp_path, ["a.png", "b.png", "c.png"], table="t.csv", **AGES)
    assert layout.training_counts() == {"old": 1, "young": 1}
    assert layout.unplaced == [("c.png", "has no label")]


def test_a_comma_that_may_group_thousands_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("file;age\na.png;21,500\n")
    with pytest.raises(UserError, match=r"line 2.*'21,500'"):
        layout_of(tmp_path, ["a.png"], table="t.csv", **AGES)
