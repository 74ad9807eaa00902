"""examples/pulumi, as its README tells a reader to use it."""

import json
import os
import re
import shutil
import subprocess
import sys
import uuid

import pytest

from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.kit.plugin import creates, on_path
from tests.tools import ROOT

pytestmark = pytest.mark.slow
SEED = "seed-of-the-engine-test"
UP = "up", "--yes", "--skip-preview"


class StoringPlugin(AwsPlugin):
    """Its buckets are in MinIO, where jobs can reach them. It fails any delete of a bucket or a copy."""

    @creates("aws:s3/bucket:Bucket", inputs=())
    def create_bucket(self, name, inputs):
        bucket = f"{name}-{uuid.uuid4().hex[:7]}"
        self.aws.minio.client().create_bucket(Bucket=bucket)
        return bucket, {"bucket": bucket, "region": self.config["region"]}

    @creates("aws:s3/objectCopy:ObjectCopy", inputs={"bucket", "key", "source"})
    def copy_object(self, name, inputs):
        target = {"Bucket": inputs["bucket"], "Key": inputs["key"]}
        self.aws.minio.client().copy_object(CopySource=inputs["source"], **target)
        return inputs["key"], {}


@pytest.fixture
def project(workdir):
    """A copy, so that no stack file lands in the checkout."""
    return shutil.copytree(ROOT / "examples/pulumi", workdir, dirs_exist_ok=True)


@pytest.fixture
def stack(project, aws, tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")
    with on_path(lambda: StoringPlugin(aws), tmp_path / "plugins"):
        pulumi("stack", "init", "dev")
        pulumi("config", "set", "--secret", "test_seed", SEED)
        yield


def pulumi(*arguments, fails=False):
    done = subprocess.run(["pulumi", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    shown = done.stdout + done.stderr
    assert (done.returncode != 0) == fails and SEED not in shown and "Traceback" not in shown, shown
    return done.stdout


def buckets(aws):
    return {one["Name"] for one in aws.minio.client().list_buckets()["Buckets"]}


def objects(aws, bucket, prefix=""):
    s3 = aws.minio.client()
    keys = [one["Key"] for one in s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])]
    return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


def test_its_unit_test_passes_with_no_credentials(project, home):
    kept = ("DAYFLY_HOME", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_EC2_METADATA_DISABLED")
    env = {name: os.environ[name] for name in kept}
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"^\d+ passed", done.stdout, re.MULTILINE), done.stdout
    assert not home.exists()


@pytest.mark.engine
@pytest.mark.usefixtures("stack")
def test_the_first_preview_shows_both_machines_and_their_prices_and_creates_nothing(aws, home):
    before = buckets(aws)
    shown = pulumi("preview", "--diff")

    assert re.findall(r'instanceType *: "(.*)"', shown) == ["g6.xlarge", "g4dn.xlarge"]
    assert "aws:s3/bucket:Bucket" in shown and "aws:s3/objectCopy:ObjectCopy" in shown
    prices = [float(usd) for usd in re.findall(r"an hour, worst case \$([\d.]+\d)", shown)]
    [total] = re.findall(r"total of 2 launches: worst case \$([\d.]+\d)", shown)
    assert len(prices) == 2 and 0 < float(total) == pytest.approx(sum(prices))
    assert aws.contents() == [] and buckets(aws) == before and not home.exists()


@pytest.mark.engine
@pytest.mark.usefixtures("stack")
def test_a_model_is_published_once_it_passes_and_outlives_the_stack(aws, home, tmp_path):
    before = buckets(aws)
    pulumi("config", "set-all", "--plaintext", "provider=local", "--plaintext", "threshold=1")
    assert "the run `dev-evaluate` did not succeed" in pulumi(*UP, fails=True)
    [bucket] = buckets(aws) - before
    assert objects(aws, bucket, "models/") == {} and not list(home.glob("machines/*"))

    pulumi("config", "rm", "threshold")
    pulumi(*UP)
    outputs = json.loads(pulumi("stack", "output", "--json"))
    pulumi("destroy", "--yes", "--skip-preview")

    held = objects(aws, bucket)
    runs = {key.split("/")[2] for key in held if key.startswith("dayfly/runs/")}
    assert runs == {"dev-train", "dev-evaluate", "dev-evaluate-2"}  # it trained once
    assert outputs["model"] == f"s3://{bucket}/models/dev-train.json"
    subprocess.run([sys.executable, "train/train.py"], env={"DAYFLY_OUTPUT_DIR": str(tmp_path)}, check=True)
    assert held["models/dev-train.json"] == (tmp_path / "model.json").read_bytes()
    assert 0.95 <= json.loads(held[outputs["report"].removeprefix(f"s3://{bucket}/")])["accuracy"] < 1
    assert [key for key, body in held.items() if SEED.encode() in body] == []
    assert not list(home.glob("machines/*"))
