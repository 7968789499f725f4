"""Wherever the images are held, training sees the same batches."""

import itertools
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from i2i.data.dataset.cache import Images
from i2i.data.dataset.splits import Splits
from i2i.data.images.transforms import View
from i2i.data.ingest.layout import find_layout
from i2i.data.ingest.writer import pack
from i2i.errors import UserError
from i2i.methods.registry import METHODS
from i2i.storage.location import Location
from i2i.training.trainer import Trainer
from tests.support import (
    CARVING,
    EXACT,
    SIZE,
    TINY,
    draw_folders,
    noise_images,
    shard_in_process,
    wait_for,
)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("I2I_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["folder", "s3"])
def home(request, tmp_path):
    root = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path
    return Location.of(f"{root}/{tmp_path.name}")


@pytest.mark.parametrize("method", METHODS)
def test_data_larger_than_the_disk_is_read_from_its_shards(
    method, home, cache, tmp_path, monkeypatch
):
    monkeypatch.setattr("i2i.data.ingest.writer.SHARD_FILES", 5)
    source = Location.of(draw_folders(tmp_path / "data", {"A": 17, "B": 14}))
    dataset = pack(find_layout(source), home / "listings/any", itertools.starmap)
    splits = Splits(dataset, ["A", "B"], CARVING)

    def batches():
        trainer = Trainer(METHODS[method](**TINY[method]), SIZE, 2, splits.training_images, EXACT)
        return list(itertools.islice(trainer.batches(), 8))

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
        streamed = batches()
    assert not list(cache.glob("*.pixels"))
    torch.testing.assert_close(streamed, batches(), rtol=0, atol=0)
    assert list(cache.glob("*.pixels"))


def test_the_index_finds_files_across_pages_and_gaps(tmp_path):
    for domain, number in itertools.product("ab", range(12)):
        (tmp_path / "data" / domain).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((600, 600), 80).save(tmp_path / f"data/{domain}/{number}.bmp")
    index = shard_in_process(tmp_path / "data").index("train", "b")
    runs = list(index.ranges(rows := [0, 1, 3, 7, 11]))
    assert [len(run.entries) for run in runs] == [3, 1, 1]
    files = [(tmp_path / "data" / index.column("path")[row]).read_bytes() for row in rows]
    assert [data for run in runs for data in run.read()] == files


def test_a_damaged_shard_is_named_and_nothing_is_cached(tmp_path, cache):
    dataset = shard_in_process(draw_folders(tmp_path / "data", {"a": 8, "b": 8}))
    shard = dataset.location / "train/a/part-00000.parquet"
    shard.write(shard.read().replace(b"IEND", b"iend"))
    cache.mkdir()
    (cache / ".left-by-a-killed-process.partial").touch()
    with pytest.raises(UserError, match=r"part-00000\.parquet is damaged"):
        Splits(dataset, ["a"], CARVING).training_images(View(8, "bilinear"))
    assert not [file for file in cache.iterdir() if file.suffix != ".lock"]


def test_later_steps_are_read_while_this_one_trains():
    readers = []

    def images(view):
        def read(number):
            readers.append(threading.current_thread())
            return noise_images(view)[0].read(number)

        return [Images(5, read)] * 2

    trainer = Trainer(METHODS["srit"](**TINY["srit"]), SIZE, 2, images, EXACT)
    next(batches := trainer.batches())
    wait_for(lambda: len(readers) > 10 * 3 * TINY["srit"]["batch_size"], seconds=30)
    batches.close()
    assert threading.current_thread() not in readers[1:]


def test_ingests_that_overlap_or_were_cut_short_leave_one_whole_data_set(home, tmp_path):
    source = Location.of(draw_folders(tmp_path / "data", {"a": 3, "b": 3}))

    def ingest(starmap=itertools.starmap):
        return pack(find_layout(source), home / "listings/any", starmap)

    def cut_short(function, jobs):
        function(*jobs[0])
        raise KeyboardInterrupt

    def overtaken(function, jobs):
        written = list(itertools.starmap(function, jobs))
        ingest()
        return written

    with pytest.raises(KeyboardInterrupt):
        ingest(cut_short)
    dataset = ingest(overtaken)
    assert dataset == ingest() and not (home / "listings").files()
    (run,) = dataset.index("train", "b").ranges(np.arange(3))
    assert list(run.read()) == [(source / f"b/{n}.png").read() for n in range(3)]
