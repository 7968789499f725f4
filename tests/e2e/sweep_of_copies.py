"""A sweep whose first trials train, and whose others copy the first one's record.

The driver, Tune, the study and the store do all their work, at a tenth of the time for a trial.
"""

from ray import tune

from i2i.cli import run
from i2i.cluster import tune as tuning
from i2i.cluster.train import MESSAGE_KEY, train
from i2i.trial.messages import TrialProgress


def train_or_copy(job, *arguments):
    if job.id in ("santa-0", "santa-1"):
        return train(job, *arguments)
    first = next(r for n in (0, 1) if (r := job.sweep.trial(f"santa-{n}").record()) and r.ended)
    record = first.model_copy(update={"id": job.id, "values": job.values})
    record.best_scores.kid += 1  # The winner must have a model.
    record.best_scores.dino_kid += 1000
    record.write(job.folder.record_file)
    progress = TrialProgress(step=record.step, stored_step=record.step)
    return tune.report({MESSAGE_KEY: progress.model_dump_json()})


tuning.train = train_or_copy
run("sweep")
