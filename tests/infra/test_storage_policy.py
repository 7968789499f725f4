"""The nodes' role allows each request that i2i makes. moto would not enforce it."""

import json
from fnmatch import fnmatchcase
from string import Template

from aiobotocore.client import AioBaseClient

from i2i.storage.location import Location
from tests.support import REPOSITORY, call, draw_folders

ACTIONS = {"HeadObject": "GetObject", "CopyObject": "PutObject", "ListObjectsV2": "ListBucket"}


def listed(value):
    return value if isinstance(value, list) else [value]


def allows(statement, operation, arguments):
    action = f"s3:{ACTIONS.get(operation, operation)}"
    resource = "/".join(filter(None, [f"arn:aws:s3:::{arguments['Bucket']}", arguments.get("Key")]))
    prefix = statement.get("Condition", {}).get("StringLikeIfExists", {}).get("s3:prefix", "*")
    return (
        action in listed(statement["Action"])
        and any(fnmatchcase(resource, each) for each in listed(statement["Resource"]))
        and fnmatchcase(arguments.get("Prefix", ""), prefix)
    )


def test_data_may_lie_at_the_bare_prefix(bucket, tmp_path, capsys, monkeypatch):
    local, root = draw_folders(tmp_path, {"trainA": 3, "trainB": 3}), Location.of(f"{bucket}/bare")
    for file in Location.of(local).files():
        (root / file.path).write((local / file.path).read_bytes())
    requests, send = [], AioBaseClient._make_api_call

    def noted(client, operation, arguments):
        requests.append((operation, arguments))
        return send(client, operation, arguments)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", noted)
    monkeypatch.setenv("I2I_RUNNER", "process")
    first, again = (call(capsys, "ingest", root, "--storage", root) for _ in range(2))
    assert first == again and first["counts"] == {"train": {"A": 3, "B": 3}}

    policy = Template((REPOSITORY / "infra/storage-policy.json").read_text())
    statements = json.loads(policy.substitute(BUCKET="test", PREFIX="bare"))["Statement"]
    denied = [each for each in requests if not any(allows(s, *each) for s in statements)]
    assert ("HeadObject", {"Bucket": "test", "Key": "bare"}) in requests and not denied
