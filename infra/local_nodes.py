"""Ray nodes as processes on this machine. Each has its own home, cache and working folder."""

import os
import shutil
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray.autoscaler import tags
from ray.autoscaler.node_provider import NodeProvider

from infra.processes import Server

HEAD = "head"
Tags = dict[str, str]


def start_node(
    server: Server, node_type: str, options: Mapping[str, object], environment: Mapping[str, str]
) -> None:
    (server.folder / "tmp").mkdir(parents=True)
    # Without this file, a head asks three cloud metadata addresses which cloud it is on.
    (server.folder / "ray_bootstrap_config.yaml").write_text("{}")
    own = {
        "HOME": str(server.folder),
        "I2I_CACHE": str(server.folder / "cache"),
        # The head's dashboard puts a socket there, so it needs Ray's short path.
        "TMPDIR": str(options.get("temp-dir", server.folder / "tmp")),
        "RAY_CLOUD_INSTANCE_ID": server.folder.name,
        "RAY_NODE_TYPE_NAME": node_type,
    }
    shared_machine = {
        "node-ip-address": "127.0.0.1",
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
        "object-store-memory": 200_000_000,
    }
    flags = [
        f"--{k}" if v is True else f"--{k}={v}" for k, v in {**shared_machine, **options}.items()
    ]
    command = [sys.executable, "-m", "infra.loopback_ray", "start", "--block", *flags]
    server.start(command, {**environment, **own})


class Provider(NodeProvider):
    """For Ray's autoscaler. A file `no-capacity` in the cluster's folder makes launches fail."""

    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self.folder = Path(provider_config["folder"])
        head = {tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_HEAD, tags.TAG_RAY_USER_NODE_TYPE: HEAD}
        self.tags: dict[str, Tags] = {HEAD: head}

    def non_terminated_nodes(self, tag_filters: Tags) -> list[str]:
        matching = [n for n, own in list(self.tags.items()) if tag_filters.items() <= own.items()]
        return [node for node in matching if self.is_running(node)]

    def is_running(self, node_id: str) -> bool:
        return self._server(node_id).process() is not None

    def is_terminated(self, node_id: str) -> bool:
        return not self.is_running(node_id)

    def node_tags(self, node_id: str) -> Tags:
        return self.tags[node_id]

    def internal_ip(self, node_id: str) -> str:
        return node_id

    def create_node_with_resources_and_labels(
        self,
        node_config: dict[str, Any],
        node_tags: Tags,
        count: int,
        resources: dict[str, float],
        labels: Tags,
    ) -> None:
        if (self.folder / "no-capacity").exists():
            raise RuntimeError("There is no capacity.")
        options = {
            "address": self.provider_config["head_address"],
            "num-cpus": resources["CPU"],
            "num-gpus": resources.get("GPU", 0),
        }
        for _ in range(count):
            node = f"worker-{uuid.uuid4().hex[:8]}"
            node_type = node_tags[tags.TAG_RAY_USER_NODE_TYPE]
            start_node(self._server(node), node_type, options, os.environ)
            self.tags[node] = dict(node_tags)

    def terminate_node(self, node_id: str) -> None:
        self._server(node_id).kill()
        shutil.rmtree(self._server(node_id).folder, ignore_errors=True)

    def _server(self, node_id: str) -> Server:
        return Server(self.folder / "nodes" / node_id)
