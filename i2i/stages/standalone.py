"""Scores any model on any data set, outside a sweep."""

from i2i.data.shards import Dataset
from i2i.data.sources import survey, training_counts
from i2i.errors import UserError
from i2i.inference.card import ModelCard
from i2i.metrics.networks import fetch_weights
from i2i.metrics.scores import Measurement
from i2i.settings import Settings
from i2i.stages import is_embedded
from i2i.stages.cluster import Cluster
from i2i.stages.ingest import ingest
from i2i.stages.jobs import Task
from i2i.stages.plan import storage_root
from i2i.stages.worker import assess_on_test
from i2i.storage import Location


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
