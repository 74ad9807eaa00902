"""`dayfly check`, what a launch refuses beforehand, and `dayfly setup`."""

import pytest

from dayfly.components.gcp.provider import PROVIDER
from dayfly.components.model import BucketRequest
from dayfly.errors import NoOfferError, UsageError
from dayfly.spec.load import load
from dayfly.stacks.commands import check
from tests.clouds.gcp.jobs import DEEP_LEARNING, KMS_KEY, job
from tests.clouds.gcp.plugin import Google
from tests.clouds.kit.inprocess import Stack

ROLES = ["compute.securityAdmin", "iam.serviceAccountAdmin", "iam.serviceAccountUser"]


def said(ok, **changes):
    found = [one for one in check.check_job(load(job(**changes)), None) if one.topic.startswith("gcp")]
    return "\n".join(f"{one.detail} {one.remedy}" for one in found if one.ok is ok)


def test_a_ready_account_passes_and_nothing_is_made(cloud):
    assert (said(False), said(None)) == ("", "")
    assert "NVIDIA_L4_GPUS in us-central1: 0 of 8 in use, 1 needed" in said(True)
    assert all(one.ok for one in PROVIDER.check(None, None))
    assert cloud.contents() == []


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda cloud: setattr(cloud.iam, "revoked", True), "gcloud auth application-default login"),
        (lambda cloud: cloud.disabled_apis.add("compute"), "gcloud services enable compute.googleapis.com"),
        (lambda cloud: cloud.disabled_apis.add("iam"), "gcloud services enable iam.googleapis.com"),
        (lambda cloud: cloud.compute.images.clear(), "options.gcp.host_image"),
        (lambda cloud: cloud.compute.networks.clear(), "options.gcp.network"),
        (lambda cloud: cloud.storage.buckets.clear(), "dayfly setup gcp"),
        (lambda cloud: cloud.storage.add_bucket("records", uniform=False), "--uniform-bucket-level-access"),
        (lambda cloud: cloud.iam.launcher_roles.remove("roles/storage.admin"), "roles/storage.admin"),
        *(
            (lambda cloud, r=r: cloud.iam.launcher_roles.remove(f"roles/{r}"), f"--role=roles/{r}")
            for r in ROLES
        ),
    ],
)
def test_what_is_wrong_with_an_account_has_a_remedy_and_stops_a_launch(cloud, open_run, spoil, remedy):
    spoil(cloud)
    assert remedy in said(False)
    with pytest.raises(UsageError, match=remedy):
        open_run()
    assert cloud.contents() == []


def test_a_launch_goes_ahead_where_rights_cannot_be_read(cloud, open_run):
    cloud.disabled_apis.add("cloudresourcemanager")
    assert "gcloud services enable cloudresourcemanager" in said(None)
    assert open_run().launch().attempts


def test_a_new_projects_global_quota_of_zero_is_found_before_any_region_is_tried(cloud, open_run):
    cloud.compute.quotas["GPUS_ALL_REGIONS"] = 0
    with pytest.raises(NoOfferError, match="GPUS_ALL_REGIONS.* https://"):
        open_run()


def test_a_global_quota_that_is_only_in_use_is_left_to_the_launch(cloud, open_run):
    cloud.compute.quotas["GPUS_ALL_REGIONS"] = 1
    open_run().launch()
    assert "1 of 1 in use" in said(False)
    assert open_run().watch().reason == "quota_exceeded"


@pytest.mark.parametrize(("standard", "preemptible"), [(8, 0), (0, 8), (8, 1), (0, 0)])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"market": "spot"},
        {"market": "flex-start"},
        {"limits": {"duration": "8d"}},
        {"options": {"reservation": "ours", "zone": "us-central1-a"}},
    ],
    ids=["on-demand", "spot", "flex-start", "over a week", "reserved"],
)
def test_check_reads_the_quota_that_a_launch_draws_on(cloud, open_run, changes, standard, preemptible):
    cloud.compute.reservations["ours"] = "us-central1-a"
    cloud.compute.quotas |= {"NVIDIA_L4_GPUS": standard, "PREEMPTIBLE_NVIDIA_L4_GPUS": preemptible}
    if preemptible == 1:
        open_run(market="spot").launch()
    changes = changes | {"limits": changes.get("limits", {}) | {"queue": "0s"}}
    complaint, receipt = said(False, **changes), open_run(**changes).launch()
    assert bool(complaint) == (receipt.reason == "quota_exceeded")
    if complaint:
        assert complaint.startswith(receipt.detail.split("'")[1])


def test_a_disk_that_passes_the_regions_quota_is_found(cloud, open_run):
    cloud.compute.quotas["SSD_TOTAL_GB"] = 500
    assert "SSD_TOTAL_GB in us-central1: 0 of 500 in use, 600 needed" in said(False, disk="300GB", nodes=2)
    assert open_run(disk="600GB").launch().reason == "quota_exceeded"
    assert said(False, disk="600GB", gpu="RTX PRO 6000") == said(False, gpu="A100-80GB:8") == ""


def test_a_newer_gpu_is_held_to_its_familys_quota_in_its_region(cloud):
    rows = cloud.quotas.limits["GPUS-PER-GPU-FAMILY-per-project-region"] = [
        ({}, 0),
        ({"region": "europe-west4", "gpu_family": "NVIDIA_H100"}, 64),
        ({"region": "us-central1", "gpu_family": "NVIDIA_RTX_PRO_6000"}, 2),
    ]
    assert "NVIDIA_RTX_PRO_6000 in us-central1: a limit of 2, 1 needed" in said(True, gpu="RTX PRO 6000")
    assert "NVIDIA_H100 in us-central1: a limit of 0, 8 needed" in said(False, gpu="H100:8")
    rows.append(({"gpu_family": "NVIDIA_H100"}, 8))
    assert "a limit of 8, 8 needed" in said(True, gpu="H100:8")
    cloud.disabled_apis.add("cloudquotas")
    assert "does not report the H100 quota" in said(None, gpu="H100:8")


def test_a_newer_gpu_draws_on_its_preemptible_quota_once_it_has_one(cloud):
    assert "does not report the B200 quota" in said(None, gpu="B200:8", market="spot")
    cloud.quotas.limits["PREEMPTIBLE-NVIDIA-B200-GPUS-per-project-region"] = [({}, 0)]
    assert "Ask for more PREEMPTIBLE_NVIDIA_B200_GPUS" in said(False, gpu="B200:8", market="spot")
    cloud.quotas.limits["GPUS-PER-GPU-FAMILY-per-project-region"] = [({"gpu_family": "NVIDIA_B200"}, 8)]
    assert "a limit of 8, 8 needed" in said(True, gpu="B200:8", market="spot")
    assert "a limit of 8, 8 needed" in said(True, gpu="B200:8", market="flex-start")
    cloud.quotas.limits["PREEMPTIBLE-NVIDIA-RTX-PRO-6000-GPUS-per-project-region"] = [({}, 4)]
    assert "PREEMPTIBLE_NVIDIA_RTX_PRO_6000_GPUS in us-central1: a limit of 4" in said(
        True, gpu="RTX PRO 6000"
    )


def test_the_host_image_that_a_container_gets_is_the_one_checked(cloud):
    assert "over 100GB" in said(False, disk="50GB", image="pytorch/pytorch")


def test_a_disk_smaller_than_the_image_is_found(cloud):
    assert "over 100GB" in said(False, disk="50GB", options={"host_image": DEEP_LEARNING})


def test_a_shared_network_needs_the_firewall_left_to_its_owner(cloud, open_run):
    subnet = "projects/host-1234/regions/us-central1/subnetworks/ml"
    cloud.compute.subnetworks[subnet] = "projects/host-1234/global/networks/shared"
    assert "firewall: false" in said(False, options={"subnet": subnet})
    cloud.iam.launcher_roles.remove("roles/compute.securityAdmin")
    run = open_run(options={"subnet": subnet, "firewall": False})
    assert run.launch().attempts
    run.destroy()
    assert cloud.contents() == []


def test_an_s3_store_needs_keys_that_are_set_aside_for_machines(cloud, minio, open_run, monkeypatch):
    storage = {"url": f"s3://{minio.new_bucket()}", "endpoint": minio.endpoint}
    assert "DAYFLY_MACHINE_S3_ACCESS_KEY_ID" in said(False, storage=storage)
    key_id, secret = minio.new_user(storage["url"].removeprefix("s3://"))
    monkeypatch.setenv("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", key_id)
    monkeypatch.setenv("DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY", secret)
    run = open_run(storage=storage)
    run.launch()
    assert str(run.request.offer.egress_usd_gb) == "0.12"
    assert {resource for resource, _ in cloud.iam.members()} == {*cloud.compute.vms, *cloud.compute.disks}


def test_setup_makes_a_private_bucket_that_a_run_can_use(cloud, open_run):
    request = BucketRequest("dayfly-new", kms_key=KMS_KEY)
    Stack(lambda: Google(cloud)).up(lambda: PROVIDER.storage().declare_bucket(request))
    settings = cloud.storage.buckets["dayfly-new"].settings
    assert settings["location"] == "US-CENTRAL1"
    assert settings["iamConfiguration"]["publicAccessPrevention"] == "enforced"
    assert settings["encryption"] == {"defaultKmsKeyName": KMS_KEY}
    assert settings["softDeletePolicy"] == {"retentionDurationSeconds": "0"}
    assert [rule["action"]["type"] for rule in settings["lifecycle"]["rule"]] == [
        "AbortIncompleteMultipartUpload"
    ]
    assert open_run(storage=PROVIDER.storage().plan_bucket(request).url).launch().attempts


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (BucketRequest("My_Bucket"), "cannot name a bucket"),
        (BucketRequest("runs", "us-east-1"), "like `us-central1`"),
        (BucketRequest("runs", None, "alias/key"), "not a Cloud KMS key"),
        (BucketRequest("runs", "europe-west4", KMS_KEY), "in one place"),
    ],
)
def test_setup_refuses_what_google_would(request_, message):
    with pytest.raises(UsageError, match=message):
        PROVIDER.storage().plan_bucket(request_)
