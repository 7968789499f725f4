"""`i2i bench`: each kind of work as this machine does it by default, and in its plainest form."""

import gc
import hashlib
import io
import multiprocessing
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from i2i.config import EvaluationSettings, LayoutSettings
from i2i.data.dataset.shards import Dataset
from i2i.data.ingest.sources import survey
from i2i.inference.model import Model
from i2i.inference.optimise import optimise_for_inference
from i2i.methods.settings import MethodSettings
from i2i.models.card import ModelCard
from i2i.runtime.device import Execution
from i2i.runtime.environment import environment
from i2i.settings.model import Settings
from i2i.storage.location import Location
from i2i.storage.prefetch import threads_for
from i2i.terminal.output import console, say
from i2i.training.bench import Timing, median_ms, noise, time_step
from i2i.trial.job import Task
from i2i.trial.scoring import evaluator_for
from i2i.workflows.ingest import ingest
from i2i.workflows.runner import open_runner

DOMAINS = ["A", "B"]
INGEST_IMAGES = 2048
JPEG_SIDE = 256
Row = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    """Times each kind of work. Each measurement is a row of the table."""

    settings: Settings
    execution: Execution
    seconds: float
    scratch: Path

    @property
    def on_gpu(self) -> bool:
        """Whether the work runs on a GPU."""
        return self.execution.device.type == "cuda"

    def step(self, name: str, method: MethodSettings) -> Row:
        """Times a training step."""
        if not self.on_gpu and "batch_size" not in method.model_fields_set:
            method = method.with_values({"batch_size": 1})  # A full batch takes a CPU minutes.
        return {"images": method.batch_size} | self._both(
            self.execution, lambda how: time_step(method, self.settings.size, how, self.seconds)
        )

    def translation(self, name: str, method: MethodSettings) -> Row:
        """Times a translation, from pixels on the host to pixels on the host."""
        pixels = noise(32 if self.on_gpu else 4, self.settings.size)

        def time(how: Execution) -> Timing:
            model = self._model(name, method, how)
            style = model.style(DOMAINS[1])
            model.translate(pixels, style)
            return Timing(median_ms(lambda: model.translate(pixels, style), self.seconds))

        return {"images": len(pixels)} | self._both(self._for_inference(), time)

    def evaluation(self, name: str, method: MethodSettings) -> Row:
        """Times a test, given the real images' features.

        `images` counts the outputs that it scores.
        """
        sources = 64 if self.on_gpu else 2
        few = {"test_images": sources, "real_images": sources, "test_outputs": 2}
        given = self.settings.evaluation.model_dump(exclude_unset=True)
        evaluation = EvaluationSettings(**few | given)
        counts = {"train": evaluation.real_images, "val": 2, "test": evaluation.test_images}
        dataset = self._ingest(self._jpegs(counts))
        task = Task.of(dataset, DOMAINS, self.settings.size, evaluation, Location.of(self.scratch))
        outputs = []

        def time(how: Execution) -> Timing:
            translator = self._model(name, method, how).translator
            evaluator = evaluator_for(task, how)
            evaluator.measure(translator, "test")
            each = translator.outputs_in_test(evaluation.test_outputs)
            outputs.append(len(translator.pairs) * evaluation.test_images * each)
            return Timing(median_ms(lambda: evaluator.measure(translator, "test"), self.seconds))

        timings = self._both(self._for_inference(), time)
        return {"images": outputs[0]} | timings

    def ingest(self) -> Row:
        """Times ingest, beside a loop that only reads, hashes and decodes in one process for each
        core.
        """
        folder = self._jpegs({"train": INGEST_IMAGES // len(DOMAINS)})
        files, spawn = sorted(folder.rglob("*.jpg")), multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(threads_for(Location.of(folder)), spawn) as pool:

            def bare() -> None:
                list(pool.map(_read_hash_decode, files, chunksize=64))

            bare()
            plain_ms = median_ms(bare, self.seconds)
        ms = median_ms(lambda: self._ingest(folder), min(self.seconds, 2))  # Each fills the disk.
        return {"size": JPEG_SIDE, "images": len(files), "ms": ms, "plain_ms": plain_ms}

    def _both(self, tuned: Execution, time: Callable[[Execution], Timing]) -> Row:
        plain, timing = Execution(tuned.device), time(tuned)
        gc.collect()
        plain_ms = timing.ms if tuned == plain else time(plain).ms
        gc.collect()
        return {"size": self.settings.size, "plain_ms": plain_ms} | timing._asdict()

    def _for_inference(self) -> Execution:
        return Execution.for_inference(self.settings.compute, pixels=float("inf"))

    def _model(self, name: str, method: MethodSettings, how: Execution) -> Model:
        card = ModelCard(method=name, size=self.settings.size, domains=DOMAINS, settings={})
        translator = method.implementation().translator_class(method, card.size, len(DOMAINS))
        return Model(card, optimise_for_inference(translator, how), how)

    def _ingest(self, folder: Path) -> Dataset:
        root = Location.of(self.scratch / uuid.uuid4().hex)
        with open_runner() as runner, console.capture():
            return ingest(survey(str(folder), LayoutSettings(), root), runner)

    def _jpegs(self, counts: dict[str, int]) -> Path:
        """Smooth noise, which compresses about as a photograph does."""
        folder, random = self.scratch / uuid.uuid4().hex, np.random.default_rng(0)
        for split, count in counts.items():
            for domain in DOMAINS:
                (folder / split / domain).mkdir(parents=True)
                for number in range(count):
                    coarse = Image.fromarray(random.integers(256, size=(64, 64, 3), dtype=np.uint8))
                    picture = coarse.resize((JPEG_SIDE, JPEG_SIDE), Image.Resampling.BILINEAR)
                    picture.save(folder / split / domain / f"{number}.jpg", quality=90)
        return folder


def run_bench(
    settings: Settings, execution: Execution, work: Collection[str], seconds: float
) -> Iterator[Row]:
    """Yields a row for each method and each kind of work that is asked for."""
    with (
        tempfile.TemporaryDirectory(prefix="i2i-bench-") as scratch,
        environment({"I2I_CACHE": scratch}),
    ):
        bench = Bench(settings, execution, seconds, Path(scratch))
        for kind in (kind for kind in ("step", "translation", "evaluation") if kind in work):
            for name, method in settings.methods().items():
                say(f"Timing {name} {kind}")
                yield {"name": f"{name} {kind}"} | getattr(bench, kind)(name, method)
        if "ingest" in work:
            say("Timing ingest")
            yield {"name": "ingest"} | bench.ingest()


def _read_hash_decode(file: Path) -> None:
    data = file.read_bytes()
    hashlib.sha256(data).hexdigest()
    Image.open(io.BytesIO(data)).load()
