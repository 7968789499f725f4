"""One trial on one worker: train, validate, store, and continue from what is stored."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from i2i.errors import Diverged
from i2i.inference.card import CRITIC, WEIGHTS, ModelCard
from i2i.inference.files import snapshot, starting_weights, write_model
from i2i.inference.model import Model
from i2i.methods.base import Tensors
from i2i.metrics.health import symptoms
from i2i.metrics.scores import Scores, choose
from i2i.results.records import COMPARISON, SAMPLES, Pulse, TrialRecord
from i2i.stages.checkpoints import Checkpoints, DamagedState, Write, read_state
from i2i.stages.evaluate import assess, make_evaluator
from i2i.stages.jobs import TrialJob
from i2i.stages.tables import read_rows, write_rows
from i2i.stages.watchdog import Watchdog
from i2i.training.compilation import share_compilation
from i2i.training.device import Execution
from i2i.training.trainer import Trainer
from i2i.training.tuned import tune

RATE = "throughput/steps_per_second"
PATIENCE = 20  # Steps in a row that an update may be skipped.
GPU_POLL_STEPS = 50  # Reading a GPU makes the host wait for it. Reading a CPU is free.
REPORT_SECONDS = 5
PULSE_SECONDS = 20


class Trial:
    def __init__(
        self,
        job: TrialJob,
        report: Callable[[dict[str, Any]], bool],
        trails: Callable[[int, Scores], bool],
        watchdog: Watchdog,
    ) -> None:
        """Every worker calls `report` together, and learns from it whether a node is being drained.

        `trails` decides pruning.
        """
        self.job, self.report, self.trails, self.watchdog = job, report, trails, watchdog
        self.stored_at = self.reported_at = time.monotonic()
        self.pulsed_at = -math.inf
        self.folder, self.record, task = job.sweep.trial(job.id), job.record(), job.task
        # A validation is too short to repay compiling.
        self.evaluator = make_evaluator(job.compute.model_copy(update={"compile": False}), task)
        self.trainer = Trainer(
            job.settings,
            task.size,
            len(task.splits.domains),
            task.splits.training_images,
            Execution.choose(job.compute),
            task.look,
        )
        self.on_gpu = self.trainer.execution.device.type == "cuda"
        self.devices = self.trainer.team.size * (job.compute.gpus_per_worker if self.on_gpu else 1)
        self.draining = False
        self.notes: list[str] = []
        if not self.record.ended:
            self.record.state, self.record.error = "running", None
            self._restore()
        stored = (
            read_rows(self.folder.losses)
            if self.record.step and self.folder.losses.exists()
            else []
        )
        self.losses = [
            {name: value for name, value in row.items() if value is not None}
            for row in stored
            if row["step"] <= self.record.step
        ]
        self.logged_step, self.logged_at = self.trainer.step, time.monotonic()
        self.checkpoints = Checkpoints(self.folder, self.record)

    def _restore(self) -> None:
        """From the last whole state: the trial's own, else its parent's, else `start_from`."""
        job, record = self.job, self.record
        while step := max(record.states, default=0):
            try:
                self.trainer.restore(read_state(self.folder, record, step), step)
                break
            except DamagedState as error:
                self.notes.append(f"goes back a checkpoint, since {error}")
                del record.states[step]
        if not step and (parent := job.parent):
            state = read_state(job.sweep.trial(parent.id), parent, parent.step)
            self.trainer.restore(state, parent.step)
        elif not step and (start := job.task.start):
            domains = start.domain_for(job.task.splits.domains)
            self.trainer.start_from(starting_weights(start.model, start.card), domains)
        record.step = step
        record.validations = {at: scores for at, scores in record.validations.items() if at <= step}
        self._choose_best()

    def run(self) -> None:
        if self.record.ended:
            return
        with self.checkpoints.thread:  # After a crash too, what is on its way is stored.
            try:
                self._train()
            except Diverged as error:
                if self.trainer.team.leads:
                    self._log_losses()
                    self._fail(error)
                    self._store([])
            finally:
                self.watchdog.expect("storing", long=True)
            self.checkpoints.wait()

    def _train(self) -> None:
        trainer, job = self.trainer, self.job
        validations = job.evaluation_steps()
        poll = GPU_POLL_STEPS if self.on_gpu else 1
        patience = min(PATIENCE, validations[-1] - job.first_step)
        prepare = partial(trainer.prepare, next(trainer.batches()))
        if trainer.execution.compile:
            share_compilation(job.sweep.compiled / job.method, trainer.execution.device, prepare)
        else:
            prepare()
        self._report()
        self.logged_step, self.logged_at = trainer.step, time.monotonic()
        for batch in self._watched(trainer.batches()):
            trainer.train(batch)
            validate = trainer.step in validations
            if validate or trainer.step % job.compute.log_every == 0:
                self._log_losses()
            if validate or trainer.step % poll == 0:
                trainer.ledger.check(patience)
                if self._pause(validate, last=trainer.step == validations[-1]):
                    return
                if validate:
                    self.logged_at = time.monotonic()

    def _log_losses(self) -> None:
        """Adds a row for the steps since the last one, if there are any."""
        if (step := self.trainer.step) > self.logged_step:
            row = self.trainer.ledger.drain()  # It waits for the device, so the clock comes after.
            rate = (step - self.logged_step) / (time.monotonic() - self.logged_at)
            self.logged_step, self.logged_at = step, time.monotonic()
            self.losses.append({"step": step, "time": time.time(), RATE: rate} | row)

    def _watched(self, batches: Iterator[Tensors]) -> Iterator[Tensors]:
        for batch in batches:
            self.watchdog.expect("training")
            yield batch
            self.watchdog.expect("reading images", long=True)  # The store may be down.

    def _pause(self, scheduled: bool, last: bool) -> bool:
        """Does what is due between two steps, and tells whether this run of the trial has ended."""
        team, now = self.trainer.team, time.monotonic()
        if team.leaders(now - self.reported_at >= REPORT_SECONDS)[0]:
            self._report()
        interval = self.job.compute.checkpoint_seconds
        due = now - self.stored_at >= (min(interval, REPORT_SECONDS) if self.draining else interval)
        due, spent = team.leaders(
            # A store that is slow gets fewer checkpoints, not a queue of them.
            not self.checkpoints.busy() and due,
            self.job.allowance.is_spent(
                self.record.device_seconds + (now - self.stored_at) * self.devices
            ),
        )
        if not (due or spent or scheduled):
            if team.leads and now - self.pulsed_at >= PULSE_SECONDS and not self.checkpoints.busy():
                self._pulse()
            return False
        self.watchdog.expect("validating and storing", long=True)
        self.trainer.check_workers_agree()
        if team.leads:
            # At the end of the budget too, so that there is a model to publish.
            writes = self._validate(last) if scheduled or spent else []
            if spent and not self.record.ended:
                self.record.state = "paused"
            self._store(writes)
        if scheduled:
            self._report()
        return team.leaders(self.record.state != "running")[0]

    def _pulse(self) -> None:
        record = self.record.model_copy(update={"step": self.trainer.step, "validations": {}})
        self._charge(record, time.monotonic() - self.stored_at)
        pulse, self.pulsed_at = Pulse(at=time.time(), record=record), time.monotonic()
        self.checkpoints.note([self._write_losses(), partial(pulse.write, self.folder.pulse_file)])

    def _last_losses(self) -> dict[str, Any]:
        """A budget can end a trial before it has any."""
        return dict(self.losses[-1]) if self.losses else {}

    def _write_losses(self) -> Write:
        return partial(write_rows, self.folder.losses, list(self.losses))

    def _report(self) -> None:
        """The losses and scores are for Tune's trackers, which count steps as `timesteps_total`."""
        step, numbers = self.trainer.step, self._last_losses()
        if validation := self.record.validations.get(step):
            scores = validation.main.model_dump(exclude_none=True)
            numbers |= {f"scores/{name}": value for name, value in scores.items()}
        progress = {"step": step, "timesteps_total": step, "stored": self.checkpoints.stored.step}
        notes = {"notes": [f"trains on {self.trainer}", *self.notes]}
        self.draining = self.report(numbers | progress | notes | {"warnings": self.record.warnings})
        self.reported_at = time.monotonic()

    def _validate(self, last: bool) -> list[Write]:
        """Scores the average, and returns the writes that store it as a model."""
        job, trainer, manifest = self.job, self.trainer, self.job.task.splits.dataset.manifest
        card = ModelCard(
            method=job.method,
            size=job.task.size,
            fit=job.task.fit,
            domains=job.task.splits.domains,
            tones=job.task.tones,
            started_from=job.task.start.card.checksums[WEIGHTS] if job.task.start else None,
            settings=job.settings.model_dump(mode="json", exclude={"search"}),
            data_name=manifest.name,
            data_fingerprint=manifest.fingerprint,
            trial=job.id,
            step=trainer.step,
            searched=job.values,
            evaluation=job.task.evaluation.without_local_paths(),
        )
        execution = self.evaluator.execution
        model = Model(card, tune(copy.deepcopy(trainer.average), execution), execution)
        try:
            card.validation, grids = assess(self.evaluator, model, "validation")
        except Diverged as error:  # Not raised further: the other workers wait for the verdict.
            self._fail(error)
            return []

        self.record.validations[trainer.step] = card.validation
        self.record.warnings = symptoms(card.validation.main, self._last_losses(), job.settings)
        self._choose_best()
        if last:
            self.record.state = "complete"
        elif self.trails(trainer.step, card.validation.main):
            self.record.state = "pruned"

        folder = self.folder.model(trainer.step)
        networks = {WEIGHTS: model.translator, CRITIC: trainer.method.critic}
        weights = {name: snapshot(network.state_dict()) for name, network in networks.items()}
        # These two outlast the model, to show the same samples over time.
        files = {self.folder.comparison(trainer.step): grids.pop(COMPARISON)}
        files[self.folder.samples(trainer.step)] = grids[SAMPLES]
        files |= {folder / name: data for name, data in grids.items()}
        pictures = [partial(file.write, data) for file, data in files.items()]
        return [*pictures, partial(write_model, folder, card, weights)]

    def _fail(self, error: Diverged) -> None:
        self.record.state, self.record.error = "failed", f"at step {self.trainer.step}, {error}"
        self.record.failed_at = self.trainer.step

    def _choose_best(self) -> None:
        scores = {step: measurement.main for step, measurement in self.record.validations.items()}
        if self.job.task.evaluation.as_published or not scores:
            self.record.best_step = max(scores, default=None)
        else:
            self.record.best_step = choose(scores, self.job.settings.tie_break)

    def _store(self, writes: list[Write]) -> None:
        record, state = self.record, None
        if record.state != "failed":
            record.step, state = self.trainer.step, snapshot(self.trainer.state())
        seconds = time.monotonic() - self.stored_at
        self.stored_at += seconds
        self._charge(record, seconds)
        self.checkpoints.store(record, state, [*writes, self._write_losses()])

    def _charge(self, record: TrialRecord, seconds: float) -> None:
        record.seconds += seconds
        if self.on_gpu:
            record.gpu_seconds += seconds * self.devices
        else:
            record.cpu_worker_seconds += seconds * self.devices
