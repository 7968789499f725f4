"""`i2i check` in this process. tests/e2e runs it on a cluster, with two workers."""

import json

import pytest

from i2i.cli import main
from i2i.nn.conv import Conv
from tests.support import as_flags, call, refusal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pretrained", "in_this_process")]
SMALL = {"size": 32, "santa": {"width": 18}, "srit": {"width": 18}}
FLAGS = [*as_flags(SMALL), "--compute.device=cpu", "--compute.precision=bfloat16"]


def results(rows):
    return {row["check"]: row["result"] for row in rows}


def test_a_sound_machine_passes(capsys, tmp_path):
    rows = call(capsys, "check", "--storage", tmp_path, *FLAGS)["checks"]
    passed = ["machine", "storage", "weights", "santa step", "srit step"]
    skipped = ["santa CUDA graph", "srit CUDA graph", "two workers"]
    assert results(rows) == dict.fromkeys(passed, "passed") | dict.fromkeys(skipped, "skipped")
    assert not list(tmp_path.iterdir())


def test_each_failure_is_named_with_its_remedy(capsys, tmp_path, monkeypatch):
    convolve = Conv.convolve

    def wrong_gradient_in_bfloat16(layer, x, *rest):
        y = convolve(layer, x, *rest)
        return 2 * y.detach() - y if x.itemsize == 2 else y

    monkeypatch.setattr(Conv, "convolve", wrong_gradient_in_bfloat16)
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit) as stop:
        main(["check", "--method=santa", f"--storage={tmp_path}/file/runs", "--json", *FLAGS])
    found = results(json.loads(capsys.readouterr().out)["checks"])
    assert [name for name in found if found[name] == "failed"] == ["storage", "santa step"]
    assert "Cannot write" in stop.value.code and "--compute.precision float32" in stop.value.code


def test_a_driver_that_torch_cannot_use_is_not_taken_for_no_gpu(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 470.82\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "NVIDIA's driver (470.82)" in refusal("check", "--storage", tmp_path)


def test_windows_is_pointed_to_wsl(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    assert "inside WSL" in refusal("check")
