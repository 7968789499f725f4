"""One trial on one worker: train, validate, store, and continue from what is stored."""

import copy
import time
from collections.abc import Callable

from safetensors.torch import load

from i2i.errors import Diverged
from i2i.inference.card import CRITIC, WEIGHTS, ModelCard, write_model
from i2i.inference.model import Model, serialise
from i2i.metrics.scores import Scores, choose
from i2i.stages.evaluate import assess, make_evaluator
from i2i.stages.jobs import TrialJob
from i2i.stages.records import TrialRecord
from i2i.stages.tables import read_rows, write_rows
from i2i.storage import Location
from i2i.training.device import Execution
from i2i.training.trainer import Trainer

PATIENCE = 20  # Steps in a row that an update may be skipped.
GPU_POLL_STEPS = 50  # Reading a GPU makes the host wait for it. Reading a CPU is free.
REPORT_SECONDS = 5


class Trial:
    def __init__(
        self,
        job: TrialJob,
        report: Callable[[int, int], None],
        trails: Callable[[int, Scores], bool],
    ) -> None:
        """Every worker calls `report(step, stored step)` together. `trails` decides pruning."""
        self.job, self.report, self.trails = job, report, trails
        self.folder = job.sweep.trial(job.id)
        self.record = self.folder.record() or TrialRecord(
            id=job.id,
            method=job.method,
            stage=job.settings.stages()[job.stage].name,
            parent=job.parent.id if job.parent else None,
            values=job.values,
        )
        task = job.task
        self.evaluator = make_evaluator(job.compute, task)
        self.trainer = Trainer(
            job.settings,
            task.size,
            len(task.splits.domains),
            task.splits.training_images,
            Execution.choose(job.compute),
        )
        self.losses: list[dict[str, float]] = []
        if self.record.step:
            self._restore(self.folder.state(self.record.step), self.record.step)
            self.losses = [
                r for r in read_rows(self.folder.losses) if r["step"] <= self.record.step
            ]
        elif job.parent:
            self._restore(job.sweep.trial(job.parent.id).state(job.parent.step), job.parent.step)
        self.stored_at = self.reported_at = time.monotonic()

    def run(self) -> None:
        try:
            if self.record.state == "running":
                self._train()
        except Diverged as error:
            if self.trainer.team.leads:
                self._fail(error)
                self._write_record()

    def _train(self) -> None:
        trainer, job = self.trainer, self.job
        validations = job.settings.evaluation_steps(job.stage)
        poll = GPU_POLL_STEPS if trainer.execution.device.type == "cuda" else 1
        patience = min(PATIENCE, validations[-1] - job.first_step)
        while trainer.step < validations[-1]:
            trainer.train(trainer.draw())
            validate = trainer.step in validations
            if validate or trainer.step % job.compute.log_every == 0:
                self.losses.append({"step": trainer.step} | trainer.ledger.drain())
            if validate or trainer.step % poll == 0:
                trainer.ledger.check(patience)
                if self._pause(validate, last=trainer.step == validations[-1]):
                    return

    def _pause(self, validate: bool, last: bool) -> bool:
        """Does what is due between two steps, and tells whether the trial has ended."""
        team, now = self.trainer.team, time.monotonic()
        store, report = team.leaders(
            validate or now - self.stored_at >= self.job.compute.checkpoint_seconds,
            validate or now - self.reported_at >= REPORT_SECONDS,
        )
        ended = False
        if store:
            self.trainer.check_workers_agree()
            if team.leads:
                if validate:
                    self._validate(last)
                self._store()
            (ended,) = team.leaders(self.record.state != "running")
        if report:
            self.report(self.trainer.step, self.record.step)
            self.reported_at = time.monotonic()
        return ended

    def _validate(self, last: bool) -> None:
        job, trainer, manifest = self.job, self.trainer, self.job.task.splits.dataset.manifest
        card = ModelCard(
            method=job.method,
            size=job.task.size,
            domains=job.task.splits.domains,
            settings=job.settings.model_dump(mode="json", exclude={"search"}),
            data_name=manifest.name,
            data_fingerprint=manifest.fingerprint,
            trial=job.id,
            step=trainer.step,
            searched=job.values,
            evaluation=job.task.evaluation,
        )
        model = Model(card, copy.deepcopy(trainer.average).float(), trainer.execution.device)
        try:
            card.validation, grids = assess(self.evaluator, model, "validation")
        except Diverged as error:  # Not raised further: the other workers wait for the verdict.
            self._fail(error)
            return
        folder = self.folder.model(trainer.step)
        for name, data in grids.items():
            (folder / name).write(data)
        networks = {WEIGHTS: model.translator, CRITIC: trainer.method.critic}
        write_model(folder, card, {name: serialise(n.state_dict()) for name, n in networks.items()})

        self.record.validations[trainer.step] = card.validation
        scores = {step: measurement.main for step, measurement in self.record.validations.items()}
        self.record.best_step = choose(scores, job.settings.tie_break)
        if last:
            self.record.state = "complete"
        elif self.trails(trainer.step, card.validation.main):
            self.record.state = "pruned"

    def _fail(self, error: Diverged) -> None:
        self.record.state, self.record.error = "failed", f"at step {self.trainer.step}, {error}"

    def _store(self) -> None:
        if self.record.state != "failed":
            self.folder.state(self.trainer.step).write(serialise(self.trainer.state()))
            self.record.step = self.trainer.step
        self._write_record()

    def _write_record(self) -> None:
        write_rows(self.folder.losses, self.losses)
        self.record.seconds += time.monotonic() - self.stored_at
        self.stored_at = time.monotonic()
        self.record.write(self.folder.record_file)
        self.folder.tidy(self.record)

    def _restore(self, state: Location, step: int) -> None:
        self.trainer.restore(load(state.read()), step)
