"""Data that is not a folder for each domain: tables, halves, Cityscapes, archives, downloads."""

import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from i2i.config import EvaluationSettings
from i2i.data.dataset.splits import Splits
from i2i.data.images.transforms import View
from i2i.data.ingest import public
from tests.support import CARVING, call, draw_folders, refusal, shard_in_process

TABLE = "file,label,split\n0.png,cat,train\nall/1.png,cat,\n2,dog,Train\n3.png,dog,test\n"
TABLE_COUNTS = {"test": {"dog": 1}, "train": {"cat": 2, "dog": 1}}
FOLDERS = {"trainA": 2, "trainB": 3, "testA": 1}
COUNTS = {"test": {"A": 1}, "train": {"A": 2, "B": 3}}


@pytest.fixture
def ingest(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("I2I_STORAGE", str(tmp_path / "runs"))
    return lambda *arguments: call(capsys, "ingest", *arguments)


@pytest.fixture
def data(tmp_path):
    return draw_folders(tmp_path / "data", {"all": 4})


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n") + ",,\r\n",
        TABLE.replace(",", ";").replace("file;label", "File; Label "),
        TABLE.replace(",", "\t").replace("all/", ".\\all\\"),
        "\n" + TABLE.replace("cat", '"cat"').replace(",", ", ") + "0.png,cat,train\n",
    ],
)
def test_a_table_as_people_save_it(ingest, data, text):
    (data / "labels.csv").write_text(text, newline="")
    result = ingest(data, "--layout.table=labels.csv")
    assert (result["counts"], result["rejected"]) == (TABLE_COUNTS, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"name,label\n0.png,a\n", "needs one column 'file'"),
        (b"file,label\n0.png,caf\xe9\n", "Save it as CSV UTF-8"),
        (b"file,label\n0.png,a\n0.png,b\n", "line 3 contradicts"),
        (b"file,label\n0.png,a,b\n", "line 2 has 3 cells"),
        (b"file,label\n0.png,../a\n", "cannot name a folder"),
        (b"file,label\n0.png,a\n1.png,A\n", "differ only in case"),
        (b"file,label,split\n0.png,a,dev\n", "not 'dev'"),
        (b"file,label\nx.png,a\ny.png,b\n", "x.png: no such image"),
    ],
)
def test_a_table_that_cannot_be_trusted(ingest, data, text, message):
    (data / "labels.csv").write_bytes(text)
    assert message in refusal("ingest", data, "--layout.table=labels.csv")


def test_ranges_of_a_parquet_column_or_of_names(ingest, data, tmp_path):
    pq.write_table(pa.table({"file": [0, 1, 2, 3], "age": [0, 1, 2, 3]}), tmp_path / "t.parquet")
    table = ["--layout.table", tmp_path / "t.parquet", "--layout.label-column=age"]
    first = ingest(data, *table, "--layout.ranges={young: [0, 1], old: [3, 9]}")
    assert (first["counts"], first["rejected"]) == ({"train": {"old": 1, "young": 2}}, [])
    pattern = r"--layout.label-pattern=^(\d+)"
    assert ingest(data, pattern, "--layout.ranges={young: [0, 1], old: [3, 9]}") == first
    swapped = ingest(data, pattern, "--layout.ranges={old: [0, 1], young: [3, 9]}")
    assert swapped["fingerprint"] != first["fingerprint"]
    assert "overlap" in refusal("ingest", data, pattern, "--layout.ranges={a: [0, 1], b: [1, 2]}")


def test_halves_stay_pairs_through_carving(tmp_path):
    (data := tmp_path / "data").mkdir()
    for n in range(20):
        left, right = (np.full((4, 4), shade, "u1") for shade in (n, 100 + n))
        Image.fromarray(np.hstack([left, right])).save(data / f"{n}.png")
    splits = Splits(shard_in_process(data, side_by_side=("a", "b")), ["a", "b"], CARVING)
    for role in ("train", "validation", "test"):
        a, b = (splits.select(role, name, View(4, "bilinear")).images()[:] for name in "ab")
        assert a.max() < 20 and np.array_equal(a + 100, b)


def test_a_published_split_is_used_as_it_is(tmp_path):
    dataset = shard_in_process(
        draw_folders(tmp_path / "data", {"train/a": 9, "train/b": 9, "val/a": 3})
    )
    parts = Splits(dataset, ["a"], EvaluationSettings(as_published=True)).parts["a"]
    assert len(parts["train"].rows) == 9 and parts["validation"] == parts["test"]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_its_folder(ingest, tmp_path, kind):
    folder = draw_folders(tmp_path / "outer/set", FOLDERS).parent
    archive = shutil.make_archive(tmp_path / "photos", kind, folder)
    assert ingest(archive)["fingerprint"] == ingest(folder)["fingerprint"]
    os.truncate(archive, Path(archive).stat().st_size // 2048 * 512)
    assert "Cannot unpack" in refusal("ingest", archive)


def test_an_archive_stays_in_its_folder_and_within_its_limits(ingest, tmp_path, monkeypatch):
    def zipped(*names):
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name in names:
                archive.writestr(name, bytes(1000))
        return refusal("ingest", tmp_path / "a.zip")

    def tarred(name, **fields):
        with tarfile.open(tmp_path / "a.tar", "w") as archive:
            entry = tarfile.TarInfo(name).replace()
            for field, value in fields.items():
                setattr(entry, field, value)
            archive.addfile(entry, io.BytesIO())
        return refusal("ingest", tmp_path / "a.tar")

    for name in ("../x.png", f"{tmp_path}/x.png"):
        assert "outside its folder" in zipped(name) and "outside its folder" in tarred(name)
    assert "outside" in tarred("a/x.png", type=tarfile.SYMTYPE, linkname="../../../secret")
    assert not list(tmp_path.rglob("x.png"))
    monkeypatch.setattr("i2i.data.ingest.archives.MOST_BYTES", 2500)
    assert "unpacks to more than" in zipped("a", "b", "c")
    monkeypatch.setattr("i2i.data.ingest.archives.MOST_ENTRIES", 1)
    assert "more than 1 entries" in zipped("a", "b")


def test_a_hugging_face_set(ingest, data, tmp_path):
    names = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    files = [{"bytes": file.read_bytes(), "path": None} for file in sorted(data.rglob("*.png"))]
    (hub := tmp_path / "hub/data").mkdir(parents=True)
    for split, labels in {"train": [0, 0, 1], "validation": [1], "test": [-1]}.items():
        table = pa.table({"img": files[: len(labels)], "label": labels})
        table = table.replace_schema_metadata({"huggingface": json.dumps(names)})
        pq.write_table(table, hub / f"{split}-00000-of-00001.parquet")
    assert ingest(hub.parent)["counts"] == {"train": {"cat": 2, "dog": 1}, "val": {"dog": 1}}
    assert list(ingest(hub / "train-00000-of-00001.parquet")["counts"]) == ["train"]
    assert "It has img, label" in refusal("ingest", hub, "--layout.label-column=breed")


def test_a_public_set_is_downloaded_once(ingest, web, tmp_path, monkeypatch):
    folder, url = web
    served = public.DOWNLOADS["horse2zebra"]._replace(url=f"{url}/set.zip")
    monkeypatch.setitem(public.DOWNLOADS, "horse2zebra", served)
    assert "Fetch it elsewhere" in refusal("ingest", "public:horse2zebra")
    shutil.make_archive(folder / "set", "zip", draw_folders(tmp_path / "in/set", FOLDERS).parent)
    first = ingest("public:horse2zebra")
    (folder / "set.zip").unlink()
    assert first["counts"] == COUNTS and ingest("public:horse2zebra") == first
    assert "gtFine/ and leftImg8bit/" in refusal("ingest", "public:cityscapes")
    assert "These download by name: horse2zebra" in refusal("ingest", "public:horses")
