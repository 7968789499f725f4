"""A real S3 server, SeaweedFS, on loopback."""

import os
from collections.abc import Mapping
from contextlib import suppress

import s3fs

from infra.processes import Server, free_port, listens


def s3_environment(secret: str) -> dict[str, str]:
    """Points every AWS client at a free port of this machine."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "local",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
    }


def start_s3(server: Server, environment: Mapping[str, str], bucket: str) -> None:
    """The server takes the environment's keys as the only valid ones."""
    endpoint = environment["AWS_ENDPOINT_URL"]
    ports = {name: free_port() for name in ("master", "volume", "filer")}
    ports["s3"] = int(endpoint.rpartition(":")[2])
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"]
    command += ["-s3.port.iceberg=0"]
    for name, port in ports.items():
        command += [f"-{name}.port={port}", f"-{name}.port.grpc={free_port()}"]
    server.start(command, {"PATH": os.environ["PATH"], **environment})
    server.wait_until(lambda: listens(ports["s3"]))
    store = s3fs.S3FileSystem(
        key=environment["AWS_ACCESS_KEY_ID"],
        secret=environment["AWS_SECRET_ACCESS_KEY"],
        endpoint_url=endpoint,
        client_kwargs={"region_name": environment["AWS_REGION"]},
    )

    def stores() -> bool:  # For its first seconds it answers, but fails writes that come together.
        probes = {f"{bucket}/.ready-{number}": b"ready" for number in range(16)}
        with suppress(OSError):
            store.makedirs(bucket, exist_ok=True)
            store.pipe(probes)
            store.pipe(probes)
            store.rm(list(probes))
            return True
        return False

    server.wait_until(stores)
