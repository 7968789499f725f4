"""Work that the driver sends to a worker. Torch is imported only there."""

from i2i.config import ComputeSettings
from i2i.methods.settings import MethodSettings
from i2i.metrics.scores import Measurement
from i2i.models.card import read_card
from i2i.storage.location import Location
from i2i.trial.job import Task


def prepare_scoring(compute: ComputeSettings, task: Task, method: MethodSettings) -> None:
    """Loads the scoring networks and stores the real images' features, before any trial starts.

    Each trial would also compute the real images' features at the same time.
    """
    from i2i.methods.translator import build_on_meta
    from i2i.trial.scoring import make_evaluator

    reference = make_evaluator(compute, task).reference
    reference.load_networks()
    for _, target in build_on_meta(method, task.size, len(task.domains)).pairs:
        reference.real("train", task.domains[target])
        if task.evaluation.needs_dino_kid:
            reference.real_in_dino("train", task.domains[target])


def assess_on_test(
    compute: ComputeSettings, task: Task, model: Location
) -> tuple[Measurement, dict[str, bytes]]:
    """Loads a model and tests it. It returns what `assess` does."""
    from i2i.inference.model import Model
    from i2i.models.files import load_critic, meta_translator
    from i2i.trial.scoring import assess, make_evaluator

    translator, limits = meta_translator(read_card(model)), task.evaluation
    held_out = [len(parts[limits.source_split].rows) for parts in task.splits.parts.values()]
    sources = sum(min(held_out[source], limits.test_images) for source, _ in translator.pairs)
    outputs = sources * translator.outputs_in_test(limits.test_outputs)
    evaluator = make_evaluator(compute, task, outputs)
    critic = load_critic(model, evaluator.execution.device) if limits.figures else None
    return assess(evaluator, Model.load(model, evaluator.execution), "test", critic)


def gpu_memory(compute: ComputeSettings) -> int:
    """Returns how many bytes a worker's GPU holds."""
    from i2i.runtime.device import choose_device
    from i2i.runtime.memory import gpu_bytes

    return gpu_bytes(choose_device("cuda"))
