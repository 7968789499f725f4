"""A sweep whose first trials train, and whose others copy the first one's record.

The driver, Tune, the study and the store do all their work, at a tenth of the time for a trial.
"""

from ray import tune

from i2i.cli import run
from i2i.stages import search
from i2i.stages.budget import Allowance


class Copying(search.StagePlan):
    def drive(self, config):
        if config["number"] < 2:
            return super().drive(config)
        job = self.job(config["id"], config["values"], Allowance())
        first = next(
            r for n in (0, 1) if (r := self.sweep.trial(f"santa-{n}").record()) and r.ended
        )
        record = first.model_copy(update={"id": job.id, "values": job.values})
        record.best_scores.kid += 1  # The winner must have a model.
        record.write(self.sweep.trial(job.id).record_file)
        return tune.report({"step": record.step, "stored": record.step, "notes": []})


search.StagePlan = Copying
run("sweep")
