"""Ray tasks that run where a trial would."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import ray

from i2i.cluster.capacity import live_nodes, waiting_for
from i2i.errors import UserError
from i2i.terminal.output import say
from i2i.tuning.allocation import Allocation

TASK_RETRIES = 20
WAIT_SECONDS = 30


def worker_task(function: Callable[..., Any], allocation: Allocation, *, reuse: bool) -> Any:
    """Makes a Ray task that runs where a trial would.

    It is tried again if its node is lost, but not if it raises.
    """
    resources = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
    return ray.remote(max_retries=TASK_RETRIES, max_calls=0 if reuse else 1, **resources)(function)  # type: ignore[call-overload]


def finished(tasks: Iterator[Any], allocation: Allocation, at_once: int) -> Iterator[Any]:
    """Yields the tasks' results as they come. A task starts when it is taken from `tasks`."""
    running = list(itertools.islice(tasks, at_once))
    while running:
        done, running = ray.wait(running, timeout=WAIT_SECONDS)
        if not done and not any(map(allocation.fit_on, live_nodes())):
            say(f"Waiting {waiting_for(allocation, 1)}")
        yield from gather(done)
        running += itertools.islice(tasks, len(done))


def gather(references: list[Any]) -> list[Any]:
    """Returns the tasks' results, and raises a task's `UserError` as itself."""
    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def beside_driver() -> dict[str, str]:
    """Selects the driver's node by its label."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
