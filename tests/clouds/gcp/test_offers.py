from decimal import Decimal

import pytest

from dayfly.errors import NoOfferError, UsageError
from dayfly.market import catalog
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from tests.clouds.gcp.jobs import KMS_KEY, SSH_KEY, job

pytestmark = pytest.mark.usefixtures("cloud")


def plan(**changes):
    return make_plan(load(job(**changes)))


def test_there_is_an_offer_for_each_zone_that_has_the_machine_type():
    offers = plan(gpu="A100-40GB").offers
    assert [(offer.instance_type, offer.zone) for offer in offers] == [
        ("a2-highgpu-1g", "us-central1-b"),
        ("a2-highgpu-1g", "us-central1-f"),
    ]


def test_every_flex_start_price_of_the_catalog_is_offered_as_it_is(monkeypatch):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")  # the emulator has only some of the types
    rows = [row for row in catalog.listings("gcp") if row.market == "flex-start"]
    assert rows
    for row in rows:
        options = {"instance_type": row.instance_type}
        (offer,) = plan(gpu=f"{row.gpu}:{row.gpu_count}", market="flex-start", options=options).offers
        assert offer.rates["compute"] == row.usd_hour


def test_a_large_disk_counts_towards_the_price_and_its_limit():
    assert plan(disk="2048GB").cost.hourly_usd == Decimal("0.9923")  # 0.7068 + 2048 * 0.10 / 730 + 0.005
    assert plan(limits={"price": "0.80"}).offers
    with pytest.raises(NoOfferError, match=r"0\.9923.*limits.price"):
        plan(disk="2048GB", limits={"price": "0.80"})


def test_transfer_to_the_store_is_free_only_in_its_region():
    offers = plan(regions=["us-central1", "europe-west4"]).offers
    assert {offer.region: str(offer.egress_usd_gb) for offer in offers} == {
        "us-central1": "0",
        "europe-west4": "0.05",
    }


def test_large_inputs_grow_the_disk_and_draw_the_machine_to_their_region(cloud):
    class Huge(bytes):
        def __len__(self):
            return 200 * 2**30

    cloud.storage.add_bucket("sets", {"images/a.tar": Huge()}, location="EUROPE-WEST4")
    job = {"regions": ["us-central1", "europe-west4"], "inputs": {"data": "gs://sets/images"}}
    first = plan(**job).offers[0]
    assert (first.region, first.disk_gb) == ("europe-west4", 340)
    assert plan(**job, limits={"duration": "90d"}).offers[0].region == "us-central1"


def test_a_price_needs_no_account_but_a_launch_does(monkeypatch):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    priced = plan()
    assert priced.cost.hourly_usd == Decimal("0.7255")
    assert any("could not be asked" in note for note in priced.terms.notes)
    with pytest.raises(UsageError, match="gcloud auth application-default login"):
        priced.preflight()


def test_a_job_that_was_priced_during_an_outage_is_not_launched(cloud):
    with cloud.api.refusing():
        priced = plan()
    with pytest.raises(UsageError, match="Run the command again"):
        priced.preflight()


def test_a_key_or_a_subnet_ties_the_machine_to_its_region():
    assert {offer.region for offer in plan(regions=[], options={"kms_key": KMS_KEY}).offers} == {
        "us-central1"
    }
    with pytest.raises(NoOfferError, match="options.gcp.* us-central1"):
        plan(regions=["europe-west4"], options={"kms_key": KMS_KEY})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gpu": "H100"}, "Set `market` to .*spot"),
        ({"gpu": "MI300X"}, "does not sell"),
        ({"options": {"zone": "us-central1-f"}}, "It is in .*us-central1-a"),
    ],
)
def test_what_is_not_for_sale_says_what_is(changes, message):
    with pytest.raises(NoOfferError, match=message):
        plan(**changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"market": "flex-start", "limits": {"duration": "8d"}}, "at most 7 days"),
        ({"market": "flex-start", "limits": {"queue": "3h"}}, "90s to 2h"),
        ({"market": "flex-start", "limits": {"queue": "30s"}}, "90s to 2h"),
        (
            {"market": "spot", "options": {"reservation": "ours", "zone": "us-central1-a"}},
            "cannot use a reservation",
        ),
        ({"disk": "5GB"}, "10GB to"),
        ({"tags": {f"t{n}": "x" for n in range(60)}}, "tags at most"),
        ({"options": {"reservation": "ours"}}, "Add `zone`"),
        ({"options": {"instance_type": "g2-standard-5"}}, "Did you mean"),
        ({"options": {"zone": "us-central1"}}, "like `us-central1-a`"),
        ({"options": {"zone": "europe-west4-a", "kms_key": KMS_KEY}}, "must share a region"),
        ({"options": {"project": "My Project"}}, "project's id"),
        ({"options": {"subnet": "default"}}, "subnetworks/NAME"),
        ({"options": {"host_image": "ubuntu"}}, "images/family"),
        ({"options": {"ssh_public_key": SSH_KEY}}, "ssh_cidr"),
        (
            {"options": {"ssh_public_key": SSH_KEY, "ssh_cidr": "203.0.113.0/24", "firewall": False}},
            "firewall",
        ),
        ({"options": {"projetc": "research-1234"}}, "Did you mean `project`"),
    ],
)
def test_a_wish_that_google_would_refuse_is_refused_first(changes, message):
    with pytest.raises(UsageError, match=message):
        plan(**changes)


def test_inputs_cost_a_transfer_only_outside_their_buckets_region(cloud):
    class Large(bytes):
        def __len__(self):
            return 20 * 2**30

    cloud.storage.add_bucket("sets", {"images/a.tar": Large()}, location="EUROPE-WEST4")
    offers = plan(regions=["us-central1", "europe-west4"], inputs={"data": "gs://sets/images"}).offers
    assert {offer.region: offer.staging_usd for offer in offers} == {"us-central1": 1, "europe-west4": 0}
