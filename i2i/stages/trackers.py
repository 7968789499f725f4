"""Ray's callbacks for MLflow and Weights & Biases, from the `trackers` settings."""

from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from ray.tune import Callback

from i2i.config import TrackerSettings
from i2i.errors import UserError


def check_trackers(settings: TrackerSettings) -> None:
    for name in settings.model_dump(exclude_none=True):
        if not find_spec(name):
            raise UserError(f"trackers.{name} needs its package, from i2i's extra `{name}`.")


def only_asked_trackers() -> AbstractContextManager[object]:
    """Keeps Tune from counting its callbacks for Ray's usage report.

    To count them it imports every installed tracker, and those write files as they load.
    """
    return patch("ray.air._internal.usage.tag_callbacks")


def tracker_callbacks(settings: TrackerSettings, sweep: str) -> list[Callback]:
    callbacks: list[Callback] = []
    try:
        if settings.mlflow is not None:
            from ray.air.integrations.mlflow import MLflowLoggerCallback

            given: dict[str, Any] = {"experiment_name": sweep} | settings.mlflow
            callbacks.append(MLflowLoggerCallback(**given))
        if settings.wandb is not None:
            from ray.air.integrations.wandb import WandbLoggerCallback

            given = {"project": "i2i", "group": sweep} | settings.wandb
            callbacks.append(WandbLoggerCallback(**given))
    except TypeError as error:
        raise UserError(f"trackers: {error}.") from error
    return callbacks
