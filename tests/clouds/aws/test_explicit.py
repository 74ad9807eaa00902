"""A job in another account than the environment's: by an explicit provider, or by `options.aws.login`."""

import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pulumi
import pulumi_aws
import pytest

from dayfly.components.aws import TrainingMachine
from dayfly.components.aws.provider import PROVIDER
from dayfly.errors import StoreError, UsageError
from dayfly.record import stores
from dayfly.record.store import Store
from dayfly.spec.load import load
from dayfly.stacks import TrainingJob
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.prepare.providers import job_request
from dayfly.stacks.reporter import Clock
from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.kept_disks import report_unsaved
from tests.clouds.kit import programs
from tests.clouds.kit.inprocess import Stack, StepFailed
from tests.clouds.kit.plugin import on_path
from tests.harness import dayfly
from tests.programs import Made

RUN = "pulumi-python:dynamic/dayfly:Run"
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skipping_clock")]


@pytest.fixture
def bucket(job):
    return job["storage"]["url"].split("/")[2]


@pytest.fixture
def theirs(aws, bucket, monkeypatch):
    """The account of the profile `team`. The environment's keys are in `aws`, and cannot use the bucket."""
    other = aws.add_account()
    profile = "[team]\naws_access_key_id = {}\naws_secret_access_key = {}\n".format(*other.add_user(bucket))
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(profile)
    Path(os.environ["AWS_CONFIG_FILE"]).write_text("[profile keyless]\nregion = us-east-1\n")
    key_id, secret = aws.add_user(aws.minio.new_bucket())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    return other


def provider(name="team", **settings):
    return lambda: pulumi_aws.Provider(name, **settings)


def live(account):
    return [vm for vm in account.vms if vm.state == "running"]


def test_two_jobs_of_one_program_go_to_their_providers_accounts_and_destroy_empties_both(aws, theirs, job):
    third = aws.add_account()
    hop, role = theirs.add_role("hop"), third.add_role("train", external_id="the-id")
    roles = [
        pulumi_aws.ProviderAssumeRoleArgs(role_arn=hop),
        pulumi_aws.ProviderAssumeRoleArgs(role_arn=role, external_id="the-id", session_name="ci"),
    ]
    tags = {"tags": {"team": "ml", "Owner": "provider"}}

    def program():
        by_profile = pulumi_aws.Provider("a", profile="team", region="us-east-2", default_tags=tags)
        by_role = pulumi_aws.Provider("b", assume_roles=roles, region="us-west-2")
        parent = pulumi.ComponentResource(
            "test:index:Team", "b", None, pulumi.ResourceOptions(providers=[by_role])
        )
        tagged = job | {"tags": {"owner": "job"}}
        TrainingJob("a", tagged, wait=False, opts=pulumi.ResourceOptions(provider=by_profile))
        TrainingJob("b", job, wait=False, opts=pulumi.ResourceOptions(parent=parent))

    stack = Stack(lambda: AwsPlugin(aws))
    stack.up(program)
    (first,), (second,) = live(theirs), live(third)
    assert (first.instance.region_name, second.instance.region_name) == ("us-east-2", "us-west-2")
    found = theirs.ec2.tags_of("us-east-2", first.id)
    assert (found["team"], found["owner"], "Owner" in found) == ("ml", "job", False)
    assert {call.params["RoleSessionName"] for call in theirs.seen("AssumeRole")} == {"ci"}
    assert third.seen("GetProducts") and not theirs.denied + third.denied
    issued = [keys["SecretAccessKey"] for one in (aws, theirs, third) for _, keys in one.sessions.values()]
    assert not any(secret in repr(stack.resources) for secret in issued)
    for run in stack.of_type(RUN):  # so that a role of the same stack outlives the teardown
        assert any(urn.endswith(f"pulumi:providers:aws::{run.name}") for urn in run.dependencies)

    stack.destroy()
    assert theirs.contents() == third.contents() == []
    assert {call.action for call in aws.calls} == {"AssumeRole"}


def test_a_login_goes_with_a_bucket_that_is_not_there_yet(aws, theirs, job):
    def program():
        TrainingJob("train", job | {"storage": Made("bucket").value})

    declared = Stack(lambda: AwsPlugin(aws), config={"aws:profile": "team"}).preview(program)
    assert "aws:ec2/instance:Instance" in [one.type for one in declared] and not aws.calls


def test_a_machine_lands_in_that_account_and_outlasts_a_new_default_tag(aws, theirs):
    def program():
        TrainingMachine("box", {"gpu": "L4", "regions": "us-east-1", "script": "true", "duration": "1h"})

    stack = Stack(lambda: AwsPlugin(aws), config={"aws:profile": "team"})
    stack.up(program)
    before = live(theirs)
    stack.config["aws:defaultTags"] = '{"tags": {"commit": "abc"}}'
    stack.up(program)
    assert len(before) == 1 and live(theirs) == before and not aws.calls
    stack.destroy()
    assert not live(theirs)


def test_the_stacks_config_counts_and_a_damaged_record_is_ended_by_tags_in_that_account(
    aws, theirs, job, home
):
    stack = Stack(lambda: AwsPlugin(aws), config={"aws:profile": "team", "aws:region": "af-south-1"})
    stack.up(programs.training(job))
    assert len(live(theirs)) == 1 and not aws.calls
    stores.find("test-train").store.delete_under("")
    shutil.rmtree(home)
    aws.launcher_policy = {"Statement": []}  # like a login that may only assume roles
    stack.resources = [one for one in stack.resources if not one.type.endswith(":Outcome")]
    with pytest.raises(StepFailed, match="kept, as it may hold outputs"):
        stack.destroy()
    assert not live(theirs)


@pytest.mark.parametrize("knows", ["store", "launch"])
def test_reap_finds_an_overdue_machine_whose_record_is_gone(aws, theirs, rehearse, home, knows):
    run = rehearse({"login": {"profile": "team"}})
    run.launch()
    run.record.store.delete_under("")
    if knows == "store":
        shutil.rmtree(home / "launches")
    else:  # as if the storage were on another service
        run.record.store = Store(run.record.store.location.model_copy(update={"login": None}))
    Clock().sleep(timedelta(days=2).total_seconds())
    lines = run.reap()
    assert not live(theirs) and any(line.provider == "aws" for line in lines)


def test_a_kept_volume_is_read_by_a_machine_in_the_same_account(aws, theirs, rehearse):
    run = rehearse({"login": {"profile": "team"}})
    run.launch()
    report_unsaved(run)
    run.watch()
    offer = PROVIDER.recovery_offers(job_request(run.plan.spec, "aws"), run.request)[0]
    assert offer.place.items() >= run.request.offer.place.items()
    run.destroy(discard=True)
    assert theirs.contents() == [] and not aws.calls


def test_a_local_job_opens_the_providers_bucket_and_inputs_with_its_login(
    aws, theirs, job, bucket, monkeypatch
):
    aws.minio.client().put_object(Bucket=bucket, Key="data/rows", Body=b"rows")
    monkeypatch.setenv("DAYFLY_STORAGE", f"s3://{bucket}/default")
    local = {"provider": "local", "inputs": {"data": f"s3://{bucket}/data"}}
    local["run"] = "cp $DAYFLY_INPUT_DIR/data/rows $DAYFLY_OUTPUT_DIR"
    stack = Stack()
    assert stack.up(programs.training(local, provider(profile="team"), wait=True))["status"] == "succeeded"
    stack.destroy()
    for name in ("test-train", f"s3://{bucket}/default/runs/test-train"):
        assert [one.path for one in stores.find(name).final_receipt().artifacts] == ["rows"]
    with pytest.raises(StoreError, match="privileges"):  # the next job does not inherit the login
        make_plan(load(local))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"profile": "absent"}, "profile \\(absent\\) could not be found"),
        ({"profile": "keyless"}, "profile `keyless`: Unable to locate credentials"),
        ({"assume_roles": [{"role_arn": "arn:aws:iam::111122223333:role/x"}]}, "sts:AssumeRole"),
        ({"allowed_account_ids": ["111122223333"]}, "is not in `allowedAccountIds`"),
    ],
)
def test_a_login_that_fails_is_an_error_and_nothing_takes_its_place(aws, theirs, job, settings, message):
    stack = Stack(lambda: AwsPlugin(aws))
    with pytest.raises((pulumi.RunError, StepFailed), match=message):
        stack.up(programs.training(job | {"provider": ["aws", "local"]}, provider(**settings)))
    assert not aws.vms and not stack.of_type(RUN)


def test_the_account_lists_are_checked_against_the_providers_own_account(aws, theirs, job):
    programs.carried(job, provider(profile="team", allowed_account_ids=[theirs.account]))
    programs.carried(job, provider(profile="team", forbidden_account_ids=[aws.account]))
    with pytest.raises(pulumi.RunError, match=f"{theirs.account} is in `forbiddenAccountIds`"):
        programs.carried(job, provider(profile="team", forbidden_account_ids=[theirs.account]))


def test_a_spec_with_a_missing_profile_reaches_neither_its_store_nor_an_account(aws, theirs, job):
    plan = make_plan(load(job | {"options": {"aws": {"login": {"profile": "absent"}}}}))
    for use in (plan.preflight, lambda: Store(plan.storage).get("key")):
        with pytest.raises(UsageError, match="profile `absent`"):
            use()
    assert not aws.calls


PROGRAM = """
import json, pulumi, pulumi_aws as aws
from dayfly.stacks import TrainingJob

role = aws.ProviderAssumeRoleArgs(role_arn={role!r}, external_id="the-id")
tags = aws.ProviderDefaultTagsArgs(tags={{"team": "ml"}})
team = aws.Provider("team", profile="team", assume_roles=[role], region="us-east-2", default_tags=tags)
TrainingJob("train", {job!r}, wait=False, opts=pulumi.ResourceOptions(providers=[team]))
"""


@pytest.mark.engine
def test_the_real_engine_launches_in_the_roles_account_and_destroys_there_with_no_other_login(
    aws, theirs, job, workdir, tmp_path, monkeypatch
):
    third = aws.add_account()
    (workdir / "__main__.py").write_text(PROGRAM.format(role=third.add_role("train", "the-id"), job=job))
    runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
    (workdir / "Pulumi.yaml").write_text(json.dumps({"name": "team", "runtime": runtime}))
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def run(*arguments):
        done = subprocess.run(
            ["pulumi", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, done.stdout + done.stderr

    with on_path(lambda: AwsPlugin(aws), tmp_path / "plugins"):
        run("stack", "init", "dev")
        run("up", "--yes", "--skip-preview")
        (vm,) = live(third)
        assert third.ec2.tags_of("us-east-2", vm.id)["team"] == "ml"
        assert dayfly("status", "dev-train", "--json").json["attempts"][0]["instance_id"] == vm.id
        run("destroy", "--yes", "--skip-preview")
    assert third.contents() == [] and not aws.calls
    assert {call.action for call in theirs.calls} == {"AssumeRole"}
