"""`i2i check`: tests the place where trials would run, and says how to mend what fails."""

import platform
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal, NamedTuple

from i2i.config import ComputeSettings
from i2i.errors import UserError
from i2i.methods.settings import MethodSettings
from i2i.metrics.networks.weights import fetch_weights
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.terminal.output import say
from i2i.tuning.runner import Runner
from i2i.workflows.planning.plan import storage_root
from i2i.workflows.runner import for_one_task, open_runner

if TYPE_CHECKING:
    from i2i.training.comparison import FirstSteps

WORKERS = 2
TUNED_REMEDY = (
    "Train with --compute.compile false. If that fails too, add --compute.precision float32."
)
GRAPH_REMEDY = "Train with --compute.cuda-graph false."
WORKERS_REMEDY = (
    "Train with --compute.cuda-graph false, or with one worker. On GPUs, NCCL_DEBUG=INFO shows "
    "whether the workers reach each other."
)


class CheckResult(NamedTuple):
    """One row of the table."""

    check: str
    result: Literal["passed", "failed", "skipped"]
    detail: str
    remedy: str = ""


def run_checks(settings: Settings) -> Iterator[CheckResult]:
    """Yields the result of each check. Only the process that trains imports torch."""
    root, compute = storage_root(settings.storage), settings.compute
    with open_runner() as runner:
        say("Checking the machine, the storage and the weights")
        machine, storage, weights = for_one_task(runner).call(_basics, compute, settings, root)
        if storage.result == "passed":
            storage = _attempt("storage", partial(_storage_for_driver, root, runner, compute))
        yield from (machine, storage, weights)
        if "failed" in (machine.result, weights.result):
            return
        for name, method in settings.methods().items():
            say(f"Checking the step of {name}. On a GPU that takes some minutes, to compile it.")
            yield from for_one_task(runner).call(_steps, compute, name, method, settings.size)
        say("Checking two workers")
        yield _two_workers(runner, settings, root if storage.result == "passed" else None)


def _attempt(check: str, work: Callable[[], str], remedy: str = "") -> CheckResult:
    """Runs a check that returns what it found. A `UserError` has its own remedy."""
    try:
        return CheckResult(check, "passed", work())
    except UserError as error:
        return CheckResult(check, "failed", str(error))
    except Exception as error:  # To find any failure is what a check is for.
        cause = " ".join(str(error).split())[:400]
        return CheckResult(check, "failed", f"{type(error).__name__}: {cause}", remedy)


def _basics(compute: ComputeSettings, settings: Settings, root: Location) -> list[CheckResult]:
    def weights() -> str:
        count = len(fetch_weights(settings.evaluation))
        count += len({each.fetch() for each in settings.pretrained()})
        return f"{count} files are here and whole."

    return [
        _attempt("machine", partial(_machine, compute)),
        _attempt("storage", partial(_storage, root)),
        _attempt("weights", weights),
    ]


def _machine(compute: ComputeSettings) -> str:
    import torch

    from i2i.runtime.device import Execution, driver_remedy, use_share

    use_share(compute)
    versions = [f"{package} {version(package)}" for package in ("i2i", "torch", "ray")]
    versions.append(f"Python {platform.python_version()}")
    if compute.device != "cpu" and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        driver = subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]
        if not torch.cuda.is_available():
            raise UserError(
                f"torch finds no GPU, though there is NVIDIA's driver ({driver}). "
                f"{driver_remedy()}, or use --compute.device cpu."
            )
        versions.append(f"driver {driver}")
    if (execution := Execution.choose(compute)).lacks_compiler:
        raise UserError("No compiler works. Install g++, or use --compute.compile false.")
    return f"{execution}; {', '.join(versions)}"


def _storage(root: Location) -> str:
    root.check_writable()
    return f"{root} can be written."


def _storage_for_driver(root: Location, runner: Runner, compute: ComputeSettings) -> str:
    runner.check_reaches([root], compute)
    return _storage(root)


def _steps(
    compute: ComputeSettings, name: str, method: MethodSettings, size: int
) -> list[CheckResult]:
    from i2i.runtime.device import Execution, use_share, without_tf32
    from i2i.training.comparison import lowest_cosine, take_first_steps

    use_share(compute)
    tuned = Execution.choose(compute)
    plain = Execution(tuned.device, micro_batch=tuned.micro_batch)
    ungraphed = replace(tuned, cuda_graph=False)
    if tuned.device.type == "cpu":  # A full batch can take it minutes.
        method = _with_small_batch(method)
    steps = cache(partial(take_first_steps, method, size))

    def against_float32() -> str:
        with without_tf32():
            expected = steps(plain)
        if ungraphed == plain:
            return "The step runs. Here it is in eager float32, so there is nothing to compare."
        cosine = lowest_cosine(steps(ungraphed).untrained, expected.untrained)
        return f"It agrees with eager float32. The gradients' lowest cosine is {cosine:.3f}."

    def against_no_graph() -> str:
        cosine = lowest_cosine(steps(tuned).trained, steps(ungraphed).trained)
        return f"It agrees with no graph. The updates' lowest cosine is {cosine:.3f}."

    first, graph = _attempt(f"{name} step", against_float32, TUNED_REMEDY), f"{name} CUDA graph"
    if not tuned.cuda_graph:
        return [first, CheckResult(graph, "skipped", "No CUDA graph is used here.")]
    return [first, _attempt(graph, against_no_graph, GRAPH_REMEDY)]


def _two_workers(runner: Runner, settings: Settings, root: Location | None) -> CheckResult:
    """`root` is the storage, if it works. Ray Train needs some."""
    check, compute = "two workers", settings.compute.model_copy(update={"compile": False})
    if not root:
        return CheckResult(check, "skipped", "It needs the storage.")
    try:
        runner.allocate(compute, WORKERS, trials=1)
    except UserError:
        return CheckResult(check, "skipped", "There is room for only one worker.")

    def against_one() -> str:
        two = runner.call_together(_all_first_steps, compute, WORKERS, root, settings)
        return for_one_task(runner).call(_compare_with_one_worker, compute, settings, two)

    return _attempt(check, against_one, WORKERS_REMEDY)


def _all_first_steps(compute: ComputeSettings, settings: Settings) -> dict[str, "FirstSteps"]:
    """In float32, since workers that round differently would hide a fault in their exchanges."""
    import torch

    from i2i.runtime.device import Execution, use_share
    from i2i.training.comparison import take_first_steps

    use_share(compute)
    execution = replace(Execution.choose(compute), precision=torch.float32)
    return {
        name: take_first_steps(_with_small_batch(method), settings.size, execution)
        for name, method in settings.methods().items()
    }


def _compare_with_one_worker(
    compute: ComputeSettings, settings: Settings, two: dict[str, "FirstSteps"]
) -> str:
    from i2i.training.comparison import lowest_cosine

    one = _all_first_steps(compute, settings)
    cosine = min(lowest_cosine(two[name].trained, one[name].trained) for name in one)
    return f"They agree with one worker. The updates' lowest cosine is {cosine:.3f}."


def _with_small_batch(method: MethodSettings) -> MethodSettings:
    return method.with_values({"batch_size": WORKERS})
