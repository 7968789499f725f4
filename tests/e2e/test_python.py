"""`i2i.sweep` and `i2i.train` on real Ray, from a notebook."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import FEW_SAMPLES, SIZE, TINY, draw_folders

pytestmark = pytest.mark.e2e
SETTINGS = {"size": SIZE, "recipe": "paper", "method": "santa", "santa": TINY["santa"]}
SETTINGS |= {"evaluation": FEW_SAMPLES | {"protocol": "dino"}, "compute": {"device": "cpu"}}

WITH_ITS_OWN_RAY = f"""
import os
os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
import ray  # Before i2i, which must keep its own Ray on loopback all the same.
import i2i
from i2i.cluster import runner

addresses, find = [], runner.Capacity.find
runner.Capacity.find = lambda: addresses.append(ray.util.get_node_ip_address()) or find()
settings = {SETTINGS!r}
first = i2i.train("photos", name="first", both_directions=True, **settings)
assert first.finished and first.reverse.finished and not ray.is_initialized()
assert addresses == ["127.0.0.1"] * 2
"""
# Started as i2i starts its own, so that it too asks no metadata address.
IN_THE_USERS_RAY = """
from contextlib import ExitStack
from i2i.cluster.connect import connect

with ExitStack() as users_ray:
    connect(users_ray)
    mine = ray.put("still here")
    second = i2i.sweep("photos", name="second", trials=2, **settings)
    assert ray.get(mine) == "still here"
assert second.trials["state"].to_pylist() == ["complete"] * 2 and not second.errors
second.best["santa"].load()
"""


def test_a_notebook_trains_with_its_own_ray_and_in_the_users(pretrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    draw_folders(tmp_path / "photos", {"A": 8, "B": 8})
    cells = [nbformat.v4.new_code_cell(text) for text in (WITH_ITS_OWN_RAY, IN_THE_USERS_RAY)]
    NotebookClient(notebook := nbformat.v4.new_notebook(cells=cells), timeout=600).execute()
    assert "santa-0 complete" in "".join(each.get("text", "") for each in notebook.cells[0].outputs)
    assert "<i2i SANTA translator" in notebook.cells[1].outputs[-1].data["text/plain"]
    sweep = tmp_path / "runs/sweeps/first"
    (driver,), (worker,) = sweep.glob("logs/*"), sweep.glob("trials/santa-0/logs/*")
    assert "Autoscaler status" not in driver.read_text()
    assert "ray: (" in driver.read_text() and "santa-0 at step 4" in worker.read_text()
