"""The fast path on other hardware and shapes, shared compilation, and the commands that time it."""

import functools
import os
import sys

import pytest
import torch

from i2i.config import ComputeSettings
from i2i.inference.optimise import optimise_for_inference
from i2i.methods.registry import METHODS
from i2i.methods.translator import Conditioning
from i2i.nn.norm import instance_norm
from i2i.runtime import device
from i2i.runtime.device import Execution
from i2i.training.trainer import Trainer
from i2i.workflows.bench import Bench
from tests.support import (
    CPU,
    MAIN_METHODS,
    REPOSITORY,
    SECOND_CRITIC,
    TINY,
    call,
    noise_images,
    run,
    take_steps,
    tiny_trainer,
    without_rehearsal,
)

SMALL = ["--recipe=paper", "--size=32", "--santa.width=4", "--srit.width=4", "--srit.max-width=8"]


@pytest.mark.parametrize(("native", "precision"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bfloat16_is_used_only_where_the_hardware_has_it(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert Execution.choose(ComputeSettings(device="cpu")) == Execution(CPU, precision)

    gpu = torch.device("cuda", 0)
    monkeypatch.setattr(device, "choose_device", lambda _: gpu)
    monkeypatch.setattr(device, "can_compile", lambda _: True)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation: native or including_emulation
    )
    assert Execution.choose(ComputeSettings()) == Execution(gpu, precision, True, True)
    few, many = (Execution.for_inference(ComputeSettings(), n * 256**2) for n in (500, 60_000))
    assert (few, many) == (Execution(gpu, precision), Execution(gpu, precision, True))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("size", "batch"), [(128, 3), (512, 1)])
def test_both_forms_agree_at_other_sizes(method, size, batch, monkeypatch):
    def first_step():
        settings = METHODS[method](**TINY[method] | {"batch_size": batch})
        trainer = Trainer(settings, size, 3, noise_images, Execution(CPU))
        return take_steps(without_rehearsal(trainer), 1)

    eager = first_step()
    monkeypatch.setattr("i2i.nn.form.is_compiling", lambda: True)
    assert first_step() == pytest.approx(eager, rel=0.01, abs=1e-5)


def test_the_norm_stays_accurate_on_a_large_image():
    x = (3 + 0.3 * torch.randn(1, 2048, 2048, 4)).permute(0, 3, 1, 2)
    assert (instance_norm(x) - torch.nn.functional.instance_norm(x.double())).abs().mean() < 0.005


@pytest.mark.tuned
def test_without_a_compiler_the_step_runs_eagerly(tmp_path):
    bare = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, REPOSITORY / "pipelines/sweep.py", "--method=santa", "--dry-run"]
    printed = run(*command, "--compute.compile=true", "--compute.device=cpu", env=bare).stderr
    assert "eager (no compiler works)" in printed and "Traceback" not in printed


TRIAL = """
import sys, torch
from i2i.storage.location import Location
from i2i.runtime.compilation import compiled, share_compilation
x = torch.ones(int(sys.argv[2]), requires_grad=True)
step = lambda: compiled(lambda x: x.sin().sum())(x).backward()
share_compilation(Location.of(sys.argv[1]), x.device, step)
torch.testing.assert_close(x.grad, x.detach().cos())
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])
"""


@pytest.mark.tuned
def test_another_node_takes_the_compilation_from_storage(bucket, tmp_path):
    def graphs_compiled(node, length):
        own = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / node), "TORCHINDUCTOR_VEC_ISA_OK": "1"}
        done = run(sys.executable, "-c", TRIAL, f"{bucket}/compiled", length, env=os.environ | own)
        return int(done.stdout)

    assert graphs_compiled("first", 3) == 2
    assert graphs_compiled("first", 5) == 2  # As a trial of another width would.
    assert graphs_compiled("second", 5) == 0


@pytest.mark.tuned
@torch.no_grad()
def test_a_compiled_translator_takes_full_and_short_batches():
    plain, quick = (
        optimise_for_inference(tiny_trainer("srit").average, Execution(CPU, compile=flag))
        for flag in (False, True)
    )
    for count in (8, 3):
        x, conditioning = torch.rand(count, 3, 32, 32), Conditioning(1, latents=torch.randn(1, 16))
        torch.testing.assert_close(
            quick(x, conditioning), plain(x, conditioning), rtol=0, atol=1e-3
        )


@pytest.mark.slow
def test_bench_times_each_kind_of_work_both_ways(pretrained, in_this_process, capsys, monkeypatch):
    monkeypatch.setattr("i2i.workflows.bench.INGEST_IMAGES", 16)
    precisions, both = [], Bench._both

    def noted(bench, tuned, time):
        return both(bench, tuned, lambda how: precisions.append(how.precision) or time(how))

    monkeypatch.setattr(Bench, "_both", noted)
    flags = ["--seconds=0", "--compute.precision=bfloat16", "--evaluation.patch-grid=2"]
    rows = {row["name"]: row for row in call(capsys, "bench", *SMALL, *flags)["rows"]}
    kinds = ("step", "translation", "evaluation")
    assert list(rows) == [f"{m} {kind}" for kind in kinds for m in MAIN_METHODS] + ["ingest"]
    assert all(row["ms"] > 0 and row["plain_ms"] > 0 for row in rows.values())
    assert precisions == [torch.bfloat16, torch.float32] * 6
    assert [row["images"] for row in rows.values()] == [1, 1, 4, 4, 2, 16, 16]
    networks = tiny_trainer("santa").optimisers.values()
    assert rows["santa step"]["gradient_bytes"] == 4 * sum(len(n.flat) for n in networks)


def test_a_dry_run_multiplies_the_plan_by_a_timed_step(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("i2i.training.bench.median_ms", lambda work, _: work() or 360)
    flags = ["--dry-run", "--storage", tmp_path / "runs", "--compute.device=cpu", *SMALL]
    result = call(capsys, "sweep", *flags, "--santa.steps=1000", "--srit.steps=400")
    assert result["hours"] == pytest.approx(2 * (1000 + 400 + 60) * 0.36 / 3600)
    assert result["gpu_hours"] is None and not (tmp_path / "runs").exists()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = call(capsys, "sweep", "--dry-run", "--compute.device=cuda")
    assert result["plan"] and result["hours"] is None


@pytest.mark.tuned
@pytest.mark.parametrize(
    ("method", "more"),
    [
        ("santa", {}),
        ("santa", {"distance": "vgg"}),
        ("srit", {}),
        ("cut", None),
        ("compact-santa", None),
        ("compact-srit", None),
    ],
)
def test_the_steps_with_pretrained_networks_trace_whole(method, more, monkeypatch):
    """Traced as for a GPU, but with no kernels made of it, which would take minutes."""
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    torch.compiler.reset()
    own = {} if more is None else SECOND_CRITIC | more
    eager, traced = (
        take_steps(tiny_trainer(method, Execution(CPU, compile=flag), rehearses=True, **own), 1)
        for flag in (False, True)
    )
    torch.compiler.reset()
    assert traced == pytest.approx(eager, rel=0.01, abs=1e-5)
