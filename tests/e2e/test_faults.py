"""Sweeps on the local cluster while its parts are broken. `pytest -m faults` runs them all."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from safetensors.torch import load

from i2i.cli import main
from i2i.config import ComputeSettings
from i2i.data.dataset.shards import Dataset
from i2i.data.dataset.splits import Splits
from i2i.methods.registry import METHODS
from i2i.results.paths import SweepFolder
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from i2i.storage.prefetch import prefetch
from i2i.training.trainer import Trainer
from infra.local import LocalCluster
from tests.reference import srit_checkpoint
from tests.support import (
    CARVING,
    FEW_SAMPLES,
    MAIN_METHODS,
    PROGRAMS,
    REPOSITORY,
    SIZE,
    TINY,
    call,
    draw_folders,
    metadata_service,
    refusal,
    run,
    running,
    storage_environment,
    take_steps,
    wait_for,
)

pytestmark = [pytest.mark.faults, pytest.mark.timeout(1800)]
LONG_RUN = TINY["santa"] | {"steps": 1200, "evaluations": 1, "batch_size": 1}


def upload(folder, target):
    def copy(file):
        (target / file.path).write((folder / file.path).read_bytes())

    list(prefetch(copy, Location.of(folder).files(), 8))
    return target


@dataclass
class Rehearsal:
    cluster: LocalCluster
    store: object
    bucket: str
    data: Location
    environment: dict = None

    def start(self, workers=2, idle_seconds=15):
        storage = storage_environment(self.bucket) | {"AWS_ENDPOINT_URL": self.store.url}
        self.environment = os.environ | self.cluster.start_ray(storage, workers, 1, 0, idle_seconds)

    def ask(self, expression):
        """The value of an expression about the cluster's state."""
        program = f"import json, ray; from ray.util.state import *; print(json.dumps({expression}))"
        return json.loads(run(sys.executable, "-c", program, env=self.environment).stdout)

    def trainers(self):
        """Each training process, with its node."""
        found = []
        for node in self.cluster.workers():
            with suppress(psutil.Error, AttributeError):
                processes = node.process().children(recursive=True)
                found += [(p, node) for p in processes if "RayTrainWorker" in str(p.cmdline())]
        return found

    def sweep(self, **settings):
        return Sweep(self, uuid.uuid4().hex[:8], settings)


class Sweep(SweepFolder):
    def __init__(self, rehearsal, name, settings):
        super().__init__(Location.of(f"{rehearsal.bucket}/root/sweeps/{name}"))
        common = {"name": name, "data": str(rehearsal.data), "size": SIZE, "trials": 1}
        common |= {"evaluation": FEW_SAMPLES, "method": "santa", "santa": LONG_RUN}
        self.rehearsal, self.settings = rehearsal, common | settings
        self.settings["compute"] = {"checkpoint_seconds": 1} | settings.get("compute", {})
        self.file = rehearsal.cluster.folder / f"{name}.yaml"
        self.file.write_text(yaml.safe_dump(self.settings))
        self.log = self.file.with_suffix(".log")

    @contextmanager
    def driver(self, *flags, script=REPOSITORY / "pipelines/sweep.py"):
        command = [sys.executable, script, "--config", self.file, *flags]
        # A test run in the background would pass on that it ignores Ctrl-C.
        options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
        with (
            self.log.open("a") as log,
            running(command, env=self.rehearsal.environment, stderr=log, **options) as self.process,
        ):
            try:
                yield self.process
            finally:
                print(self.log.read_text())

    def until(self, condition):
        def holds():
            assert self.process.poll() is None, "the sweep ended first"
            return condition()

        return wait_for(holds, seconds=400)

    def says(self, text):
        return text in self.log.read_text()

    def step(self, trial="santa-0"):
        return record.step if (record := self.trial(trial).record()) else 0

    def moves_on(self, trial="santa-0"):
        """Waits until a worker is training, and has stored twice."""
        for _ in range(2):
            step = self.step(trial)
            self.until(lambda step=step: self.step(trial) > step)
        return wait_for(self.rehearsal.trainers)[0]

    def finish(self, *flags):
        with self.driver(*flags) as driver:
            return driver.wait()

    def assert_unbroken(self, method="santa", tolerance=0):
        """The first trial has the weights of a run in this process."""
        record = self.trial(f"{method}-0").record()
        assert record.state == "complete"
        data = Location.of(f"{self.rehearsal.bucket}/root/datasets/{self.rehearsal.data.name}")
        dataset = Dataset.open(data / min(data.children()))
        compute = ComputeSettings(**self.settings["compute"] | {"device": "cpu"})
        settings = METHODS[method](**self.settings[method])
        images = Splits(dataset, ["A", "B"], CARVING).training_images
        alone, threads = (
            Trainer(settings, SIZE, 2, images, Execution.choose(compute)),
            torch.get_num_threads(),
        )
        torch.set_num_threads(1)
        take_steps(alone, record.step)
        torch.set_num_threads(threads)
        stored = load(self.trial(record.id).state(record.step).read())
        torch.testing.assert_close(stored, alone.state(), rtol=tolerance, atol=tolerance / 1000)


@pytest.fixture(scope="module")
def data(bucket, tmp_path_factory):
    counts = {"trainA": 20, "trainB": 20, "valA": 8, "valB": 8, "testA": 2, "testB": 2}
    folder = draw_folders(tmp_path_factory.mktemp("data"), counts)
    return upload(folder, Location.of(f"{bucket}/scenes"))


@pytest.fixture
def unstarted(pretrained, bucket, flaky_store, data, tmp_path):
    rehearsal = Rehearsal(LocalCluster(tmp_path), flaky_store, bucket, data)
    yield rehearsal
    rehearsal.cluster.stop_ray()


@pytest.fixture
def rehearsal(unstarted):
    unstarted.start()
    return unstarted


@pytest.mark.parametrize("method", MAIN_METHODS)
def test_from_no_workers_across_two_nodes_to_one_and_back_to_none(rehearsal, tmp_path, method):
    short = TINY[method] | {"evaluations": 1} | ({"boost_steps": 0} if method == "srit" else {})
    sweep = rehearsal.sweep(method=method, compute={"precision": "float64"}, **{method: short})
    assert not rehearsal.cluster.workers()
    with sweep.driver("--workers=2", "--budget.gpu-hours=1e-5") as driver:  # For one step.
        sweep.until(lambda: len({node for _, node in rehearsal.trainers()}) == 2)
        assert driver.wait() == 0
    assert sweep.trial(f"{method}-0").record().state == "paused"
    assert (sweep.best(method) / "model.json").exists()
    assert sweep.says("The budget ended the search")

    assert sweep.finish() == 0
    assert sweep.says(f"{method}-0 continues from step 1")
    sweep.assert_unbroken(method, tolerance=1e-6)
    wait_for(lambda: not rehearsal.cluster.workers(), seconds=90)

    secret = os.environ["AWS_SECRET_ACCESS_KEY"], rehearsal.environment["RAY_AUTH_TOKEN"]
    kept = [(sweep.location / file.path).read() for file in sweep.location.files()]
    kept += [file.read_bytes() for file in (tmp_path / "ray/session_latest/logs").glob("*.*")]
    assert not [s for s in secret for text in [sweep.log.read_bytes(), *kept] if s.encode() in text]


@pytest.mark.e2e
def test_a_trial_outlives_its_node(unstarted):
    unstarted.start(workers=1)
    sweep = unstarted.sweep(santa=LONG_RUN | {"steps": 600})
    trains_notes = sweep.trial("santa-0").location / "checkpoint_manager_snapshot.json"
    with sweep.driver() as driver:
        _, node = sweep.moves_on()
        sweep.until(lambda: trains_notes.exists() and b'"state"' in trains_notes.read())
        node.kill()
        assert driver.wait() == 0
    assert sweep.says("is tried again")
    sweep.assert_unbroken()


def test_lost_workers_nodes_and_uploads(rehearsal, capsys, tmp_path):
    sweep = rehearsal.sweep(santa=LONG_RUN | {"evaluations": 6})
    with sweep.driver() as driver:
        worker, _ = sweep.moves_on()
        second = run(*driver.args, env=rehearsal.environment, succeeds=False)
        assert "Another driver is running" in second.stderr
        sweep.until(lambda: sweep.trial("santa-0").record().best_step)
        call(capsys, "pull", sweep.location, "--out", tmp_path / "pulled")
        worker.kill()

        _, node = sweep.moves_on()
        rehearsal.store.cut_upload("/state/", then=node.kill)
        assert rehearsal.store.sprung.wait(60)
        # More lost nodes in a row, with no step between, than crashes would be forgiven.
        for _ in range(2):
            sweep.until(rehearsal.trainers)[0][1].kill()
        assert driver.wait() == 0
    assert sweep.log.read_text().count("is tried again") >= 4
    sweep.assert_unbroken()
    assert len((sweep.trial("santa-0").location / "state").children()) == 1


def test_a_spot_notice_stores_the_trial_before_the_node_goes(rehearsal):
    sweep = rehearsal.sweep(santa=LONG_RUN | {"steps": 2400}, compute={"checkpoint_seconds": 300})
    with sweep.driver() as driver, metadata_service() as service:
        sweep.until(lambda: sweep.says("santa-0 trains on"))
        (actor,) = rehearsal.ask(
            "[a.node_id for a in list_actors(filters=[('class_name', '=', 'RayTrainWorker')])]"
        )
        watcher = [sys.executable, "-m", "infra.spot", service.url]
        watcher += [rehearsal.environment["RAY_ADDRESS"], "--node-id", actor]
        service.taken_at = time.time() + 120
        assert not sweep.step()
        run(*watcher, env=rehearsal.environment)
        sweep.until(lambda: sweep.says("a node is being drained"))
        stored = sweep.until(sweep.step)
        rehearsal.trainers()[0][1].kill()
        assert 0 < stored < 2400 and driver.wait() == 0
    assert not sweep.says("tried again")  # A drain is not counted as a crash.
    sweep.assert_unbroken()


def test_a_frozen_worker_and_a_truncated_checkpoint(rehearsal):
    sweep = rehearsal.sweep(compute={"hang_seconds": 15})
    with sweep.driver() as driver:
        worker, _ = sweep.moves_on()
        worker.suspend()
        time.sleep(1)
        newest = sweep.trial("santa-0").state(sweep.step())
        newest.write(newest.read()[:1000])
        assert driver.wait() == 0
    assert sweep.says(f"goes back a checkpoint, since {newest} does not match its checksum")
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    sweep.assert_unbroken()


def test_the_store_is_down_for_a_minute_and_then_busy(rehearsal):
    sweep = rehearsal.sweep(santa=LONG_RUN | {"evaluations": 3})
    with sweep.driver() as driver:
        sweep.moves_on()
        for rehearsal.store.mode, seconds in (("down", 60), ("503", 20), ("up", 0)):
            failures = rehearsal.store.failures
            time.sleep(seconds)
            assert rehearsal.store.failures > failures or not seconds
        assert driver.wait() == 0
    assert not sweep.says("tried again")
    sweep.assert_unbroken()


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small disk")
def test_a_full_disk_is_named(unstarted):
    unstarted.start(workers=1)
    sweep = unstarted.sweep()
    with sweep.driver() as driver:
        _, node = sweep.moves_on()
        run("mount", "-t", "tmpfs", "-o", "size=64k", "full", node.folder / "tmp")
        try:
            assert driver.wait() != 0
        finally:
            run("umount", "--lazy", node.folder / "tmp")
    record = sweep.trial("santa-0").record()
    assert record.state == "crashed" and "No space left on device" in record.error
    assert not sweep.says("Traceback")
    assert sweep.finish() == 0
    sweep.assert_unbroken()


HELD = """[
    [a.class_name for a in list_actors(filters=[('state', '!=', 'DEAD')])],
    [g.state for g in list_placement_groups(filters=[('state', '!=', 'REMOVED')])],
]"""


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "ray job stop"])
def test_a_stopped_sweep_holds_nothing(unstarted, how):
    """One trial is training, and the other waits for a node that cannot be had."""
    unstarted.start(idle_seconds=45)  # The first node must still be there when the trials begin.
    rehearsal, no_capacity = unstarted, unstarted.cluster.folder / "no-capacity"
    sweep = rehearsal.sweep(santa=LONG_RUN | {"steps": 10**6}, trials=2)

    def until_both_began():
        wait_for(rehearsal.cluster.workers)
        no_capacity.touch()
        wait_for(lambda: any(record.step for record in sweep.records()))
        assert "PENDING" in rehearsal.ask(HELD)[1]

    if how == "ray job stop":
        job = [PROGRAMS / "ray", "job"]
        script = ["--", "python", "pipelines/sweep.py", "--config", sweep.file]
        run(*job, "submit", "--no-wait", "--submission-id=it", *script, env=rehearsal.environment)
        until_both_began()
        run(*job, "stop", "it", env=rehearsal.environment)
    else:
        with sweep.driver() as driver:
            until_both_began()
            if how == "Ctrl-C":
                sweep.until(lambda: sweep.says("waits for 1 worker(s) with 1 CPU core(s)"))
                assert sweep.says("have room for 1")
            driver.send_signal(signal.SIGINT if how == "Ctrl-C" else signal.SIGTERM)
            assert driver.wait(60) != 0
    no_capacity.unlink()
    # Ray's own coordinator stays on the head for all jobs, with no resources.
    nothing = [["_AutoscalingCoordinatorActor"], []]
    with suppress(AssertionError):
        wait_for(lambda: time.sleep(2) or rehearsal.ask(HELD) == nothing, seconds=40)
    assert rehearsal.ask(HELD) == nothing
    wait_for(lambda: not rehearsal.cluster.workers(), seconds=90)


def test_trials_that_diverge_or_run_out_of_memory(rehearsal):
    search = {"lambda_kl": {"choices": [0.01, 1e300]}, "width": {"choices": [4, 10**6]}}
    santa = TINY["santa"] | {"evaluations": 1, "lambda_path": 0.1, "search": search}
    sweep = rehearsal.sweep(santa=santa, trials=4)
    assert sweep.finish() == 0
    outcomes = {tuple(r.values[name] for name in search): r for r in sweep.records()}
    assert outcomes[0.01, 4].state == "complete"
    assert "kl in the generator update" in outcomes[1e300, 4].error
    assert not sweep.says(f"{outcomes[1e300, 4].id} is tried again")
    assert outcomes[0.01, 10**6].error.startswith("out of memory")
    assert [record.state for record in outcomes.values()].count("failed") == 3

    hopeless = rehearsal.sweep(santa=TINY["santa"] | {"lambda_kl": 1e300})
    assert hopeless.finish() != 0 and hopeless.says("No SANTA trial ended well")


def test_drivers_killed_in_every_stage_and_a_lost_head(unstarted, tmp_path):
    # The second of SANTA's trials cannot learn, so that there is something to prune.
    learns = {"steps": 240, "evaluations": 2, "width": 8, "batch_size": 1, "average_decay": 0.9}
    learns |= {"lambda_gan": 0.1, "lambda_path": 0.1, "rate": 5e-3}
    settings = {
        "method": "all",
        "recipe": "paper",  # Untrained, a compact network copies its input, which scores well.
        "trials": 2,
        "rungs": [0.5],
        "evaluation": FEW_SAMPLES | {"validation_images": 8, "real_images": 20},
        "santa": learns | {"search": {"rate": {"choices": [5e-3, 1e-9]}}},
        "srit": TINY["srit"] | {"steps": 60, "boost_steps": 60, "evaluations": 1},
    }
    settings["srit"] |= {"lambda_npmi": 0.1, "epsilon": 0.8}
    unstarted.start(workers=1)
    unstarted.data = upload(
        draw_folders(tmp_path / "own", {"A": 90, "B": 90}), unstarted.data.parent / "own"
    )
    broken, unbroken = unstarted.sweep(**settings), unstarted.sweep(**settings)

    with broken.driver() as driver:
        unstarted.store.cut_upload(".draft", then=driver.kill)
        assert driver.wait() != 0
    moments = [
        lambda: broken.step("santa-1"),
        lambda: broken.says("Testing santa"),
        lambda: broken.step("srit-0"),
        lambda: broken.step("srit-0-boost-0"),
    ]
    ended = {}
    for moment in moments:
        with broken.driver() as driver:
            broken.until(moment)
            driver.kill()
        if moment is moments[2]:
            unstarted.cluster.stop_ray()
            unstarted.start(workers=1)
        ended = {record.id: record for record in broken.records() if record.ended} | ended
    assert broken.finish() == unbroken.finish() == 0

    def results(sweep):
        kept = {"values", "state", "step", "validations", "best_step", "parent"}
        return {
            record.id: (record.model_dump(include=kept), record.states[record.step])
            for record in sweep.records()
        }

    assert results(broken) == results(unbroken)
    assert [r.state for r in broken.records()] == ["complete", "pruned", "complete", "complete"]
    assert all(broken.trial(name).record() == record for name, record in ended.items())
    assert all(broken.pointer(m).read() == unbroken.pointer(m).read() for m in MAIN_METHODS)


def test_a_prefix_is_translated_whole_after_an_interruption(rehearsal, bucket, tmp_path):
    torch.save(srit_checkpoint(), tmp_path / "srit.ckpt")
    main(["import", f"{tmp_path}/srit.ckpt", "--out", f"{bucket}/model", "--domains", "a,b,c"])
    folder = draw_folders(tmp_path / "photos", {"one": 700, "two/deeper": 600})
    (folder / "one/bad.jpg").write_text("not a picture")
    source, out = upload(folder, Location.of(f"{bucket}/photos")), Location.of(f"{bucket}/out")
    command = [sys.executable, REPOSITORY / "pipelines/translate.py", f"{bucket}/model", source]
    command += ["--out", out, "--to", "b", "--json"]

    with running(command, env=rehearsal.environment, stderr=subprocess.DEVNULL) as driver:
        wait_for(lambda: len(out.files()) > 300)
        assert rehearsal.cluster.workers()
        driver.kill()
    time.sleep(5)
    # SeaweedFS keeps an empty object of an upload that was killed. Those must be done again.
    before = [file for file in out.files() if file.path.endswith(".png") and file.size]
    assert len(before) < 1300
    done = run(*command, env=rehearsal.environment, succeeds=False)
    assert done.stdout.startswith("{"), done.stdout[:500] + done.stderr[-3000:]
    result = json.loads(done.stdout)
    assert (result["written"], len(result["rejected"])) == (1300, 1)
    assert set(before) < set(out.files()) and all(file.size for file in out.files())
    assert {file.path for file in out.files()} == {f.path for f in source.files()} - {"one/bad.jpg"}

    damaged = Location.of(f"{bucket}/model/model.safetensors")
    damaged.write(damaged.read()[:-1])
    assert f"{damaged} is cut short" in refusal("translate", *command[2:])


def test_the_driver_stays_flat_over_200_trials(rehearsal):
    sweep, memory = rehearsal.sweep(trials=200, santa=TINY["santa"] | {"evaluations": 1}), {}
    with sweep.driver(script=Path(__file__).with_name("sweep_of_copies.py")) as driver:
        for count in (40, 190):
            wait_for(lambda count=count: sweep.says(f"santa-{count} complete"), seconds=1500)
            memory[count] = psutil.Process(driver.pid).memory_info().rss
        assert driver.wait() == 0
    print(memory)
    assert memory[190] < 1.1 * memory[40]
    records = sweep.records()
    assert [(r.id, r.state) for r in records] == [(f"santa-{n}", "complete") for n in range(200)]
    assert len({record.values["lambda_path"] for record in records}) == 200
