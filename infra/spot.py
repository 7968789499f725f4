"""Turns EC2's two-minute spot notice into a drain of this Ray node, so that trials store first.

Only the workers of ray_cluster.yaml run it. It has no default address to ask.
"""

import argparse
import json
import subprocess
import sys
import time
import urllib.request
from datetime import datetime
from pathlib import Path

import ray

POLL_SECONDS = 2


def notice(metadata: str) -> datetime | None:
    """When the instance will be taken, if that has been announced."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(method: str, path: str, headers: dict[str, str]) -> str:
        request = urllib.request.Request(f"{metadata}/latest/{path}", None, headers, method=method)
        with direct.open(request, timeout=2) as answer:
            return answer.read().decode()

    try:
        token = ask("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        action = ask("GET", "meta-data/spot/instance-action", {"X-aws-ec2-metadata-token": token})
    except OSError:  # Until there is a notice, the answer is 404.
        return None
    return datetime.fromisoformat(json.loads(action)["time"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metadata", help="the URL of the instance metadata service")
    parser.add_argument("head", help="the address of Ray's head")
    parser.add_argument("--node-id", help="by default the node on this machine")
    arguments = parser.parse_args()
    if not (node := arguments.node_id):
        with ray.init(arguments.head):
            node = ray.get_runtime_context().get_node_id()

    while not (end := notice(arguments.metadata)):
        time.sleep(POLL_SECONDS)
    options = {
        "address": arguments.head,
        "node-id": node,
        "reason": "DRAIN_NODE_REASON_PREEMPTION",
        "reason-message": "spot notice",
        "deadline-remaining-seconds": max(round(end.timestamp() - time.time()), 1),
    }
    command = [str(Path(sys.executable).with_name("ray")), "drain-node"]
    subprocess.run([*command, *(f"--{key}={value}" for key, value in options.items())], check=True)


if __name__ == "__main__":
    main()
