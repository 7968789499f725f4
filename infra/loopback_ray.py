"""The `ray` command, for a node that stays on loopback.

Ray's switch for that also makes its command refuse to start a worker node. So the switch stays
on for the node's processes, and only this one is told otherwise.
"""

from ray._private import ray_constants, services
from ray.scripts.scripts import main

if __name__ == "__main__":
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.get_node_ip_address = lambda *_, **__: "127.0.0.1"
    main()
