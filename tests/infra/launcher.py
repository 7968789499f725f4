"""Ray's cluster launcher against moto, with stand-ins for ssh and rsync."""

import os
import re
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import boto3
import pytest
import yaml
from moto.server import ThreadedMotoServer
from ray.autoscaler._private.aws import node_provider, utils
from ray.autoscaler._private.commands import _bootstrap_config

from infra.processes import free_port
from tests.support import PROGRAMS, REPOSITORY

TEXT = (REPOSITORY / "ray_cluster.yaml").read_text()


@contextmanager
def mock_aws(home):
    """Gives a session of moto's, which has the bucket `pets`. This process's clients go there."""
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("HOME", str(home))
        patch.setenv("TMPDIR", str(home))
        patch.setattr("tempfile.tempdir", str(home))
        patch.setattr("infra.aws.NEW_PROFILE_SECONDS", 0)
        # moto takes seconds to list them.
        listing = cache(node_provider.list_ec2_instances)
        patch.setattr(node_provider, "list_ec2_instances", lambda region, *_: listing(region))
        patch.chdir(REPOSITORY)
        server.start()
        try:
            session = boto3.Session(region_name="us-east-1")
            session.client("s3").create_bucket(Bucket="pets")
            yield session
        finally:
            server.stop()
            utils.resource_cache.cache_clear()  # Ray keeps its clients, with this server's port.
            utils.client_cache.cache_clear()


def edited(bucket="pets", address="203.0.113.7/32", name="i2i", image=None):
    """The file after the user's edits. moto has no parameter for the real image."""
    text = TEXT.replace("YOUR-BUCKET", bucket).replace("YOUR-ADDRESS/32", address)
    image = image or "/aws/service/ami-amazon-linux-latest/amzn2-ami-hvm-x86_64-gp2"
    return re.sub(r"/aws/service/\S+", image, text).replace("name: i2i", f"name: {name}")


def bootstrap(cached=False, **edits):
    """What `ray up` does before it starts the head."""
    return _bootstrap_config(yaml.safe_load(edited(**edits)), no_config_cache=not cached)


def with_stand_ins(folder):
    """Returns an environment whose ssh and rsync contact no instance. See fake_ssh.py."""
    script = Path(__file__).with_name("fake_ssh.py")
    for program in ("ssh", "rsync"):
        (folder / program).write_text(
            f'#!/bin/sh\nexec {sys.executable} -I -S {script} {folder}/asked {program} "$@"\n'
        )
        (folder / program).chmod(0o755)
    path = os.pathsep.join(map(str, [folder, PROGRAMS, os.environ["PATH"]]))
    return os.environ | {"PATH": path, "RAY_USAGE_STATS_ENABLED": "0"}
