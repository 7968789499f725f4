"""Where a sweep stands, from storage alone, for the status, the report and the dashboards."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from i2i.errors import Damaged, UserError
from i2i.models.card import ModelCard, read_card
from i2i.results.best import best_so_far
from i2i.results.lease import DriverState, driver_state
from i2i.results.paths import SweepFolder, TrialFolder
from i2i.results.records import Launch, PlannedStage, TrialRecord
from i2i.storage.location import Location
from i2i.storage.prefetch import REMOTE_THREADS, prefetch
from i2i.terminal.text import duration

SILENCE_SECONDS = 600  # A trial gives a sign of life every 20 s, but not while it validates.


def sweep_at(location: Location) -> SweepFolder:
    """Returns the sweep at a place, or explains why there is none."""
    if (sweep := SweepFolder(location)).identity.exists():
        return sweep
    near = [str(location / "sweeps" / name) for name in (location / "sweeps").children()]
    remedy = f"It holds {', '.join(near)}." if near else "Give ROOT/sweeps/NAME."
    raise UserError(f"{location} is not a sweep. {remedy}")


@dataclass(frozen=True)
class SweepOverview:
    """The state of a sweep at one moment, read from storage."""

    sweep: SweepFolder
    launch: Launch
    records: list[TrialRecord]
    """An unfinished trial's step and times are those of its last sign of life."""
    heard: dict[str, float]
    """When that was."""
    starting: frozenset[str] = frozenset()
    """The trials that wait for their workers, or prepare their first step."""

    @classmethod
    def read(cls, sweep: SweepFolder) -> Self:
        """Reads a sweep's launch, records and heartbeats."""
        records, heard = {record.id: record for record in sweep.records()}, {}
        # A trial has no record before its first checkpoint.
        names = sweep.trial_ids()
        unfinished = [name for name in names if name not in records or not records[name].ended]
        heartbeats = prefetch(TrialFolder.heartbeat, map(sweep.trial, unfinished), REMOTE_THREADS)
        launch, starting = Launch.read(sweep.launch), set()
        for heartbeat in filter(None, heartbeats):
            if heartbeat.starting:
                if heartbeat.at >= launch.started:
                    starting.add(heartbeat.record.id)
                    records.setdefault(heartbeat.record.id, heartbeat.record)
                continue
            heard[heartbeat.record.id], stored = heartbeat.at, records.get(heartbeat.record.id)
            if stored is None or (
                stored.state == "running" and heartbeat.record.step > stored.step
            ):
                # Only what is stored has a model to go with its scores.
                heartbeat.record.validations = stored.validations if stored else {}
                heartbeat.record.best_step = stored.best_step if stored else None
                records[heartbeat.record.id] = heartbeat.record
        ordered = sorted(records.values(), key=TrialRecord.order)
        return cls(sweep, launch, ordered, heard, frozenset(starting))

    @cached_property
    def best(self) -> dict[str, TrialRecord]:
        """The best trial so far of each method.

        An experiment picks none, so its published trial stands in.
        """
        best, by_id = best_so_far(self.records), {r.id: r for r in self.records if r.best_step}
        for method, card in self.published.items():
            if card.trial not in by_id:
                folder = self.sweep.trial(card.trial or "")
                raise Damaged(f"{folder.record_file} is missing. {folder.remedy}")
            if by_id[card.trial].stage == "experiment":
                best[method] = by_id[card.trial]
        return best

    def is_published(self, record: TrialRecord) -> bool:
        """Returns whether this trial's best step is what `i2i pull` gives."""
        card = self.published.get(record.method)
        return card is not None and (card.trial, card.step) == (record.id, record.best_step)

    @cached_property
    def published(self) -> dict[str, ModelCard]:
        """The card of each method's published model."""
        return {method: read_card(folder) for method, folder in self.published_folders.items()}

    @cached_property
    def published_folders(self) -> dict[str, Location]:
        """The folder of each method's published model."""
        return self.sweep.published_models()

    @property
    def gpu_hours(self) -> float:
        """The GPU-hours that all trials have spent."""
        return sum(record.gpu_seconds for record in self.records) / 3600

    def of_stage(self, stage: PlannedStage) -> list[TrialRecord]:
        """Returns the records of a stage's trials."""
        return [r for r in self.records if (r.method, r.stage) == (stage.method, stage.stage)]

    def steps_left(self, stage: PlannedStage) -> int:
        """Returns the steps that a stage's trials have yet to take."""
        own = self.of_stage(stage)
        begun = sum(r.last_step - max(r.step, r.first_step) for r in own if not r.ended)
        return begun + max(stage.trials - len(own), 0) * stage.steps

    def stages_left(self) -> list[PlannedStage]:
        """Returns the stages that have steps left."""
        return [stage for stage in self.launch.plan if self.steps_left(stage)]

    @cached_property
    def driver(self) -> DriverState:
        """The state of the last driver."""
        return driver_state(self.sweep.location)

    @property
    def stopped(self) -> bool:
        """Whether no driver is running."""
        return self.driver != "running"

    def state_of(self, record: TrialRecord) -> str:
        """Returns a trial's state, which may also be `starting` or `stopped`."""
        if record.state == "running" and self.stopped:
            return "stopped"
        return "starting" if record.id in self.starting and not self.stopped else record.state

    def share_done(self) -> float:
        """Returns the share of the planned samples that have been trained on."""
        plan = self.launch.plan
        left = sum(self.steps_left(stage) * stage.batch for stage in plan)
        return max(1 - left / sum(stage.trials * stage.steps * stage.batch for stage in plan), 0)

    def seconds_left(self) -> tuple[float, list[str]]:
        """Returns the time left at the pace so far, and the methods that it leaves out because they
        have no pace yet.
        """
        at_once = max(sum(record.state == "running" for record in self.records), 1)
        seconds, unknown = 0.0, []
        for stage in self.stages_left():
            own = [r for r in self.records if r.method == stage.method and r.step > r.first_step]
            if steps := sum(record.step - record.first_step for record in own):
                seconds += self.steps_left(stage) * sum(r.seconds for r in own) / steps / at_once
            elif stage.method not in unknown:
                unknown.append(stage.method)
        return seconds, unknown

    def stage(self) -> str:
        """Returns a phrase for the stage that the sweep is in."""
        if not (left := self.stages_left()):
            if not self.stopped:
                return "testing and publishing"
            published = all(map(self.is_published, self.best.values()))
            return "finished" if published else "stopped before publishing"
        place = f"{self.launch.plan.index(left[0]) + 1} of {len(self.launch.plan)}"
        return f"stage {place}, {left[0].method} {left[0].stage}"

    def headline(self, *, with_time_left: bool = True) -> str:
        """Returns one sentence on where the sweep stands."""
        reasons = {"lost": "Its driver was killed or cut off.", "released": self.launch.stop_reason}
        cause = f" {reason}" if (reason := reasons.get(self.driver)) else ""
        if not self.stages_left():
            stage = self.stage()
            return f"{stage.capitalize()}.{'' if stage == 'finished' else cause}"
        where = f"{self.stage()}, {self.share_done():.0%} done"
        if self.stopped:
            return f"Stopped in {where}.{cause} The same command continues it."
        # Between trials none is running, and the driver's lease is the only sign of life.
        running = [self.heard.get(r.id, 0) for r in self.records if self.state_of(r) == "running"]
        silence = time.time() - max([self.launch.started, *running])
        if running and max(running) > self.launch.started and silence > SILENCE_SECONDS:
            return f"In {where}, but no trial has been heard from for {duration(silence)}."
        seconds, unknown = self.seconds_left()
        untimed = " and ".join(name.upper() for name in unknown)
        if not seconds or not with_time_left:
            return f"Running: {where}."
        rest = f", and then {untimed}, whose pace is not yet known" if unknown else ""
        return f"Running: {where}, about {duration(seconds)} left{rest}."
