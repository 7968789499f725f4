"""Chooses where a command's heavy work runs."""

import os

from i2i.errors import UserError
from i2i.tuning.runner import LocalRunner, Runner


def open_runner() -> Runner:
    """Returns the runner that `$I2I_RUNNER` names: `ray`, which is the default, or `process`."""
    name = os.environ.get("I2I_RUNNER") or "ray"
    if name == "process":
        return LocalRunner()
    if name != "ray":
        raise UserError(f"I2I_RUNNER must be ray or process, not {name!r}.")
    from i2i.cluster.runner import RayRunner  # It alone imports Ray.

    return RayRunner()


def for_one_task(runner: Runner) -> Runner:
    """Returns the runner for a single piece of work, which is not worth starting a Ray for."""
    return runner if runner.is_cluster else LocalRunner()
