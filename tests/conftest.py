import functools
import gc
import os
import secrets
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch
from playwright.sync_api import sync_playwright
from torch_fidelity import FeatureExtractorInceptionV3
from torchvision.models import alexnet

from i2i.cli import main
from i2i.config import EvaluationSettings
from i2i.metrics.networks.weights import fetch_weights
from i2i.storage.weights import RESNET
from infra.local_s3 import s3_environment, start_s3
from infra.processes import Server
from tests.flaky_store import FlakyStore
from tests.hub_server import HubServer
from tests.reference import SANTA, authors_weights, srit_checkpoint
from tests.support import (
    score_quickly,
    start_frechet_early,
    storage_environment,
    sweep_in_this_process,
)

LONG_KINDS = ("tuned", "e2e", "faults")

# The tests' processes outnumber the cores, and a thread that spins as it waits starves the others.
os.environ["OMP_WAIT_POLICY"] = "passive"
if "PYTEST_XDIST_WORKER" in os.environ:  # Each core has a test process of its own.
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test sees the developer's cluster, storage or AWS account, or leaves this machine."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_A", "I2I_"))]:
            patch.delenv(name)
        own = {"I2I_CACHE": str(tmp_path_factory.mktemp("cache")), "GLOO_SOCKET_IFNAME": "lo"}
        own |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_MODE": "offline"}
        own |= {"WANDB_ERROR_REPORTING": "false"}
        own |= {"RAY_worker_niceness": "0"}  # Otherwise the other test process starves them.
        for name, value in (own | s3_environment(secrets.token_hex(16))).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def pretrained():
    fetch_weights(EvaluationSettings())
    RESNET.fetch()


@pytest.fixture
def early_frechet(monkeypatch):
    start_frechet_early(monkeypatch)


@pytest.fixture(scope="session")
def bucket(private_environment, tmp_path_factory):
    """The URI of a bucket on a real S3 server."""
    require("weed")
    server = Server(tmp_path_factory.mktemp("s3"))
    try:
        start_s3(server, storage_environment("s3://test"), "test")
        yield "s3://test"
    finally:
        server.kill()


@pytest.fixture
def flaky_store(bucket):
    with FlakyStore(os.environ["AWS_ENDPOINT_URL"]) as store:
        yield store
        store.shutdown()


def pytest_collection_modifyitems(config, items):
    """Leaves out the long kinds of test, unless `-m` or `-k` names one of a test's kinds."""
    named = f"{config.option.markexpr} {config.option.keyword}"

    def is_wanted(item):
        kinds = [kind for kind in LONG_KINDS if item.get_closest_marker(kind)]
        return not kinds or any(kind in named for kind in kinds)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_itemcollected(item):
    """Keeps each file's tests in one process, and the tests on a cluster one after another."""
    on_cluster = item.get_closest_marker("e2e") or item.get_closest_marker("faults")
    item.add_marker(pytest.mark.xdist_group("cluster" if on_cluster else item.path.stem))


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection walks through all that was imported.


def pytest_sessionfinish():
    gc.unfreeze()


def require(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


@pytest.fixture(scope="session")
def seeded_weights(tmp_path_factory):
    """Files for the networks whose published weights are not on huggingface.co."""
    folder = tmp_path_factory.mktemp("weights")
    with torch.random.fork_rng(), pytest.MonkeyPatch.context() as patch:
        torch.manual_seed(0)
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, folder / "none.pth")
        networks = {
            "fidelity": FeatureExtractorInceptionV3("any", ["2048"], folder / "none.pth"),
            "alex": torch.nn.ModuleDict({"features": alexnet().features}),
        }
        for name, network in networks.items():
            for weight in (p for p in network.parameters() if p.ndim > 1):
                torch.nn.init.kaiming_normal_(weight)  # So that features neither vanish nor burst.
            old_format = {"_use_new_zipfile_serialization": name != "fidelity"}
            torch.save(network.state_dict(), folder / f"{name}.pth", **old_format)
    return {name: str(folder / f"{name}.pth") for name in networks}


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A folder, and its address on loopback."""
    (folder := tmp_path / "web").mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def hub(tmp_path):
    with HubServer(tmp_path / "hub") as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def quick_scoring(monkeypatch):
    score_quickly(monkeypatch)


@pytest.fixture
def in_this_process(monkeypatch):
    """Whole sweeps without Ray, which adds half a minute to each trial. Other tests have it."""
    sweep_in_this_process(monkeypatch)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with tiny checkpoints of the authors' programs, and the models made of them."""
    folder = tmp_path_factory.mktemp("models")
    santa = authors_weights(SANTA["small"]["layout"], "G")
    torch.save({f"module.{key}": value for key, value in santa.items()}, folder / "santa.pth")
    # StarGAN v2's own files are from torch 1.4.
    torch.save(srit_checkpoint(), folder / "srit.ckpt", _use_new_zipfile_serialization=False)
    main(["import", f"{folder}/santa.pth", "--out", f"{folder}/santa", "--size", "64"])
    main(["import", f"{folder}/srit.ckpt", "--out", f"{folder}/srit", "--domains", "cat,dog,fox"])
    return folder


@pytest.fixture
def page():
    """In Chromium, which can reach nothing but loopback."""
    require("chromium")
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags, chromium_sandbox=os.geteuid() != 0
        )
        yield browser.new_page(viewport={"width": 1280, "height": 800})
        browser.close()
