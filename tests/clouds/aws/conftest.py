import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from dayfly.stacks.reporter import Clock
from tests.clouds.aws.documented import LAUNCHER_POLICY
from tests.clouds.aws.emulator import Aws
from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.kit.guests import NoBoot
from tests.harness import Rehearsal


@pytest.fixture
def aws(minio, monkeypatch):
    """An account in which the launcher has only the documented rights."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # botocore's own pauses would add up to minutes
    with Aws(minio, NoBoot()) as aws:
        aws.launcher_policy = LAUNCHER_POLICY
        aws.clock = lambda: Clock().now().timestamp()
        yield aws


@pytest.fixture
def job(aws, workdir):
    storage = {"url": f"s3://{aws.minio.new_bucket()}/team", "region": "us-east-1"}
    return {"name": "tune", "provider": "aws", "gpu": "L4", "storage": storage, "run": "sleep 600"}


@pytest.fixture
def rehearse(aws, job):
    """Opens a run of `job` with these keys changed, and these AWS options."""

    def rehearse(options=None, **changes):
        few = {"regions": ["us-east-1", "us-east-2"]}  # a plan asks each region for its prices
        regional = {"regions": ["us-east-1"], "options": {"aws": options}} if options else few
        return Rehearsal(job | regional | changes, lambda: AwsPlugin(aws))

    return rehearse


@pytest.fixture
def ssh():
    key = Ed25519PrivateKey.generate().public_key()
    text = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    return {"ssh_public_key": text, "ssh_cidr": "203.0.113.7/32"}
