import functools
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from i2i.cli import main
from i2i.config import EvaluationSettings, LayoutSettings
from i2i.data.dataset.cache import Images
from i2i.data.demo import scenes
from i2i.data.ingest.layout import find_layout
from i2i.data.ingest.writer import pack
from i2i.methods.registry import METHODS
from i2i.metrics.networks.features import PROTOCOLS
from i2i.nn.backbone import STAGE_CHANNELS
from i2i.nn.frozen import FrozenConv
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from i2i.training.trainer import Trainer

REPOSITORY = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent
CPU = torch.device("cpu")
EXACT = Execution(CPU, torch.float64)
SIZE = 32
SMALLEST_INCEPTION_SIDE = 75
CARVING = EvaluationSettings()
TINY = {
    "santa": {"width": 4, "batch_size": 2, "steps": 4, "evaluations": 2},
    "srit": {"width": 4, "max_width": 8, "mapping_width": 8, "batch_size": 4}
    | {"steps": 4, "boost_steps": 2, "evaluations": 2},
    "cut": {"width": 4, "head_width": 8, "patches": 16, "batch_size": 2}
    | {"steps": 4, "evaluations": 2},
}
TINY = {name: own | {"networks": "paper"} for name, own in TINY.items()}
# Wide enough for some layers to be trained by Muon.
COMPACT = {"networks": "compact", "width": 18, "batch_size": 2, "steps": 4, "evaluations": 2}
COMPACT |= {"regularise_every": 2}
KINDS = TINY | {
    "compact-santa": COMPACT,
    "compact-srit": COMPACT | {"mapping_width": 8, "boost_steps": 2},
}
MAIN_METHODS = ["santa", "srit"]
SECOND_CRITIC = {"lambda_features": 1, "regularise_every": 2}
FEW_SAMPLES = {"validation_images": 2, "test_images": 2, "real_images": 4}
FEW_SAMPLES |= {"test_outputs": 2, "patch_grid": 2}


def noise_images(view, counts=(5, 7, 6)):
    shape = (view.size, view.size, 3)
    arrays = (np.random.RandomState(n).randint(256, size=(n, *shape), dtype="u1") for n in counts)
    return [Images(len(pixels), pixels.__getitem__) for pixels in arrays]


def method_of(kind):
    return kind.removeprefix("compact-")


def tiny_settings(kind, **settings):
    return METHODS[method_of(kind)](**KINDS[kind] | settings)


def tiny_trainer(kind, execution=EXACT, *, rehearses=False, **settings):
    trainer = Trainer(tiny_settings(kind, **settings), SIZE, 3, noise_images, execution)
    return trainer if rehearses else without_rehearsal(trainer)


def stepping_trainer(*arguments, **settings):
    """A tiny trainer that takes the same steps sooner, but cannot translate larger images.

    At this size the backbone's last maps are one pixel, which meets only the middle of a kernel.
    """
    trainer = tiny_trainer(*arguments, **settings)
    for layer in trainer.method.translator.modules():
        if isinstance(layer, FrozenConv) and layer.weight.shape[1] == STAGE_CHANNELS[-1]:
            layer.weight, layer.padding = layer.weight[:, :, 1:2, 1:2].contiguous(), 0
    return trainer


def without_rehearsal(trainer):
    """Spares a plain trainer its rehearsal, which costs as much as most tests' own steps.

    Other forms still rehearse, so comparing with this one also shows that doing so changes nothing.
    """
    if trainer.execution == Execution(CPU, trainer.execution.precision):
        trainer.use_form(trainer.execution, parts=1)
    return trainer


def start_frechet_early(patch):
    """Lets the compact networks' Fréchet loss act within a test's few steps."""
    patch.setattr("i2i.methods.compact.frechet.FIRST_STEP", 1)
    patch.setattr("i2i.methods.compact.frechet.REFRESH_EVERY", 2)


def sweep_in_this_process(patch):
    """Leaves out Ray, and scores quickly."""
    patch.setenv("I2I_RUNNER", "process")
    score_quickly(patch)


def score_quickly(patch):
    """Scores with small pictures and fewer blocks, and loads each network once.

    The tests that compare a protocol with its published form use the whole networks.
    """
    patch.setattr("i2i.metrics.networks.features.INCEPTION_SIDE", SMALLEST_INCEPTION_SIDE)
    patch.setattr(
        "torch_fidelity.FeatureExtractorInceptionV3.INPUT_IMAGE_SIZE", SMALLEST_INCEPTION_SIDE
    )
    for kind in PROTOCOLS.values():
        patch.setattr(kind, "__init__", init_from_loaded)


NETWORK_INITS = {kind: kind.__init__ for kind in PROTOCOLS.values()}


def init_from_loaded(network, *arguments):
    """Gives a scoring network the layers that an earlier test has loaded from the same file."""
    vars(network).update(loaded_attributes(type(network), *arguments))


@functools.cache
def loaded_attributes(kind, *arguments):
    NETWORK_INITS[kind](network := kind.__new__(kind), *arguments)
    leave_out_blocks(network.network)
    return vars(network)


def leave_out_blocks(network):
    """Leaves out most of the blocks whose output has the shape of their input."""
    if hasattr(network, "blocks"):
        network.blocks = network.blocks[:2]
    else:
        for name in ("5d", "6b", "6c", "6d", "6e", "7c"):
            setattr(network, f"Mixed_{name}", torch.nn.Identity())


def take_steps(trainer, count):
    for batch in itertools.islice(trainer.batches(), count):
        trainer.train(batch)
    assert not trainer.notes  # A form that fails must not pass by falling back on another.
    return trainer.loss_tracker.drain()


def draw_folders(root, counts):
    """Fills each folder with that many different scenes."""
    for number, (folder, count) in enumerate(counts.items()):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            scene = scenes.scene("any", folder, index)
            scenes.paint(scene, list(scenes.PALETTES)[number % 2]).save(
                root / folder / f"{index}.png"
            )
    return root


def shard_in_process(source, **rules):
    """A data set for tests that need one but are not about ingest."""
    listing = Location.of(f"{source}-shards/listings/any")
    return pack(
        find_layout(Location.of(source), LayoutSettings(**rules)), listing, itertools.starmap
    )


def call(capsys, *arguments):
    """Runs a command in this process and returns its JSON."""
    capsys.readouterr()
    main([*map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


def refusal(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert stop.value.code.startswith("error: ")
    return stop.value.code


def run(*command, succeeds=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done


@contextmanager
def running(command, grace=20, **options):
    """A process in a group of its own, all of which is ended afterwards."""
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def storage_environment(bucket):
    own = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    return own | {"I2I_STORAGE": f"{bucket}/root"}


@contextmanager
def metadata_service():
    """A mock of EC2's, on loopback. It announces a spot interruption once `taken_at` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            asks = self.path == "/latest/api/token"
            self.answer(asks and self.headers["X-aws-ec2-metadata-token-ttl-seconds"], "ticket")

        def do_GET(self):
            asks = self.path == "/latest/meta-data/spot/instance-action"
            allowed = self.headers["X-aws-ec2-metadata-token"] == "ticket"
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(server.taken_at))
            text = json.dumps({"action": "terminate", "time": when})
            self.answer(asks and allowed and server.taken_at, text)

        def answer(self, found, text):
            self.send_response(200 if found else 404)
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.taken_at = f"http://127.0.0.1:{server.server_port}", 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def as_flags(settings, prefix="--"):
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from as_flags(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value}"


def contents(folder):
    """The bytes of every file below a folder, by its path from there."""
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def write_config(folder, **settings):
    data = draw_folders(folder / "data", {"trainA": 8, "trainB": 9, "testA": 2, "testB": 2})
    common = {"data": str(data), "size": SIZE, "evaluation": FEW_SAMPLES}
    (folder / "config.yaml").write_text(yaml.safe_dump(common | settings))
    return folder / "config.yaml"
