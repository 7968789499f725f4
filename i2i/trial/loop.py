"""The loop of one trial on one worker."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial

from i2i.errors import Diverged
from i2i.metrics.health import Symptom, symptoms
from i2i.runtime.compilation import share_compilation
from i2i.runtime.device import Execution
from i2i.terminal.log import LOGGER
from i2i.training.trainer import Trainer
from i2i.trial.background import Write
from i2i.trial.checkpoints import restore, state_of
from i2i.trial.job import TrialJob
from i2i.trial.loss_log import LossLog
from i2i.trial.messages import TrialProgress
from i2i.trial.recorder import TrialRecorder
from i2i.trial.validation import Validator
from i2i.trial.watchdog import Watchdog

PATIENCE = 20  # Steps in a row that an update may be skipped.
GPU_POLL_STEPS = 50  # Reading a GPU makes the host wait for it. Reading a CPU is free.
REPORT_SECONDS = 5
HEARTBEAT_SECONDS = 20
DRAINING = "stores every few seconds, since a node is being drained"


class Trial:
    """Trains from the last checkpoint until the trial ends or its budget does.

    Every worker of a trial runs one. The main worker alone validates and stores.
    """

    def __init__(
        self, job: TrialJob, report: Callable[[TrialProgress], bool], watchdog: Watchdog
    ) -> None:
        """All workers call `report` together, and it returns whether a node is being drained."""
        self.job, self.report, self.watchdog, task = job, report, watchdog, job.task
        self.validator = Validator(job)
        execution = Execution.choose(job.compute, job.settings.repays_compiling)
        images = task.splits.training_images
        self.trainer = Trainer(
            job.settings, task.size, len(task.domains), images, execution, task.image_format
        )
        self.on_gpu = execution.device.type == "cuda"
        gpus = (self.on_gpu and job.compute.gpus_per_worker) or 1
        devices = self.trainer.workers.size * gpus
        self.recorder = TrialRecorder(job, devices, self.on_gpu)
        self.record = self.recorder.record
        self.notes: list[str] = []
        if not self.record.ended:
            step, self.notes = restore(self.trainer, job, self.record)
            self.recorder.resume_at(step)
        self.losses = LossLog(self.trainer, job.folder.losses, self.record.step)
        self.symptoms: list[Symptom] | None = None
        self.draining = False
        self.reported_at, self.heartbeat_at = time.monotonic(), -math.inf

    def run(self) -> None:
        """Runs the trial, and returns once everything is stored."""
        if self.record.ended:
            return
        with self.recorder.writer:  # After a crash too, what is on its way is stored.
            try:
                self._prepare()
                self._train()
            except Diverged as error:
                if self.trainer.workers.is_main:
                    LOGGER.error(
                        "%s diverged at step %s: %s", self.job.id, self.trainer.step, error
                    )
                    self.losses.add_row()
                    self.recorder.diverge(self.trainer.step, error)
                    self._store([])
            finally:
                self.watchdog.expect("storing", long=True)
            self.recorder.writer.wait()

    def _prepare(self) -> None:
        trainer, job = self.trainer, self.job
        if self.on_gpu and trainer.workers.is_main:  # So that the rehearsal leaves room for them.
            self.validator.evaluator.reference.load_for_validation()
        prepare = partial(trainer.prepare, next(trainer.batches()))
        if trainer.execution.compile:
            share_compilation(job.sweep.compiled / job.method, trainer.execution.device, prepare)
        else:
            prepare()
        self.notes += trainer.notes
        for note in (f"trains on {trainer} from step {trainer.step:,}", *self.notes):
            LOGGER.info("%s %s", job.id, note)
        self._report()
        self.losses.restart_clock()

    def _train(self) -> None:
        trainer, job = self.trainer, self.job
        validations = job.evaluation_steps()
        poll = GPU_POLL_STEPS if self.on_gpu else 1
        patience = min(PATIENCE, validations[-1] - job.first_step)
        for batch in trainer.batches():
            self.watchdog.expect("training")
            trainer.train(batch)
            validate = trainer.step in validations
            if validate or trainer.step % job.compute.log_every == 0:
                self.losses.add_row()
            if validate or trainer.step % poll == 0:
                trainer.loss_tracker.check(patience)
                if self._between_steps(validate, last=trainer.step == validations[-1]):
                    return
                if validate:
                    self.losses.restart_clock()
            self.watchdog.expect("reading images", long=True)  # The store may be down.

    def _between_steps(self, validate: bool, last: bool) -> bool:
        """Reports, validates and stores as far as each is due. Returns whether to stop."""
        workers, recorder, now = self.trainer.workers, self.recorder, time.monotonic()
        if workers.broadcast(now - self.reported_at >= REPORT_SECONDS)[0]:
            self._report()
        interval = self.job.compute.checkpoint_seconds
        interval = min(interval, REPORT_SECONDS) if self.draining else interval
        # A store that is slow gets fewer checkpoints, not a queue of them.
        idle = not recorder.writer.is_busy()
        due, over_budget = workers.broadcast(
            idle and now - recorder.stored_at >= interval, recorder.is_over_budget()
        )
        if not (due or over_budget or validate):
            if workers.is_main and idle and now - self.heartbeat_at >= HEARTBEAT_SECONDS:
                self.heartbeat_at = now
                recorder.store_heartbeat(self.trainer.step, [self.losses.write()])
            return False

        self.watchdog.expect("validating and storing", long=True)
        self.trainer.check_workers_agree()
        if workers.is_main:
            # At the end of the budget too, so that there is a model to publish.
            writes = self._validate(last) if validate or over_budget else []
            if over_budget and not self.record.ended:
                recorder.stop("paused")
            self._store(writes)
            # With several workers, the others' collectives would time out on a store that is down.
            if self.record.state != "running" and workers.size == 1:
                recorder.writer.wait()  # So that the last report names the last checkpoint.
        if validate:
            self._report()
        return workers.broadcast(self.record.state != "running")[0]

    def _validate(self, last: bool) -> list[Write]:
        job, step = self.job, self.trainer.step
        try:
            measurement, writes = self.validator.validate(self.trainer)
        except Diverged as error:  # It is not raised further, since the other workers are waiting.
            self.recorder.diverge(step, error)
            return []
        self.symptoms = symptoms(measurement.main, self.losses.latest(), job.settings)
        self.recorder.add_validation(step, measurement, self.symptoms)
        LOGGER.info("%s at step %s: %s", job.id, step, _as_text(measurement.main.numbers()))
        for symptom in self.symptoms:
            LOGGER.warning("%s %s", job.id, symptom)
        if last:
            self.recorder.stop("complete")
        elif job.should_prune and job.should_prune(step, measurement.main):
            self.recorder.stop("pruned")
        return writes

    def _store(self, writes: list[Write]) -> None:
        state = None if self.record.state == "failed" else state_of(self.trainer)
        self.recorder.store([*writes, self.losses.write()], state)
        where = f"step {self.trainer.step} ({self.record.state})"
        LOGGER.info("%s stores %s: %s", self.job.id, where, _as_text(self.losses.latest()))

    def _report(self) -> None:
        step, metrics = self.trainer.step, self.losses.latest()
        if validation := self.record.validations.get(step):
            metrics |= {
                f"scores/{name}": value for name, value in validation.main.numbers().items()
            }
        notes = [f"trains on {self.trainer}", *self.notes, *([DRAINING] if self.draining else [])]
        progress = TrialProgress(
            step=step,
            stored_step=self.recorder.stored.step,
            notes=notes,
            symptoms=self.symptoms,
            metrics=metrics,
        )
        self.draining = self.report(progress)
        self.reported_at = time.monotonic()


def _as_text(numbers: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in numbers.items() if name != "time")
