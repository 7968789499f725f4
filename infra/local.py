"""A cluster on this machine: a head with no CPUs, Ray's autoscaler, workers from zero, and S3.

Everything listens on loopback, and nothing is asked of any other address.
"""

import json
import os
import secrets
import shlex
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cyclopts import App
from huggingface_hub.constants import HF_HUB_CACHE

from infra.local_nodes import HEAD, start_node
from infra.local_s3 import s3_environment, start_s3
from infra.processes import Server, free_port, listens

REPOSITORY = Path(__file__).parent.parent
BUCKET = "i2i"
FOLDER = Path(".local-cluster")
app = App(name="python -m infra.local", help=__doc__, result_action="return_none")


@dataclass(frozen=True)
class LocalCluster:
    folder: Path

    @property
    def s3(self) -> Server:
        return Server(self.folder / "s3")

    @property
    def head(self) -> Server:
        return Server(self.folder / "nodes" / HEAD)

    def workers(self) -> list[Server]:
        servers = map(Server, sorted(self.folder.glob("nodes/worker-*")))
        return [server for server in servers if server.process()]

    def start_s3(self) -> dict[str, str]:
        """Returns what its clients need in their environment."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds keys.
        environment = s3_environment(secrets.token_hex(16)) | {"I2I_STORAGE": f"s3://{BUCKET}/runs"}
        start_s3(self.s3, environment, BUCKET)
        return environment

    def start_ray(
        self, storage: dict[str, str], workers: int, cpus: int, gpus: int, idle_seconds: float
    ) -> dict[str, str]:
        """Returns what its clients need in their environment."""
        port, dashboard = free_port(), free_port()
        worker = {"resources": {"CPU": cpus, "GPU": gpus}, "max_workers": workers}
        config = {
            "cluster_name": "local",
            "max_workers": workers,
            "idle_timeout_minutes": idle_seconds / 60,
            "head_node_type": HEAD,
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{whose}setup_commands": [] for whose in ("", "head_", "worker_")},
            "available_node_types": {
                HEAD: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": worker | {"node_config": {}, "min_workers": 0},
            },
            "provider": {
                "type": "external",
                "module": "infra.local_nodes.Provider",
                "folder": str(self.folder),
                "head_address": f"127.0.0.1:{port}",
                "disable_node_updaters": True,
            },
        }
        (self.folder / "cluster.json").write_text(json.dumps(config))
        for_all = storage | {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "RAY_A"))}
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        for_nodes = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HF_HUB_CACHE": HF_HUB_CACHE,  # Shared, so that the weights are fetched once.
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "RAY_worker_maximum_startup_concurrency": "16",  # A head with no CPUs gets one.
            "RAY_enable_autoscaler_v2": "1",
            # It would wait ten minutes for a node that was killed before it had seen it.
            "RAY_AUTOSCALER_RECONCILE_REQUEST_STATUS_TIMEOUT_S": "30",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        # Ray's sockets go here, and their paths must be short.
        (self.folder / "ray").symlink_to(tempfile.mkdtemp(prefix="i2i-", dir="/tmp"))
        options = {
            "head": True,
            "port": port,
            "dashboard-port": dashboard,
            "ray-client-server-port": free_port(),
            "num-cpus": 0,
            "num-gpus": 0,
            "temp-dir": (self.folder / "ray").resolve(),
            "autoscaling-config": self.folder / "cluster.json",
        }
        start_node(self.head, HEAD, options, inherited | for_all | for_nodes)
        (self.head.folder / "pipelines").symlink_to(REPOSITORY / "pipelines")
        self.head.wait_until(lambda: "Ray runtime started" in self.head.log.read_text())
        self.head.wait_until(lambda: listens(dashboard))  # Ray starts without its job server too.
        return for_all | {
            "RAY_ADDRESS": f"127.0.0.1:{port}",
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
        }

    def stop_ray(self) -> None:
        """The nodes go with their disks. The head is first, or it would replace the workers."""
        self.head.kill()
        for worker in self.workers():
            worker.kill()
        for folder in ((self.folder / "ray").resolve(), self.folder / "nodes"):
            shutil.rmtree(folder, ignore_errors=True)
        (self.folder / "ray").unlink(missing_ok=True)

    def stop(self) -> None:
        self.stop_ray()
        self.s3.kill()


@app.command
def start(
    folder: Path = FOLDER,
    *,
    workers: int = 2,
    cpus: int = 1,
    gpus: int = 0,
    idle_seconds: float = 30,
) -> None:
    """Start the cluster.

    Args:
        folder: For its nodes, and for the bucket's contents, which are kept when it stops.
        workers: The most worker nodes.
        cpus: Of each worker.
        gpus: Of each worker. They all see this machine's GPUs.
        idle_seconds: A worker goes after this long without work.
    """
    cluster = LocalCluster(folder.resolve())
    if cluster.head.process() or cluster.s3.process():
        sys.exit(
            f"A cluster is running in {folder}. End it with: python -m infra.local stop {folder}"
        )
    if not (cluster.folder / "cluster.json").exists() and any(cluster.folder.glob("*")):
        sys.exit(f"{folder} holds other files. Give a new folder.")
    if not shutil.which("weed"):
        sys.exit("The S3 server is missing. Install SeaweedFS, which conda-forge has as seaweedfs.")
    cluster.stop_ray()  # What a machine's restart left.
    try:
        environment = cluster.start_ray(cluster.start_s3(), workers, cpus, gpus, idle_seconds)
    except BaseException:
        cluster.stop()
        raise
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in environment.items()]
    script = folder / "environment"
    script.touch(mode=0o600)
    script.write_text(
        "".join(["unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_S3\n", *lines])
    )
    print(f"source {shlex.quote(str(script))}\nray job submit -- python pipelines/sweep.py")


@app.command
def stop(folder: Path = FOLDER) -> None:
    """End every process of the cluster in this folder."""
    if not (folder / "cluster.json").exists():
        sys.exit(f"No cluster was started in {folder}.")
    LocalCluster(folder.resolve()).stop()


if __name__ == "__main__":
    app()
