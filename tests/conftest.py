import os
import shutil
import socket
import subprocess

import pytest

from i2i.metrics.weights import fetch_all
from i2i.storage import Location
from tests.support import free_port, running, wait_for


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test sees the developer's cluster, storage or AWS account, or leaves this machine."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_A", "I2I_"))]:
            patch.delenv(name)
        for name, value in {
            "I2I_CACHE": str(tmp_path_factory.mktemp("cache")),
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "testtest",
            "AWS_REGION": "us-east-1",
            "GLOO_SOCKET_IFNAME": "lo",
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def pretrained():
    fetch_all()


@pytest.fixture(scope="session")
def bucket(private_environment, tmp_path_factory):
    """The URI of a bucket on a real S3 server."""
    require("weed")
    folder, endpoint = tmp_path_factory.mktemp("s3"), os.environ["AWS_ENDPOINT_URL"]
    ports = {name: free_port() for name in ("master", "volume", "filer")}
    ports["s3"] = endpoint.rpartition(":")[2]
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"]
    command += ["-s3.port.iceberg=0"]
    for name, port in ports.items():
        command += [f"-{name}.port={port}", f"-{name}.port.grpc={free_port()}"]

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(ports["s3"]))) == 0

    # The server takes the environment's keys as the only valid ones.
    with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, grace=1):
        wait_for(listens, seconds=60)
        Location.of("s3://test").fs.mkdir("test")
        yield "s3://test"


def require(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
