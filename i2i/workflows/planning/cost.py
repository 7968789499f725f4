"""What a plan will cost, from a timing of each method's step where its trials would run."""

from dataclasses import dataclass

from pydantic import BaseModel

from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.settings.model import Settings
from i2i.terminal.output import say, show_table
from i2i.terminal.text import duration
from i2i.tuning.runner import Runner
from i2i.workflows.planning.plan import PlanRow

SECONDS = 2
SMALL_BATCH_PIXELS = 8 * 64**2  # A CPU's time for a larger batch is that of one sample, multiplied.


@dataclass(frozen=True)
class StepTimes:
    """The seconds that a step of each method takes on one worker."""

    execution: str
    on_gpu: bool
    seconds: dict[str, float]


class Cost(BaseModel):
    """What a plan's training costs. Nothing is known where a step could not be timed."""

    execution: str | None = None
    hours: float | None = None
    gpu_hours: float | None = None


def show_cost(settings: Settings, plan: list[PlanRow], runner: Runner) -> Cost:
    """Times a step of each method on the runner, and prints what the plan will cost."""
    say("Timing a step of each method. If it is to be compiled, that takes some minutes.")
    try:
        times = runner.call(_time_steps, settings.compute, settings)
    except UserError as error:  # A plan for a cluster is often looked at on a laptop.
        say(f"The cost cannot be timed here: {error}")
        return Cost()

    seconds = [
        row.trials * row.steps * times.seconds[row.method] * settings.workers for row in plan
    ]
    show_table(
        ("method", "stage", "ms a step", "all trials"),
        [
            (row.method, row.stage, f"{1000 * times.seconds[row.method]:.1f}", duration(each))
            for row, each in zip(plan, seconds, strict=True)
        ],
    )
    hours = sum(seconds) / 3600
    cost = f"{hours:,.2f} GPU-hours" if times.on_gpu else duration(sum(seconds))
    say(f"Training costs {cost} on {times.execution}. Pruning saves some; scoring adds some.")
    if not times.on_gpu:
        say("For GPU-hours, run this where the GPUs are, as with `ray job submit`.")
    return Cost(execution=times.execution, hours=hours, gpu_hours=hours if times.on_gpu else None)


def _time_steps(compute: ComputeSettings, settings: Settings) -> StepTimes:
    """Of one worker's share of the batch. Only the process that times imports torch."""
    from i2i.runtime.device import Execution, choose_device, use_share
    from i2i.runtime.memory import cpu_training_samples
    from i2i.training.bench import time_step

    use_share(compute)
    on_gpu, seconds, forms = choose_device(compute.device).type == "cuda", {}, []
    for name, method in settings.methods().items():
        execution = Execution.choose(compute, method.repays_compiling)
        forms.append(str(execution))
        numbers = method.training_numbers(settings.size)
        if not on_gpu and not cpu_training_samples(numbers, execution.precision):
            raise UserError(f"a step at size {settings.size} may not fit in this machine's memory.")
        share = method.batch_size // settings.workers
        is_small = method.is_compact or share * settings.size**2 <= SMALL_BATCH_PIXELS
        timed = share if on_gpu or is_small else 1
        one = method.with_values({"batch_size": timed})
        ms = time_step(one, settings.size, execution, SECONDS).ms
        seconds[name] = ms / 1000 * share / timed
    return StepTimes(" and on ".join(dict.fromkeys(forms)), on_gpu, seconds)
