"""Work that the driver sends to a worker. Torch is imported only there."""

from i2i.config import ComputeSettings
from i2i.inference.card import read_card
from i2i.methods.settings import MethodSettings
from i2i.metrics.scores import Measurement
from i2i.stages.jobs import Task
from i2i.storage import Location


def store_real_features(compute: ComputeSettings, task: Task, method: MethodSettings) -> None:
    """Done before the trials, which would otherwise each do it at the same time."""
    from i2i.methods.base import outline
    from i2i.stages.evaluate import make_evaluator

    evaluator = make_evaluator(compute, task)
    for _, target in outline(method, task.size, len(task.splits.domains)).pairs:
        evaluator.real(target)


def assess_on_test(
    compute: ComputeSettings, task: Task, model: Location
) -> tuple[Measurement, dict[str, bytes]]:
    from i2i.inference.model import Model, outline_of
    from i2i.stages.evaluate import assess, make_evaluator

    translator, limits = outline_of(read_card(model)), task.evaluation
    held_out = [len(parts["test"].rows) for parts in task.splits.parts.values()]
    sources = sum(min(held_out[source], limits.test_images) for source, _ in translator.pairs)
    outputs = sources * max(len(translator.style_modes) * limits.test_outputs, 1)
    evaluator = make_evaluator(compute, task, outputs)
    return assess(evaluator, Model.load(model, evaluator.execution), "test")
