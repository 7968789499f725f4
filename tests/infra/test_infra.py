"""The AWS launcher against moto, the spot watcher against a mock, and the other cluster files."""

import json
import os
import re
import sys
import time
import tomllib

import boto3
import psutil
import pytest
import yaml
from click import ClickException
from moto.server import ThreadedMotoServer
from ray.autoscaler._private.providers import _get_node_provider
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.tags import TAG_RAY_NODE_KIND
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

from infra.aws import Provider
from infra.processes import free_port
from infra.spot import notice
from tests.conftest import require
from tests.support import PROGRAMS, REPOSITORY, metadata_service, run, wait_for

TEXT = (REPOSITORY / "ray_cluster.yaml").read_text()


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setattr("infra.aws.NEW_PROFILE_SECONDS", 0)
        patch.chdir(REPOSITORY)
        server.start()
        session = boto3.Session(region_name="us-east-1")
        session.client("s3").create_bucket(Bucket="pets")
        yield session
        server.stop()


def edited(bucket="pets", address="203.0.113.7/32"):
    """The file after the user's edits. moto has no parameter for the real image."""
    text = TEXT.replace("YOUR-BUCKET", bucket).replace("YOUR-ADDRESS/32", address)
    image = "/aws/service/ami-amazon-linux-latest/amzn2-ami-hvm-x86_64-gp2"
    return re.sub(r"/aws/service/\S+", image, text)


def bootstrap(**edits):
    config = prepare_config(yaml.safe_load(edited(**edits)))
    config = Provider.fillout_available_node_types_resources(config)
    validate_config(config)
    return Provider.bootstrap_config(config)


@pytest.mark.slow
def test_the_bootstrap_opens_ssh_to_one_range_and_gives_each_node_its_role(aws):
    bootstrap(address="198.51.100.0/24")  # The user has moved since.
    config = bootstrap()
    on_head = AutoscalingConfig(json.loads(json.dumps(config)))
    types = on_head.get_node_type_configs()
    assert types["spot"].priority > types["on_demand"].priority
    assert "uv sync" in str(on_head.get_worker_setup_commands("spot"))
    provider, ec2, iam = (
        _get_node_provider(config["provider"], "i2i"),
        aws.resource("ec2"),
        aws.resource("iam"),
    )
    allowed = {}
    for name, kind in config["available_node_types"].items():
        (started,) = provider.create_node(kind["node_config"], {TAG_RAY_NODE_KIND: name}, 1)
        instance = ec2.Instance(started)
        assert (instance.instance_lifecycle == "spot") == (name == "spot")
        (group,) = instance.security_groups
        rules = ec2.SecurityGroup(group["GroupId"]).ip_permissions
        assert [(r["FromPort"], r["ToPort"], r["IpRanges"]) for r in rules if r["IpRanges"]] == [
            (22, 22, [{"CidrIp": "203.0.113.7/32"}])
        ]
        assert [p["GroupId"] for r in rules for p in r["UserIdGroupPairs"]] == [group["GroupId"]]
        (role,) = iam.InstanceProfile(instance.iam_instance_profile["Arn"].split("/")[-1]).roles
        assert not list(role.attached_policies.all())
        allowed[name] = [s for p in role.policies.all() for s in p.policy_document["Statement"]]
    assert allowed["spot"] == allowed["on_demand"]
    assert [s["Resource"] for s in allowed["spot"]] == [
        "arn:aws:s3:::pets",
        "arn:aws:s3:::pets/i2i/*",
    ]
    (passing,) = (s for s in allowed["head"] if s["Action"] == "iam:PassRole")
    assert passing["Resource"].endswith("role/i2i-us-east-1-worker")
    assert not [s for s in allowed["head"] if "*" in str(s["Action"])]

    (head,) = config["head_start_ray_commands"]
    assert "I2I_STORAGE=s3://pets/i2i " in head and "--dashboard-host=127.0.0.1" in head
    assert config["auth_mode"] == "token" and "infra.spot" not in head
    assert config["available_node_types"]["head"]["resources"]["CPU"] == 0
    assert not any(kind.get("min_workers") for kind in config["available_node_types"].values())


@pytest.mark.slow
@pytest.mark.faults
def test_ray_up_and_down(aws, tmp_path):
    """ssh and rsync only note what they are asked, so no instance's address is contacted."""
    for program in ("ssh", "rsync"):
        (tmp_path / program).write_text(f'#!/bin/sh\necho "{program} $*" >> {tmp_path}/asked\n')
        (tmp_path / program).chmod(0o755)
    (file := tmp_path / "cluster.yaml").write_text(edited().replace("name: i2i", "name: whole"))
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    environment |= {"TMPDIR": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"}

    def states():
        tagged = [{"Name": "tag:ray-cluster-name", "Values": ["whole"]}]
        return [i.state["Name"] for i in aws.resource("ec2").instances.filter(Filters=tagged)]

    run(PROGRAMS / "ray", "up", "-y", file, env=environment)
    assert states() == ["running"]
    asked = (tmp_path / "asked").read_text()
    assert asked.index("project/uv.lock") < asked.index("uv sync") < asked.index("ray start --head")
    assert ".ray/auth_token" in asked and "RAY_AUTH_MODE=token" in asked
    run(PROGRAMS / "ray", "down", "-y", file, env=environment)
    assert states() == ["terminated"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"address": "YOUR-ADDRESS/32"}, "Set ssh_range"),
        ({"address": "0.0.0.0/0"}, "Set ssh_range"),
        ({"bucket": "YOUR-BUCKET"}, "Set storage"),
        ({"bucket": "missing"}, "Cannot use the bucket missing"),
    ],
)
def test_a_file_that_was_not_edited_is_refused(aws, edits, message):
    with pytest.raises(ClickException, match=message):
        bootstrap(**edits)


def test_the_spot_notice_is_read_with_a_token():
    with metadata_service() as service:
        assert notice(service.url) is None
        service.taken_at = round(time.time()) + 120
        assert notice(service.url).timestamp() == service.taken_at
    assert notice(service.url) is None


def test_every_kind_of_node_has_the_same_versions():
    lock = tomllib.loads((REPOSITORY / "uv.lock").read_text())
    (ray,) = (package["version"] for package in lock["package"] if package["name"] == "ray")
    job = yaml.safe_load((REPOSITORY / "infra/rayjob.yaml").read_text())
    assert job["spec"]["rayClusterSpec"]["rayVersion"] == ray
    dockerfile = (REPOSITORY / "infra/Dockerfile").read_text()
    python, uv = (re.search(rf"{before}([\d.]+)", TEXT)[1] for before in ("--python ", "sh/uv/"))
    assert f"python:{python}-" in dockerfile and f"uv=={uv} " in dockerfile
    assert all("--locked" in line for line in (TEXT + dockerfile).splitlines() if "uv sync" in line)


@pytest.mark.slow
@pytest.mark.faults
def test_the_local_cluster_runs_the_printed_commands_and_ends_whole(pretrained, tmp_path):
    require("weed")
    command, folder = [sys.executable, "-m", "infra.local"], tmp_path / "cluster"
    environment = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    printed = run(*command, "start", folder).stdout
    try:
        assert "A cluster is running" in run(*command, "start", folder, succeeds=False).stderr
        short = "--method santa --santa.steps 4 --santa.evaluations 1 --trials 1"
        log = run("bash", "-ec", f"{printed.strip()} {short}", env=environment).stdout
        assert "samples.png are in s3://i2i/runs/sweeps/demo-" in log
    finally:
        run(*command, "stop", folder)

    def left():
        processes = psutil.process_iter(["cwd"])
        return [p for p in processes if (p.info["cwd"] or "").startswith(str(folder))]

    wait_for(lambda: not left(), seconds=30)
