"""Our declarations, and the stand-ins, held against code and documents that are Google's or HashiCorp's."""

import json

import pytest

from dayfly.components.gcp.provider import PROVIDER
from dayfly.components.model import BucketRequest
from tests.clouds import kept_disks
from tests.clouds.gcp.emulator.cloud import Cloud
from tests.clouds.gcp.emulator.discovery import problems
from tests.clouds.gcp.jobs import KMS_KEY, SSH_KEY
from tests.clouds.gcp.plugin import Google
from tests.clouds.gcp.tofu import TOO_NEW, Tofu
from tests.clouds.kit.inprocess import Stack

OPTIONS = {"kms_key": KMS_KEY, "ssh_public_key": SSH_KEY, "ssh_cidr": "203.0.113.0/24"}


def essence(value):
    """Less the empty defaults, which the real provider spells out."""
    if isinstance(value, dict):
        kept = {key: essence(item) for key, item in value.items() if key not in TOO_NEW}
        return {key: item for key, item in kept.items() if item not in ({}, [], None) and item is not False}
    if isinstance(value, list):
        return sorted(
            (essence(item) for item in value if item is not None),
            key=lambda item: json.dumps(item, sort_keys=True),
        )
    return value


def creations(cloud):
    posts = cloud.api.seen("POST", r"/(instances|firewalls|b)$")
    return {post.json()["name"]: essence(post.json()) for post in posts}


@pytest.mark.slow
def test_the_real_provider_sends_what_the_stand_in_sends(cloud, open_run, tmp_path):
    cloud.storage.add_bucket("sets", {"a/b": b"x"})
    cloud.compute.reservations["ours"] = "us-central1-b"
    spot = open_run(market="spot", nodes=2, options=OPTIONS, inputs={"data": "gs://sets/a"})
    reserved = open_run(
        gpu="RTX PRO 6000", options={"reservation": "ours", "zone": "us-central1-b", "public_ip": False}
    )
    spot.launch()
    reserved.launch()
    setup = Stack(lambda: Google(cloud))
    setup.up(lambda: PROVIDER.storage().declare_bucket(BucketRequest("new-bucket", kms_key=KMS_KEY)))

    with Cloud() as real:
        real.storage.add_bucket("records")
        real.storage.add_bucket("sets")
        real.compute.reservations = cloud.compute.reservations
        tofu = Tofu(
            real, tmp_path / "tofu", [*spot.stack.resources, *reserved.stack.resources, *setup.resources]
        )
        real.iam.accounts |= cloud.iam.accounts  # these and their grants are not the provider's work
        applied = tofu.run("apply")
        assert applied.returncode == 0, applied.stdout
        assert creations(real) == creations(cloud)
        made = [one for one in map(str, cloud.contents()) if "/buckets/" not in one]
        assert sorted(map(str, real.contents())) == sorted(made)

        # This is why the inventory removes a machine, and not the provider.
        for vm in real.compute.created:
            vm.delete()
        assert "Error deleting instance: googleapi: Error 404" in tofu.run("destroy").stdout


@pytest.mark.slow
def test_the_real_providers_words_for_a_refusal_are_understood(cloud, open_run, tmp_path):
    (run := open_run(market="spot")).launch()
    with Cloud() as real:
        tofu = Tofu(real, tmp_path / "tofu", run.stack.resources)
        refused = tofu.run("apply").stdout
        assert "'serviceAccount'" in refused and PROVIDER.refusal(refused) == "capacity_unavailable"
        real.iam.accounts |= cloud.iam.accounts
        real.compute.preempts_at_start["us-central1-a"] = False
        refused = tofu.run("apply").stdout
        assert "preemption" in refused and PROVIDER.refusal(refused) == "capacity_unavailable"
        real.compute.sold_out.add("us-central1-a")
        assert PROVIDER.refusal(tofu.run("apply").stdout) == "capacity_unavailable"
        real.compute.quotas["NVIDIA_L4_GPUS"] = 0
        assert PROVIDER.refusal(tofu.run("apply").stdout) == "quota_exceeded"
        real.iam.launcher_roles.remove("roles/iam.serviceAccountUser")
        real.iam.launcher_roles.remove("roles/iam.serviceAccountAdmin")
        refused = tofu.run("apply").stdout
        assert "actAs" in refused and PROVIDER.refusal(refused) is None


@pytest.mark.slow
def test_the_real_provider_attaches_a_kept_disk_so_that_it_outlives_the_helper(cloud, open_run, tmp_path):
    (run := open_run(options={"kms_key": KMS_KEY})).launch()
    kept_disks.report_unsaved(run)
    run.watch()
    accounts, declared = dict(cloud.iam.accounts), kept_disks.declared_helper(run)
    cloud.iam.accounts |= accounts  # the run's went with that helper, and is not the provider's work
    applied = Tofu(cloud, tmp_path / "tofu", declared).run("apply")
    assert applied.returncode == 0, applied.stdout
    kept, by_stand_in, helper = cloud.compute.created
    assert [disk["source"] for disk in helper.resource["disks"]] == [
        disk["source"] for disk in by_stand_in.resource["disks"]
    ]
    helper.delete()
    cloud.clock.advance(1)
    assert cloud.meter.billing() == [kept.disk_path]


def test_a_flex_start_request_differs_from_the_providers_only_in_its_scheduling(cloud, open_run):
    for market in ("on-demand", "flex-start"):
        open_run(market=market, gpu="RTX PRO 6000", options=OPTIONS).launch()
    usual, flex = (
        essence(vm.request | {"name": "", "tags": "", "labels": "", "serviceAccounts": ""})
        for vm in cloud.compute.created
    )
    for request in (usual, flex):
        assert request["disks"][0]["initializeParams"].pop("labels")
        request["metadata"] = [item["key"] for item in request["metadata"]["items"]]
    assert flex == usual | {
        "scheduling": usual["scheduling"]
        | {"provisioningModel": "FLEX_START", "maxRunDuration": {"seconds": "86700"}},
        "params": {"requestValidForDuration": {"seconds": "900"}},
    }


@pytest.mark.parametrize(
    "body",
    [
        {"scheduling": {"provisioningModel": "FLEX"}},
        {"scheduling": {"requestValidForDuration": {"seconds": "900"}}},
        {"scheduling": {"maxRunDuration": {"seconds": "900.0"}}},
        {"name": "Dayfly_1"},
    ],
)
def test_the_discovery_document_catches_a_wrong_request(body):
    assert len(list(problems("compute", {"$ref": "Instance"}, body))) == 1
