"""Ray's callbacks for MLflow and Weights & Biases, from the `trackers` settings."""

from typing import Any

from ray.tune import Callback

from i2i.config import TrackerSettings
from i2i.errors import UserError


def tracker_callbacks(settings: TrackerSettings, sweep: str) -> list[Callback]:
    """Returns Tune's callback for each tracker that is switched on."""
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
