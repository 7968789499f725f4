"""One trial on one worker: train, validate, store, and continue from what is stored."""

import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from safetensors.torch import load

from i2i.errors import Diverged
from i2i.inference.card import CRITIC, WEIGHTS, ModelCard
from i2i.inference.model import Model, snapshot, write_model, write_tensors
from i2i.metrics.scores import Scores, choose
from i2i.stages.checkpoints import Checkpoints, Write
from i2i.stages.evaluate import assess, make_evaluator
from i2i.stages.jobs import TrialJob
from i2i.stages.records import TrialRecord
from i2i.stages.tables import read_rows, write_rows
from i2i.storage import Location
from i2i.training.compilation import share_compilation
from i2i.training.device import Execution
from i2i.training.trainer import Trainer
from i2i.training.tuned import tune

PATIENCE = 20  # Steps in a row that an update may be skipped.
GPU_POLL_STEPS = 50  # Reading a GPU makes the host wait for it. Reading a CPU is free.
REPORT_SECONDS = 5


class Trial:
    def __init__(
        self,
        job: TrialJob,
        report: Callable[[dict[str, Any]], None],
        trails: Callable[[int, Scores], bool],
    ) -> None:
        """Every worker calls `report` together. `trails` decides pruning."""
        self.job, self.report, self.trails = job, report, trails
        self.folder = job.sweep.trial(job.id)
        self.record = self.folder.record() or TrialRecord(
            id=job.id,
            method=job.method,
            stage=job.settings.stages()[job.stage].name,
            parent=job.parent.id if job.parent else None,
            values=job.values,
            first_step=job.first_step,
            last_step=job.settings.last_step(job.stage),
        )
        task = job.task
        # A validation is too short to repay compiling.
        self.evaluator = make_evaluator(job.compute.model_copy(update={"compile": False}), task)
        self.trainer = Trainer(
            job.settings,
            task.size,
            len(task.splits.domains),
            task.splits.training_images,
            Execution.choose(job.compute),
        )
        on_gpu = self.trainer.execution.device.type == "cuda"
        self.record.gpus = on_gpu * self.trainer.team.size * job.compute.gpus_per_worker
        self.checkpoints = Checkpoints(self.folder, self.record.step)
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
        if self.record.state != "running":
            return
        with self.checkpoints.thread:  # After a crash too, what is on its way is stored.
            try:
                self._train()
            except Diverged as error:
                if self.trainer.team.leads:
                    self._fail(error)
                    self._store([])
            self.checkpoints.wait()

    def _train(self) -> None:
        trainer, job = self.trainer, self.job
        validations = job.settings.evaluation_steps(job.stage)
        poll = GPU_POLL_STEPS if trainer.execution.device.type == "cuda" else 1
        patience = min(PATIENCE, validations[-1] - job.first_step)
        prepare = partial(trainer.prepare, next(trainer.batches()))
        if trainer.execution.compile:
            share_compilation(job.sweep.compiled / job.method, trainer.execution.device, prepare)
        else:
            prepare()
        self._report()
        for batch in trainer.batches():
            trainer.train(batch)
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
        due = now - self.stored_at >= self.job.compute.checkpoint_seconds
        # A store that is slow gets fewer checkpoints, not a queue of them.
        store, report = team.leaders(
            (not self.checkpoints.busy() and due) or validate,
            now - self.reported_at >= REPORT_SECONDS,
        )
        ended = False
        if store:
            self.trainer.check_workers_agree()
            if team.leads:
                self._store(self._validate(last) if validate else [])
            (ended,) = team.leaders(self.record.state != "running")
        if report:
            self._report()
        return ended

    def _report(self) -> None:
        stored = self.checkpoints.stored_step
        self.report({"step": self.trainer.step, "stored": stored, "execution": str(self.trainer)})
        self.reported_at = time.monotonic()

    def _validate(self, last: bool) -> list[Write]:
        """Scores the average, and returns the writes that store it as a model."""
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
        execution = self.evaluator.execution
        model = Model(card, tune(copy.deepcopy(trainer.average), execution), execution.device)
        try:
            card.validation, grids = assess(self.evaluator, model, "validation")
        except Diverged as error:  # Not raised further: the other workers wait for the verdict.
            self._fail(error)
            return []

        self.record.validations[trainer.step] = card.validation
        scores = {step: measurement.main for step, measurement in self.record.validations.items()}
        self.record.best_step = choose(scores, job.settings.tie_break)
        if last:
            self.record.state = "complete"
        elif self.trails(trainer.step, card.validation.main):
            self.record.state = "pruned"

        folder = self.folder.model(trainer.step)
        networks = {WEIGHTS: model.translator, CRITIC: trainer.method.critic}
        weights = {name: snapshot(network.state_dict()) for name, network in networks.items()}
        pictures = [partial((folder / name).write, data) for name, data in grids.items()]
        return [*pictures, partial(write_model, folder, card, weights)]

    def _fail(self, error: Diverged) -> None:
        self.record.state, self.record.error = "failed", f"at step {self.trainer.step}, {error}"

    def _store(self, writes: list[Write]) -> None:
        trainer, record = self.trainer, self.record
        if record.state != "failed":
            record.step = trainer.step
            state = snapshot(trainer.state())
            writes.append(partial(write_tensors, self.folder.state(record.step), state))
        writes.append(partial(write_rows, self.folder.losses, list(self.losses)))
        record.seconds += time.monotonic() - self.stored_at
        self.stored_at = time.monotonic()
        self.checkpoints.store(record, writes)

    def _restore(self, state: Location, step: int) -> None:
        self.trainer.restore(load(state.read()), step)
