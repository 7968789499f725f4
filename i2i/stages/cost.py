"""What a plan will cost, from a timing of each method's step where its trials would run."""

from dataclasses import dataclass
from typing import Any

from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.report.text import duration, say, show_table
from i2i.settings import Settings
from i2i.stages import is_embedded
from i2i.stages.cluster import Cluster

SECONDS = 2
SMALL_BATCH_PIXELS = 8 * 64**2  # A CPU's time for a larger batch is that of one sample, multiplied.


@dataclass(frozen=True)
class StepTimes:
    execution: str
    on_gpu: bool
    seconds: dict[str, float]


def show_cost(settings: Settings, plan: list[dict[str, Any]]) -> dict[str, Any]:
    say("Timing a step of each method. On a GPU that takes some minutes, to compile it.")
    try:
        if is_embedded():
            times = _time_steps(settings.compute, settings)
        else:
            with Cluster() as cluster:
                times = cluster.on_worker(_time_steps, settings.compute, settings)
    except UserError as error:  # A plan for a cluster is often looked at on a laptop.
        say(f"The cost cannot be timed here: {error}")
        return {"execution": None, "hours": None, "gpu_hours": None}

    seconds = [
        row["trials"] * row["steps"] * times.seconds[row["method"]] * settings.workers
        for row in plan
    ]
    show_table(
        ("method", "stage", "ms a step", "all trials"),
        [
            (row["method"], row["stage"], f"{1000 * times.seconds[row['method']]:.1f}", duration(s))
            for row, s in zip(plan, seconds, strict=True)
        ],
    )
    hours = sum(seconds) / 3600
    cost = f"{hours:,.2f} GPU-hours" if times.on_gpu else duration(sum(seconds))
    say(f"Training costs {cost} on {times.execution}. Pruning saves some; scoring adds some.")
    if not times.on_gpu:
        say("For GPU-hours, run this where the GPUs are, as with `ray job submit`.")
    return {
        "execution": times.execution,
        "hours": hours,
        "gpu_hours": hours if times.on_gpu else None,
    }


def _time_steps(compute: ComputeSettings, settings: Settings) -> StepTimes:
    """Of one worker's share of the batch. Only the process that times imports torch."""
    from i2i.stages.evaluate import use_cores
    from i2i.training.bench import time_step
    from i2i.training.device import Execution
    from i2i.training.memory import cpu_training_samples

    use_cores(compute)
    execution = Execution.choose(compute)
    on_gpu, seconds = execution.device.type == "cuda", {}
    for name, method in settings.methods().items():
        if not on_gpu and not cpu_training_samples(method, settings.size, execution.precision):
            raise UserError(f"a step at size {settings.size} may not fit in this machine's memory.")
        share = method.batch_size // settings.workers
        is_small = method.is_compact or share * settings.size**2 <= SMALL_BATCH_PIXELS
        timed = share if on_gpu or is_small else 1
        one = method.with_values({"batch_size": timed})
        ms = time_step(one, settings.size, execution, SECONDS).ms
        seconds[name] = ms / 1000 * share / timed
    return StepTimes(str(execution), on_gpu, seconds)
