"""Copies a sweep's losses, scores and samples into TensorBoard's event files, as they come."""

import io
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from i2i.report.text import searched_values
from i2i.results.overview import Overview
from i2i.results.records import SweepFolder, TrialFolder, TrialRecord
from i2i.stages.tables import read_rows

LONGEST_NAME = 200


@dataclass
class Run:
    file: Path
    last_loss: int = 0
    last_validation: int = 0
    ended: bool = False

    def follow(self, folder: TrialFolder, record: TrialRecord) -> None:
        # A trial that goes back to a checkpoint repeats itself, so later steps alone are new.
        rows = read_rows(folder.losses) if folder.losses.exists() else []
        times = {row["step"]: row["time"] for row in rows}
        for row in rows:
            if (step := row.pop("step")) > self.last_loss:
                self._add(step, row.pop("time"), _scalars(row))
                self.last_loss = step
        for step, measurement in sorted(record.validations.items()):
            if step > self.last_validation:
                scores = measurement.main.model_dump(exclude={"outputs_per_source"})
                values = _scalars({f"scores/{name}": value for name, value in scores.items()})
                # A budget can end a trial between two rows, so the row before gives the time.
                at = max((when for n, when in times.items() if n <= step), default=time.time())
                self._add(step, at, [*values, _picture(folder.samples(step).read())])
                self.last_validation = step
        self.ended = record.ended

    def _add(self, step: int, at: float, values: list[Summary.Value]) -> None:
        event = Event(wall_time=at, step=step, summary=Summary(value=values))
        self.file.parent.mkdir(exist_ok=True)
        with self.file.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


@dataclass
class Events:
    sweep: SweepFolder
    folder: Path
    runs: dict[str, Run] = field(default_factory=dict)

    def follow(self) -> None:
        for record in Overview.read(self.sweep).records:
            values = searched_values(record.values) if record.values else ""
            name = re.sub(r"[/\\]", "_", f"{record.id} {values}".strip())[:LONGEST_NAME]
            run = self.runs.setdefault(record.id, Run(self.folder / name / "events.out.tfevents.0"))
            if not run.ended:
                run.follow(self.sweep.trial(record.id), record)


def _scalars(values: dict[str, float | None]) -> list[Summary.Value]:
    return [Summary.Value(tag=tag, simple_value=v) for tag, v in values.items() if v is not None]


def _picture(png: bytes) -> Summary.Value:
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(width=width, height=height, encoded_image_string=png)
    return Summary.Value(tag="samples", image=image)
