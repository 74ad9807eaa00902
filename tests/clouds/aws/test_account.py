"""`dayfly check` and `dayfly setup`."""

import boto3
import pytest

from dayfly.components.aws.provider import PROVIDER
from dayfly.components.model import BucketRequest
from dayfly.errors import UsageError
from dayfly.spec.load import load
from dayfly.stacks.commands.check import check_job
from tests.clouds.aws.documented import LAUNCHER_POLICY
from tests.clouds.aws.ec2 import QUOTA_CODES
from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.kit.inprocess import Stack

KEY = "arn:aws:kms:eu-north-1:111122223333:key/1234abcd"


def check(job):
    findings = check_job(load(job), None)
    return {found.topic.removeprefix("aws "): found for found in findings if found.topic.startswith("aws ")}


def deny(aws, action):
    statement = {"Effect": "Deny", "Action": action, "Resource": "*"}
    aws.launcher_policy = {"Statement": [*LAUNCHER_POLICY["Statement"], statement]}


def test_a_ready_account_passes_and_nothing_is_created(aws, job):
    assert {topic: found.ok for topic, found in check(job).items()} == dict.fromkeys(
        ("credentials", "rights", "launch", "quota"), True
    )
    assert (aws.contents(), aws.meter.items) == ([], [])


def test_a_wrong_secret_is_found_by_check_and_before_a_launch(aws, job, rehearse, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    found = check(job)["credentials"]
    assert found.ok is False and "aws sso login" in found.remedy
    with pytest.raises(UsageError, match="get_caller_identity"):
        rehearse()


@pytest.mark.parametrize("profile", [None, "misspelt"])
def test_no_credentials_is_a_finding(aws, monkeypatch, profile):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    if profile:
        monkeypatch.setenv("AWS_PROFILE", profile)
    (found,) = PROVIDER.check(None, None)
    assert found.ok is False and "AWS_PROFILE" in found.remedy


@pytest.mark.parametrize(
    ("action", "topic", "ok"),
    [
        ("ec2:TerminateInstances", "rights", False),
        ("iam:PassRole", "rights", False),
        ("ec2:RunInstances", "launch", False),
        ("ec2:DescribeInstances", "launch", False),
        ("iam:SimulatePrincipalPolicy", "rights", None),
        ("servicequotas:GetServiceQuota", "quota", None),
    ],
)
def test_a_missing_right_is_named(aws, job, action, topic, ok):
    deny(aws, action)
    found = check(job)[topic]
    assert found.ok is ok and action in found.detail and "docs/providers/aws.md" in found.remedy


def test_a_launch_that_could_not_be_followed_is_refused(aws, rehearse):
    deny(aws, "ec2:DescribeVolumes")
    with pytest.raises(UsageError, match="ec2:DescribeVolumes"):
        rehearse()


def test_quota_counts_what_is_running_and_gives_the_command_that_raises_it(aws, job, rehearse):
    aws.quotas[QUOTA_CODES["g", False]] = 4
    assert check(job)["quota"].ok
    rehearse().launch()
    found = check(job)["quota"]
    assert found.ok is False and "--quota-code L-DB2E81BA --desired-value 8" in found.remedy
    assert check(job | {"market": "spot"})["quota"].ok


def test_without_a_job_only_having_no_gpu_quota_at_all_is_a_failure(aws):
    def quotas():
        return [found.ok for found in PROVIDER.check(None, None) if found.topic == "quota"]

    aws.quotas = dict.fromkeys(aws.quotas, 0)
    assert quotas() == [False] * 4
    aws.quotas[QUOTA_CODES["g", False]] = 4
    assert quotas() == [True, None, None, None]


def test_an_account_without_a_default_vpc_is_told_what_to_do(aws, job):
    aws.ec2.backend("us-east-1").get_default_vpc().is_default = False
    found = check(job)["launch"]
    assert found.ok is False and "options.aws.subnet" in found.remedy


def test_the_bucket_is_private_expires_abandoned_uploads_and_takes_a_customer_key(aws):
    request = BucketRequest(f"runs-{aws.account}", "eu-north-1", KEY)
    Stack(lambda: AwsPlugin(aws)).up(lambda: PROVIDER.storage().declare_bucket(request))
    s3, bucket = boto3.client("s3", "eu-north-1", endpoint_url=aws.server.url), {"Bucket": request.name}
    assert s3.get_bucket_location(**bucket)["LocationConstraint"] == "eu-north-1"
    assert list(s3.get_public_access_block(**bucket)["PublicAccessBlockConfiguration"].values()) == [True] * 4
    (rule,) = s3.get_bucket_lifecycle_configuration(**bucket)["Rules"]
    assert rule["AbortIncompleteMultipartUpload"] == {"DaysAfterInitiation": 3} and "Expiration" not in rule
    assert KEY in str(s3.get_bucket_encryption(**bucket))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (BucketRequest("My_Bucket"), "cannot name a bucket"),
        (BucketRequest("runs", "nyc3"), "not an AWS region"),
        (BucketRequest("runs", "us-east-1", KEY), "not the ARN of a key in us-east-1"),
    ],
)
def test_a_bad_bucket_request_is_refused(aws, request_, message):
    with pytest.raises(UsageError, match=message):
        PROVIDER.storage().plan_bucket(request_)
