"""The AWS launcher against moto, the spot watcher against a mock, and the other cluster files."""

import json
import os
import re
import sys
import time
import tomllib

import psutil
import pytest
import yaml
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from click import ClickException
from ray.autoscaler._private.providers import _get_node_provider
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.tags import TAG_RAY_NODE_KIND
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

from infra.spot import notice
from tests.conftest import require
from tests.infra.launcher import TEXT, bootstrap, edited, mock_aws, with_stand_ins
from tests.support import PROGRAMS, REPOSITORY, metadata_service, run, wait_for


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with mock_aws(tmp_path_factory.mktemp("home")) as session:
        yield session


def start(config, kind, count=1):
    """Starts nodes of this type as Ray would, and returns the instances."""
    provider = _get_node_provider(config["provider"], config["cluster_name"])
    tags = {TAG_RAY_NODE_KIND: "head" if kind == "head" else "worker"}
    node_config = config["available_node_types"][kind]["node_config"]
    return list(provider.create_node(node_config, tags, count).values())


@pytest.mark.slow
def test_the_bootstrap_opens_ssh_to_one_range_and_gives_each_node_its_role(aws):
    bootstrap(address="198.51.100.0/24")  # The user has moved since.
    config = bootstrap()
    on_head = AutoscalingConfig(json.loads(json.dumps(config)))
    assert on_head.get_provider_config()["on_demand_workers"] == 2
    assert "uv sync" in str(on_head.get_worker_setup_commands("spot"))
    ec2, iam, allowed = aws.resource("ec2"), aws.resource("iam"), {}
    for name in config["available_node_types"]:
        instance = ec2.Instance(start(config, name)[0].id)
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
    assert [s["Resource"] for s in allowed["spot"]] == [
        "arn:aws:s3:::pets",
        ["arn:aws:s3:::pets/i2i", "arn:aws:s3:::pets/i2i/*"],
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
@pytest.mark.parametrize("spot_capacity", [0, 1])
def test_refused_spot_workers_start_on_demand_within_the_limit(aws, monkeypatch, spot_capacity):
    config, call = bootstrap(name=f"scarce{spot_capacity}"), BaseClient._make_api_call
    left, roles = spot_capacity, []

    def scarce(client, operation, arguments):
        nonlocal left
        if operation == "RunInstances" and "InstanceMarketOptions" in arguments:
            if not left:
                error = {"Code": "InsufficientInstanceCapacity", "Message": "There is none."}
                raise ClientError({"Error": error}, operation)
            left -= 1
        elif operation == "RunInstances":  # moto starts the least that it is asked for.
            roles.append(arguments["IamInstanceProfile"]["Name"].rpartition("-")[2])
            arguments = arguments | {"MinCount": arguments["MaxCount"]}
        return call(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", scarce)
    start(config, "head")
    workers = start(config, "spot", 4)
    assert [each.instance_lifecycle for each in workers] == ["spot"] * spot_capacity + [None] * 2
    for unlisted_seconds in (60, 0):
        monkeypatch.setattr("infra.aws.UNLISTED_SECONDS", unlisted_seconds)
        with pytest.raises(NodeLaunchException):
            start(config, "spot")
    workers[-1].terminate()
    assert len(start(config, "spot", 2)) == 1 and roles == ["head", "worker", "worker"]


@pytest.mark.slow
def test_a_new_image_does_not_replace_a_running_head(aws):
    def publish(image):
        aws.client("ssm").put_parameter(Name="/image", Value=image, Type="String", Overwrite=True)
        return bootstrap(name="renewed", image="/image")

    old, new = (each["ImageId"] for each in aws.client("ec2").describe_images()["Images"][:2])
    (head,) = start(first := publish(old), "head")
    assert publish(new)["available_node_types"] == first["available_node_types"]
    head.terminate()
    assert publish(new)["available_node_types"]["head"]["node_config"]["ImageId"] == new


@pytest.mark.slow
def test_going_back_to_an_earlier_ssh_range_opens_it_again(aws):
    for address in ("203.0.113.7/32", "198.51.100.0/24", "203.0.113.7/32"):
        bootstrap(cached=True, name="moving", address=address)
        groups = aws.client("ec2").describe_security_groups(GroupNames=["moving-us-east-1"])
        rules = groups["SecurityGroups"][0]["IpPermissions"]
        assert [each["CidrIp"] for rule in rules for each in rule["IpRanges"]] == [address]


@pytest.mark.slow
@pytest.mark.faults
def test_ray_up_and_down(aws, tmp_path):
    """ssh and rsync only note what they are asked, so no instance's address is contacted."""
    (file := tmp_path / "cluster.yaml").write_text(edited(name="whole"))
    environment = with_stand_ins(tmp_path)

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


def test_the_image_can_copy_its_files_and_fetch_its_weights(pretrained):
    dockerfile = (REPOSITORY / "infra/Dockerfile").read_text()
    copies = re.findall(r"^COPY --chown=ray (.*) \S+$", dockerfile, re.M)
    copied = {name for line in copies for name in line.split()}
    let_in = re.findall(r"^!(.*)", (REPOSITORY / "infra/Dockerfile.dockerignore").read_text(), re.M)
    assert "LICENSE" in copied and copied <= set(let_in)
    assert copied <= set(yaml.safe_load(TEXT)["file_mounts"].values())
    run(sys.executable, "-c", re.search(r'python -c "(.*)"', dockerfile)[1])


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
