"""Scores any model on any data set, outside a sweep."""

from i2i.config import EvaluationSettings
from i2i.data.dataset.shards import Dataset
from i2i.data.ingest.sources import survey, training_counts
from i2i.errors import UserError
from i2i.metrics.networks.weights import fetch_weights
from i2i.metrics.scores import Measurement
from i2i.models.card import ModelCard
from i2i.plugins import SCORE_GROUP, registered
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.terminal.output import say
from i2i.trial.job import Task
from i2i.trial.tasks import assess_on_test
from i2i.workflows.ingest import ingest
from i2i.workflows.planning.plan import storage_root
from i2i.workflows.runner import for_one_task, open_runner


def usable_here(evaluation: EvaluationSettings) -> EvaluationSettings:
    """Returns a model's evaluation settings without the files and scores that are not here."""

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
    objective = evaluation.objective if evaluation.objective in registered(SCORE_GROUP) else None
    usable = {"weights": weights, "segmenter": segmenter, "objective": objective}
    return evaluation.model_copy(update=usable)


def evaluate_model(
    model: Location, card: ModelCard, data: str, settings: Settings
) -> tuple[Measurement, dict[str, bytes]]:
    """Ingests the data and tests the model on it.

    It returns the scores, and the pictures by file name.
    """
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
    with open_runner() as runner:
        ingested = [found.location] if isinstance(found, Dataset) else []
        runner.check_reaches([model, root, *ingested], settings.compute)
        dataset = ingest(found, runner)
        check_domains(training_counts(dataset))
        formats = dict(zip(card.domains, card.domain_formats, strict=True))
        carved = card.carved if dataset.manifest.fingerprint == card.data_fingerprint else None
        task = Task.of(
            dataset, card.domains, card.size, settings.evaluation, root, card.fit, formats, carved
        )
        return for_one_task(runner).call(assess_on_test, settings.compute, task, model)
