"""Work that the driver sends to a worker. Torch is imported only there."""

from i2i.config import ComputeSettings
from i2i.inference.card import read_card
from i2i.methods.settings import MethodSettings
from i2i.metrics.scores import Measurement
from i2i.stages.jobs import Task
from i2i.storage import Location


def prepare_scoring(compute: ComputeSettings, task: Task, method: MethodSettings) -> None:
    """Before the trials, so that weights that do not load fail now, and not after the training.

    Each trial would also compute the real images' features at the same time.
    """
    from i2i.methods.base import outline
    from i2i.stages.evaluate import make_evaluator

    sticks = make_evaluator(compute, task).sticks
    sticks.load_networks()
    for _, target in outline(method, task.size, len(task.splits.domains)).pairs:
        sticks.real("train", task.splits.domains[target])
        if task.evaluation.needs_dino_kid:
            sticks.real_in_dino("train", task.splits.domains[target])


def assess_on_test(
    compute: ComputeSettings, task: Task, model: Location
) -> tuple[Measurement, dict[str, bytes]]:
    from i2i.inference.files import load_critic, outline_of
    from i2i.inference.model import Model
    from i2i.stages.evaluate import assess, make_evaluator

    translator, limits = outline_of(read_card(model)), task.evaluation
    held_out = [len(parts[limits.source_split].rows) for parts in task.splits.parts.values()]
    sources = sum(min(held_out[source], limits.test_images) for source, _ in translator.pairs)
    outputs = sources * max(len(translator.style_modes) * limits.test_outputs, 1)
    evaluator = make_evaluator(compute, task, outputs)
    critic = load_critic(model, evaluator.execution.device) if limits.figures else None
    return assess(evaluator, Model.load(model, evaluator.execution), "test", critic)
