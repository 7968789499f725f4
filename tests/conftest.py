import os
import secrets
import shutil

import pytest

from i2i.metrics.weights import fetch_all
from infra.local_s3 import s3_environment, start_s3
from infra.processes import Server
from tests.flaky_store import FlakyStore
from tests.support import storage_environment


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test sees the developer's cluster, storage or AWS account, or leaves this machine."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_A", "I2I_"))]:
            patch.delenv(name)
        own = {"I2I_CACHE": str(tmp_path_factory.mktemp("cache")), "GLOO_SOCKET_IFNAME": "lo"}
        for name, value in (own | s3_environment(secrets.token_hex(16))).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def pretrained():
    fetch_all()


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
    if "faults" not in config.option.markexpr:
        left_out = [item for item in items if item.get_closest_marker("faults")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


def require(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
