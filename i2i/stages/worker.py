"""Work that the driver sends to a worker. Torch is imported only there."""

from i2i.config import ComputeSettings
from i2i.inference.card import read_card
from i2i.methods import METHODS
from i2i.metrics.scores import Measurement
from i2i.stages.jobs import Task
from i2i.storage import Location


def store_real_features(compute: ComputeSettings, task: Task) -> None:
    """Done before the trials, which would otherwise each do it at the same time."""
    from i2i.stages.evaluate import make_evaluator

    evaluator = make_evaluator(compute, task)
    for domain in range(len(task.splits.domains)):
        evaluator.real(domain)


def assess_on_test(
    compute: ComputeSettings, task: Task, model: Location
) -> tuple[Measurement, dict[str, bytes]]:
    from i2i.inference.model import Model
    from i2i.stages.evaluate import assess, make_evaluator

    modes = METHODS[read_card(model).method].implementation().translator_class.style_modes
    limits, domains = task.evaluation, task.splits.parts.values()
    sources = sum(min(len(parts["test"].rows), limits.test_images) for parts in domains)
    outputs = sources * (len(domains) - 1) * max(len(modes) * limits.test_outputs, 1)
    evaluator = make_evaluator(compute, task, outputs)
    return assess(evaluator, Model.load(model, evaluator.execution), "test")
