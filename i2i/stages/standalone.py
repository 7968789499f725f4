"""Scores any model on any data set, outside a sweep."""

from i2i.config import EvaluationSettings
from i2i.data.shards import Dataset
from i2i.data.sources import survey, training_counts
from i2i.errors import UserError
from i2i.inference.card import ModelCard
from i2i.metrics.networks import fetch_weights
from i2i.metrics.scores import Measurement
from i2i.report.text import say
from i2i.settings import Settings
from i2i.stages import is_embedded
from i2i.stages.cluster import Cluster
from i2i.stages.ingest import ingest
from i2i.stages.jobs import Task
from i2i.stages.plan import storage_root
from i2i.stages.worker import assess_on_test
from i2i.storage import Location


def usable_here(evaluation: EvaluationSettings) -> EvaluationSettings:
    """A model's evaluation settings, without the weights files that this machine does not have."""

    def is_here(name: str, place: str) -> bool:
        # A card keeps only the last part of a local path, and a hub's names have a slash.
        if (name == "segmenter" and place.find("/") > 0) or Location.of(place).exists():
            return True
        flag = name if name == "segmenter" else f"weights.{name}"
        say(f"The model was scored with {place}. To use that file, give --evaluation.{flag}.")
        return False

    weights = {name: file for name, file in evaluation.weights.items() if is_here(name, file)}
    segmenter = evaluation.segmenter
    segmenter = segmenter if segmenter and is_here("segmenter", segmenter) else None
    return evaluation.model_copy(update={"weights": weights, "segmenter": segmenter})


def evaluate_model(
    model: Location, card: ModelCard, data: str, settings: Settings
) -> tuple[Measurement, dict[str, bytes]]:
    if settings.size != card.size:
        raise UserError(f"A model is scored at the size it was trained at, which is {card.size}.")

    def check_domains(domains: dict[str, int]) -> None:
        if domains and not set(card.domains) <= set(domains):
            raise UserError(
                f"The model's domains are {', '.join(card.domains)}, but {data} has "
                f"{', '.join(domains)}. Rename the folders, or import the model with --domains."
            )

    root = storage_root(settings.storage)
    found = survey(data, settings.layout, root)
    check_domains(training_counts(found))
    root.check_writable()
    fetch_weights(settings.evaluation)
    model, root = model.patiently(), root.patiently()
    with Cluster() as cluster:
        if not is_embedded():
            for place in (model, root, *([found.location] if isinstance(found, Dataset) else [])):
                cluster.capacity().check_reaches(place, settings.compute)
        dataset = ingest(found, cluster)
        check_domains(training_counts(dataset))
        tones = dict(zip(card.domains, card.domain_tones, strict=True))
        task = Task.of(dataset, card.domains, card.size, settings.evaluation, root, card.fit, tones)
        if is_embedded():
            return assess_on_test(settings.compute, task, model)
        return cluster.on_worker(assess_on_test, settings.compute, task, model)
