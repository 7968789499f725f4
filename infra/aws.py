"""Ray's AWS provider, but with SSH from one range, and roles for one prefix of one bucket.

Left to itself, Ray opens SSH to the world, gives the head all of EC2 and S3, and workers nothing.
"""

import copy
import ipaddress
import json
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from string import Template
from typing import Any

import boto3
from botocore.exceptions import ClientError
from click import ClickException
from ray.autoscaler import tags as ray_tags
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException

STORAGE = re.compile(r"s3://(?P<bucket>[a-z0-9][a-z0-9.-]{2,62})/(?P<prefix>\w[\w./-]*?)/?")
NEW_PROFILE_SECONDS = 15  # EC2 does not know a new profile at once.
UNLISTED_SECONDS = 60  # EC2 may leave a new instance out of its listings for a while.
SPOT_OPTIONS = "InstanceMarketOptions"
FOR_EC2 = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Principal": {"Service": "ec2.amazonaws.com"},
            "Action": "sts:AssumeRole",
        }
    ],
}
Config = dict[str, Any]


class Provider(AWSNodeProvider):
    """Starts and ends the instances of ray_cluster.yaml."""

    def __init__(self, provider_config: Config, cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self.fallback_lock = threading.Lock()
        self.fallbacks_started: dict[str, float] = {}

    def create_node(self, node_config: Config, tags: dict[str, str], count: int) -> Config:
        """Starts instances, on demand in place of any spot ones that EC2 refuses.

        Ray would ask for a refused node type again and again, and never for another.
        """
        if SPOT_OPTIONS not in node_config:
            return super().create_node(node_config, tags, count)
        try:
            started = super().create_node(node_config, tags, count)
        except NodeLaunchException:
            if not (started := self._start_on_demand(node_config, tags, count)):
                raise
            return started
        with suppress(NodeLaunchException):  # EC2 may have given only some.
            started |= self._start_on_demand(node_config, tags, count - len(started))
        return started

    def _start_on_demand(self, spot_config: Config, tags: dict[str, str], count: int) -> Config:
        """Starts as many of `count` as the limit `on_demand_workers` leaves room for."""
        with self.fallback_lock:
            workers = _instances(self.ec2, self.cluster_name, ray_tags.NODE_KIND_WORKER)
            in_use = {each.id for each in workers if each.instance_lifecycle != "spot"}
            recently = time.monotonic() - UNLISTED_SECONDS
            in_use |= {node for node, start in self.fallbacks_started.items() if start > recently}
            count = min(count, self.provider_config.get("on_demand_workers", 0) - len(in_use))
            if count <= 0:
                return {}
            config = {key: value for key, value in spot_config.items() if key != SPOT_OPTIONS}
            started = super().create_node(config, tags, count)
            self.fallbacks_started |= dict.fromkeys(started, time.monotonic())
            return started

    @staticmethod
    def bootstrap_config(cluster_config: Config) -> Config:
        """Runs on the user's machine, before any instance starts."""
        config = copy.deepcopy(cluster_config)
        region, cluster = config["provider"]["region"], config["cluster_name"]
        aws = boto3.Session(region_name=region)
        ssh_range = _checked_range(config["provider"]["ssh_range"])
        bucket, prefix = _checked_storage(aws, config["provider"]["storage"])
        name = f"{cluster}-{region}"
        _forget_cached_configs(cluster, region)
        group = _security_group(aws, name, ssh_range)

        names = {"BUCKET": bucket, "PREFIX": prefix, "REGION": region, "CLUSTER": cluster}
        worker_role = _role_and_profile(aws, f"{name}-worker", ["storage"], names)
        names |= {"GROUP": group, "WORKER_ROLE": worker_role}
        _role_and_profile(aws, f"{name}-head", ["storage", "autoscaler"], names)
        # The first spot request of an account needs this role, and the head may not make roles.
        with _unless("InvalidInput", "EntityAlreadyExists"):
            aws.client("iam").create_service_linked_role(AWSServiceName="spot.amazonaws.com")

        for kind, node_type in config["available_node_types"].items():
            node = node_type["node_config"]
            role = "head" if kind == config["head_node_type"] else "worker"
            node["IamInstanceProfile"] = {"Name": f"{name}-{role}"}
            node["SecurityGroupIds"] = [group]
            if node["ImageId"].startswith("/"):  # Once, so that all nodes have the same driver.
                node["ImageId"] = _image(aws, cluster, node["ImageId"])
        exports = f"export I2I_STORAGE=s3://{bucket}/{prefix} AWS_DEFAULT_REGION={region}; "
        for commands in ("head_start_ray_commands", "worker_start_ray_commands"):
            config[commands] = [exports + command for command in config[commands]]
        return bootstrap_aws(config)


def _instances(ec2: Any, cluster: str, kind: str) -> list[Any]:
    """Returns the cluster's heads or workers that are running or starting."""
    wanted = {
        f"tag:{ray_tags.TAG_RAY_CLUSTER_NAME}": [cluster],
        f"tag:{ray_tags.TAG_RAY_NODE_KIND}": [kind],
        "instance-state-name": ["pending", "running"],
    }
    filters = [{"Name": name, "Values": values} for name, values in wanted.items()]
    return list(ec2.instances.filter(Filters=filters))


def _image(aws: boto3.Session, cluster: str, parameter: str) -> str:
    """Returns the running head's machine image, or else the one that the parameter names now.

    Given a newer image, Ray would replace the head, and so end its sweep.
    """
    if heads := _instances(aws.resource("ec2"), cluster, ray_tags.NODE_KIND_HEAD):
        return heads[0].image_id
    return aws.client("ssm").get_parameter(Name=parameter)["Parameter"]["Value"]


def _forget_cached_configs(cluster: str, region: str) -> None:
    """Deletes what Ray has cached for earlier versions of the cluster's file.

    Ray skips the bootstrap for a version that it has seen. Going back to one would then leave the
    security group and the roles as a later version made them.
    """
    for file in Path(tempfile.gettempdir()).glob("ray-config-*"):
        with suppress(OSError, ValueError, KeyError):  # It may be another user's.
            cached = json.loads(file.read_bytes())["config"]
            if (cached["cluster_name"], cached["provider"]["region"]) == (cluster, region):
                file.unlink()


def _checked_range(text: str) -> str:
    try:
        network = ipaddress.IPv4Network(text, strict=False)
    except ValueError:
        network = None
    if network is None or network.prefixlen == 0:
        raise ClickException(
            f"Set ssh_range to your own addresses, such as 203.0.113.7/32, not {text}."
        )
    return str(network)


def _checked_storage(aws: boto3.Session, uri: str) -> tuple[str, str]:
    if not (match := STORAGE.fullmatch(uri)):
        raise ClickException(
            f"Set storage to a bucket and a prefix, such as s3://pets/i2i, not {uri}."
        )
    try:
        aws.client("s3").head_bucket(Bucket=match["bucket"])
    except ClientError as error:
        raise ClickException(
            f"Cannot use the bucket {match['bucket']}: {error}. Create it, or check your keys."
        ) from error
    return match["bucket"], match["prefix"]


def _security_group(aws: boto3.Session, name: str, ssh_range: str) -> str:
    """In the default VPC. Its members reach each other, and the range reaches SSH."""
    ec2 = aws.client("ec2")
    vpcs = ec2.describe_vpcs(Filters=[{"Name": "isDefault", "Values": ["true"]}])["Vpcs"]
    if not vpcs:
        raise ClickException("This region has no default VPC. Run `aws ec2 create-default-vpc`.")
    with _unless("InvalidGroup.Duplicate"):
        ec2.create_security_group(GroupName=name, Description="i2i", VpcId=vpcs[0]["VpcId"])
    (group,) = ec2.describe_security_groups(GroupNames=[name])["SecurityGroups"]
    own = group["GroupId"]
    ssh = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}
    for rule in (
        {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": own}]},
        ssh | {"IpRanges": [{"CidrIp": ssh_range}]},
    ):
        with _unless("InvalidPermission.Duplicate"):
            ec2.authorize_security_group_ingress(GroupId=own, IpPermissions=[rule])
    earlier = [
        ssh | {"IpRanges": [{"CidrIp": addresses["CidrIp"]}]}
        for rule in group["IpPermissions"]
        for addresses in rule["IpRanges"]
        if rule.get("FromPort") == ssh["FromPort"] and addresses["CidrIp"] != ssh_range
    ]
    if earlier:
        ec2.revoke_security_group_ingress(GroupId=own, IpPermissions=earlier)
    return own


def _role_and_profile(
    aws: boto3.Session, name: str, policies: list[str], names: dict[str, str]
) -> str:
    """Returns the role's ARN."""
    iam = aws.client("iam")
    with _unless("EntityAlreadyExists"):
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=json.dumps(FOR_EC2))
    for policy in policies:
        text = Path(__file__).with_name(f"{policy}-policy.json").read_text()
        document = Template(text).substitute(names)
        iam.put_role_policy(RoleName=name, PolicyName=policy, PolicyDocument=document)
    with _unless("EntityAlreadyExists"):
        iam.create_instance_profile(InstanceProfileName=name)
    if not iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]:
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
        time.sleep(NEW_PROFILE_SECONDS)
    return iam.get_role(RoleName=name)["Role"]["Arn"]


@contextmanager
def _unless(*already_there: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] not in already_there:
            raise
