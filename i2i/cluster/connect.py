"""The Ray cluster that `RAY_ADDRESS` names, as under `ray job submit`, or else an embedded one."""

import os
import shutil
import site
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray

from i2i.cluster import internals, is_embedded
from i2i.cluster.output import output_to_log
from i2i.errors import UserError
from i2i.runtime.environment import environment

LOGGING: dict[str, Any] = {"log_to_driver": True, "configure_logging": False}


def connect(stack: ExitStack) -> None:
    """Connects to Ray, if this process has not yet. Closing `stack` disconnects."""
    if ray.is_initialized():
        return
    stack.enter_context(output_to_log())
    after_shutdown = stack.enter_context(ExitStack())
    stack.callback(ray.shutdown)
    if not is_embedded():
        ray.init(**LOGGING)
        return
    # Ray's head asks three cloud metadata addresses at start-up, whatever it is told about
    # usage statistics, unless it finds this file in its home. So it gets a home of its own.
    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="i2i-ray-"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    for_workers = {"HOME": str(Path.home())}
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    session = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": internals.process_token(),
        # A trial is several mostly idle processes, and Ray warns at four times this number.
        "RAY_worker_maximum_startup_concurrency": str(4 * (os.cpu_count() or 1)),
        # The only node is never drained, and watching for that takes a process for each trial.
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "PYTHONUSERBASE": site.getuserbase(),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    stack.enter_context(environment(session))
    stack.enter_context(internals.on_loopback_alone())
    with environment({"HOME": home}):
        context = ray.init(
            "local", include_dashboard=False, runtime_env={"env_vars": for_workers}, **LOGGING
        )
    session_folder = context.address_info["session_dir"]  # type: ignore[attr-defined]

    @after_shutdown.push
    def remove_session(kind: type[BaseException] | None, *_: object) -> None:
        """Deletes Ray's temporary folder, unless its logs may explain an unforeseen error."""
        if kind is None or issubclass(kind, UserError | KeyboardInterrupt | SystemExit):
            shutil.rmtree(session_folder, ignore_errors=True)
