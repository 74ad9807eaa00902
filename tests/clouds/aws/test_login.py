"""A profile that `aws login` made, in each place that reads AWS credentials."""

import hashlib
import json
import os
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from dayfly.components.aws import api
from dayfly.errors import UsageError
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.stacks.engine.driver import stacks_of
from dayfly.stacks.reporter import Reporter
from tests.tools import ROOT

SESSION = "arn:aws:iam::111122223333:user/me"


@pytest.fixture
def logged_in(aws, tmp_path, monkeypatch):
    """Leaves no login but the files that `aws login` writes. Gives a bucket."""
    bucket = aws.minio.new_bucket()
    issued = aws.minio.client("sts").assume_role(RoleArn=SESSION, RoleSessionName="me")["Credentials"]
    aws.sessions[issued["AccessKeyId"]] = None, issued
    keys = {name[0].lower() + name[1:]: value for name, value in issued.items() if name != "Expiration"}
    keys |= {"accountId": aws.account, "expiresAt": (datetime.now(UTC) + timedelta(hours=1)).isoformat()}
    token = {"accessToken": keys, "refreshToken": "unused", "dpopKey": "unused", "clientId": "unused"}
    (tmp_path / f"{hashlib.sha256(SESSION.encode()).hexdigest()}.json").write_text(json.dumps(token))
    config = f"[default]\nregion = us-east-1\n\n[profile work]\nlogin_session = {SESSION}\n"
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(config)
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return f"s3://{bucket}"


def test_the_extra_and_the_actions_constraints_bring_what_botocore_needs_for_it():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["aws"]
    (boto3,) = (one for one in map(Requirement, extra) if one.name == "boto3")
    assert "crt" in boto3.extras and "1.40.76" not in boto3.specifier
    assert "\nawscrt==" in (ROOT / "constraints.txt").read_text()


def test_the_provider_and_the_store_use_it(aws, logged_in):
    assert api.account() == aws.account
    store = Store(Location(url=logged_in, endpoint=aws.minio.endpoint))
    assert store.installation


def test_an_installation_from_before_the_extra_had_awscrt_is_told_to_install_it(logged_in, monkeypatch):
    monkeypatch.setattr("botocore.credentials.EC", None)
    with pytest.raises(UsageError) as refused:
        api.account()
    assert "pip install" in refused.value.hint


@pytest.mark.engine
@pytest.mark.slow
def test_the_engine_reads_its_state_in_a_bucket_with_it(aws, logged_in, monkeypatch):
    place = f"endpoint={aws.minio.endpoint}&s3ForcePathStyle=true&disableSSL=true&region=us-east-1"
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"{logged_in}?{place}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "a key")
    assert stacks_of("dayfly-test", None, Reporter()) == []
