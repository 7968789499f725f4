"""Sweeps on real Ray: submitted to a cluster that stores to S3, and embedded."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
import yaml
from huggingface_hub.constants import HF_HUB_CACHE
from PIL import Image
from safetensors.torch import load

from i2i.data.dataset.shards import Dataset
from i2i.data.dataset.splits import Splits
from i2i.methods.registry import METHODS
from i2i.results.paths import SweepFolder
from i2i.storage.location import Location
from i2i.storage.parquet import read_rows
from i2i.training.trainer import Trainer
from infra.local import LocalCluster
from tests.conftest import require
from tests.infra.launcher import TEXT, bootstrap, edited, mock_aws, with_stand_ins
from tests.support import (
    CARVING,
    COMPACT,
    EXACT,
    PROGRAMS,
    REPOSITORY,
    SIZE,
    TINY,
    call,
    draw_folders,
    run,
    running,
    storage_environment,
    take_steps,
    wait_for,
    write_config,
)

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def cluster(pretrained, bucket, tmp_path_factory):
    """The environment of a user of the local cluster, which has one worker node at most."""
    local = LocalCluster(tmp_path_factory.mktemp("cluster"))
    try:
        yield os.environ | local.start_ray(storage_environment(bucket), 1, 2, 0, idle_seconds=600)
    finally:
        local.stop_ray()


def submit(cluster, *arguments, flags=()):
    command = [PROGRAMS / "ray", "job", "submit", *flags, "--", "python", *arguments]
    return run(*command, env=cluster, cwd=REPOSITORY).stdout


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--compute.device=cuda"], {}, "1 GPU and 1 CPU core(s), but there can be only 0"),
        (["--method=srit", "--workers=4", "--srit.batch-size=4"], {}, "there can be only 2"),
        (["--storage=runs"], {}, "is a folder on this machine"),
        (["--storage=s3://missing/i2i"], {}, "Check that the bucket exists"),
        ([], {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "the credentials are right"),
        (["--storage=s3://key:wrong-secret@test/i2i"], {}, "must not hold a password"),
    ],
)
def test_what_cannot_work_is_refused_before_a_node_starts(
    cluster, tmp_path, flags, variables, message
):
    def nodes():
        return run(PROGRAMS / "ray", "list", "nodes", "--format=json", env=cluster).stdout.count(
            "node_id"
        )

    before = nodes()
    command = [sys.executable, REPOSITORY / "pipelines/sweep.py", *flags]
    printed = run(*command, env=cluster | variables, cwd=tmp_path, succeeds=False).stderr
    assert message in printed and "Traceback" not in printed and "wrong-secret" not in printed
    assert nodes() == before


def test_ingest_from_s3(cluster, bucket, tmp_path):
    def ingest(source):
        done = run(PROGRAMS / "i2i", "ingest", source, "--json", env=cluster)
        return json.loads(done.stdout), done.stderr

    local = draw_folders(tmp_path / "pets", {"train/cat": 3, "train/dog [1]": 300, "val/cat": 2})
    (local / "train/cat/cut.png").write_bytes((local / "train/cat/0.png").read_bytes()[:200])
    remote = Location.of(f"{bucket}/pets")
    for file in Location.of(local).files():
        (remote / file.path).write((local / file.path).read_bytes())

    first, printed = ingest(remote)
    assert first["counts"] == {"train": {"cat": 3, "dog [1]": 300}, "val": {"cat": 2}}
    assert [file["path"] for file in first["rejected"]] == ["train/cat/cut.png"]
    assert "train/cat/cut.png: image file is truncated" in printed
    stored = Location.of(first["uri"])
    row = read_rows(stored / "train/dog [1]/part-00001.parquet")[0]
    assert row["image"]["bytes"] == (local / row["image"]["path"]).read_bytes()
    assert (row["width"], row["height"], row["mode"]) == (64, 64, "RGB")

    files = stored.files()
    again, printed = ingest(remote)
    assert again == first and "Already ingested" in printed
    assert ingest(local)[0] == ingest(first["uri"])[0] == first
    assert stored.files() == files
    Image.new("RGB", (64, 64)).save(local / "train/cat/0.png")
    assert ingest(local)[0]["fingerprint"] != first["fingerprint"]


def test_a_killed_sweep_continues_and_outlives_a_diverged_trial(cluster, bucket, tmp_path, capsys):
    # The second value overflows float32.
    santa = TINY["santa"] | {"steps": 600, "lambda_path": 0.1}
    santa["search"] = {"lambda_kl": {"choices": [0.01, 1e300]}}
    config = write_config(tmp_path, name="killed", method="santa", santa=santa)
    sweep = SweepFolder(Location.of(f"{bucket}/root/sweeps/killed"))

    command = [sys.executable, REPOSITORY / "pipelines/sweep.py", "--config", config]
    with running(command, env=cluster, stderr=subprocess.DEVNULL) as driver:
        wait_for(lambda: driver.poll() is not None or sweep.trial("santa-0").record())
        driver.kill()
    assert sweep.trial("santa-0").record().state == "running"

    printed = submit(cluster, "pipelines/sweep.py", "--config", config)
    assert "santa-0 continues from step 300" in printed
    log = printed[printed.index("Plan:") : printed.index("Next:")]
    assert not re.search(r"pid=|\(raylet\)|\(autoscaler|WARNING|INFO|Traceback", log)
    actors = run(
        PROGRAMS / "ray", "list", "actors", "--format=json", "--detail", env=cluster
    ).stdout
    assert "killed santa-0" in {actor["repr_name"] for actor in json.loads(actors)}
    survivor, diverged = sweep.records()
    assert (survivor.state, list(survivor.validations)) == ("complete", [300, 600])
    assert diverged.state == "failed" and f"santa-1 failed: {diverged.error}" in printed
    assert "kl in the generator update" in diverged.error

    call(capsys, "pull", sweep.location, "--out", tmp_path / "models")
    for model in (tmp_path / "models/santa", sweep.best("santa")):
        result = call(
            capsys, "translate", model, tmp_path / "data/testA", "--out", tmp_path / "out"
        )
        assert result["written"] == 2
    assert Image.open(tmp_path / "out/0.png").size == (64, 64)


def test_a_job_with_a_working_folder(cluster):
    printed = submit(cluster, "pipelines/sweep.py", "--dry-run", flags=["--working-dir", "."])
    assert "this is the demo" in printed and "Plan:" in printed and "Training costs" in printed


def documented_commands(page):
    """Returns the lines from `ray up` on, in the page's block of commands for AWS."""
    return re.search(r"^ray up .*?(?=\n```)", (REPOSITORY / page).read_text(), re.S | re.M)[0]


def test_the_documented_commands_for_aws_reach_the_cluster(cluster, tmp_path):
    """`ray up` goes to moto, and the tunnel of `ray dashboard` ends at the local cluster."""
    commands = documented_commands("docs/cluster.md")
    assert documented_commands("README.md") == commands
    config = write_config(tmp_path, method="santa", trials=1, santa=COMPACT)
    Location.of("s3://pets").fs.makedirs("pets", exist_ok=True)
    for file in Location.of(tmp_path / "data").files():
        content = (tmp_path / "data" / file.path).read_bytes()
        Location.of(f"s3://pets/i2i/photos/{file.path}").write(content)
    (clone := tmp_path / "clone").mkdir()
    for name in yaml.safe_load(TEXT)["file_mounts"].values():
        (clone / name).symlink_to(REPOSITORY / name)
    (clone / "ray_cluster.yaml").write_text(edited())
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").write_text(cluster["RAY_AUTH_TOKEN"])  # As `ray up` shares it.

    printed, exports = "", ""
    with mock_aws(tmp_path), ExitStack() as terminals:
        bootstrap()  # Makes the roles without waiting for EC2 to learn of them.
        laptop = with_stand_ins(tmp_path)
        laptop["TUNNEL_END"] = cluster["RAY_API_SERVER_ADDRESS"].rpartition(":")[2]
        for line in commands.splitlines():
            if line.startswith("export "):
                exports += f"{line}\n"
            elif "in a second terminal" in line:
                terminals.enter_context(running(["bash", "-c", line], env=laptop, cwd=clone))
                wait_for(lambda: "the tunnel is open" in (tmp_path / "asked").read_text(), 60)
            else:
                more = "--yes" if line.startswith("ray up") else f"--config {config}"
                printed += run(
                    "bash", "-c", f"{exports}{line} {more}", env=laptop, cwd=clone
                ).stdout
    assert re.search(r"santa step +passed", printed) and re.search(r"two workers +passed", printed)
    assert SweepFolder(Location.of("s3://test/root/sweeps/pets")).best("santa").exists()


def test_two_embedded_workers_train_as_one_and_stay_on_loopback(pretrained, tmp_path):
    require("strace")
    srit = TINY["srit"] | {"boost_steps": 0, "evaluations": 1}
    compute = {"precision": "float64", "device": "cpu"}
    config = write_config(tmp_path, method="srit", workers=2, srit=srit, compute=compute)
    # Where it may, the run gets a network of its own, so that a fault here could reach no one.
    apart = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *apart, "true"], capture_output=True).returncode:
        apart = []
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    trace += ["-s", "0", "-o", tmp_path / "trace"]
    plain = {
        k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "GLOO_", "HF_HUB_OFF"))
    }
    plain |= {"HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE}
    command = [PROGRAMS / "i2i", "train", "--config", config, "--json"]
    plain = {k: v for k, v in plain.items() if not k.startswith(("MLFLOW_", "WANDB_"))}
    with tempfile.TemporaryDirectory() as temporary:  # Its path is short enough for Ray's sockets.
        plain["TMPDIR"] = temporary
        result = json.loads(run(*apart, *trace, *command, env=plain, cwd=tmp_path).stdout)
        left = [*Path(temporary).rglob("*"), *tmp_path.rglob("*")]
        assert not [f for f in left if re.search(r"mlflow|wandb|session_\d|^i2i-", f.name)]

    calls = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses or "::ffff:127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in calls

    splits = Splits(Dataset.open(Location.of(result["data"])), ["A", "B"], CARVING)
    alone = Trainer(METHODS["srit"](**srit), SIZE, 2, splits.training_images, EXACT)
    take_steps(alone, srit["steps"])
    together = SweepFolder(Location.of(result["uri"])).trial("srit-0").state(srit["steps"])
    torch.testing.assert_close(load(together.read()), alone.state(), rtol=1e-6, atol=1e-9)
