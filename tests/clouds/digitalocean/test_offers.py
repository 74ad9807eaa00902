import json
from decimal import Decimal

import pytest

from dayfly.components.digitalocean.provider import PROVIDER
from dayfly.errors import NoOfferError, UsageError
from dayfly.record.formats import File, Input
from dayfly.spec.load import load
from dayfly.spec.model import Location
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.prepare.providers import job_request
from tests.clouds.digitalocean import scopes, sizes
from tests.clouds.digitalocean.resources import VOLUME_GIB_HOUR
from tests.harness import dayfly

VPC = "5a4981aa-9653-4bd1-bef5-d6bff52042e4"


@pytest.fixture
def plan(job):
    return lambda options=None, **changes: make_plan(
        load(job | changes | {"options": {"digitalocean": options or {}}})
    )


def test_without_a_token_the_catalog_prices_a_preview(cloud, plan, monkeypatch):
    monkeypatch.delenv("DIGITALOCEAN_TOKEN")
    planned = plan(gpu="H100:8", limits={"duration": "2h"})
    assert (planned.cost.hourly_usd, planned.cost.worst_case_usd) == (Decimal("35.5845"), Decimal("71.1689"))
    assert planned.offers[0].price_date == "2026-10-08"
    assert "the catalog's" in planned.terms.notes[-1]
    assert cloud.server.requests == []
    with pytest.raises(UsageError, match="^DIGITALOCEAN_TOKEN"):
        planned.preflight()


@pytest.mark.parametrize(
    ("gpu", "market", "slug"),
    [
        ("RTX 4000 Ada", "on-demand", "gpu-4000adax1-20gb"),
        ("RTX 6000 Ada", "on-demand", "gpu-6000adax1-48gb"),
        ("L40S", "on-demand", "gpu-l40sx1-48gb"),
        ("H200:8", "on-demand", "gpu-h200x8-1128gb"),
        ("MI325X", "on-demand", "gpu-mi325x1-256gb"),
        ("MI355X:8", "spot", "gpu-mi355x8-2304gb-spot"),
        ("B300", "spot-or-on-demand", "gpu-b300x1-288gb-lc-spot"),
    ],
)
def test_the_catalog_and_the_api_agree_on_a_plan(plan, monkeypatch, gpu, market, slug):
    live = plan(gpu=gpu, market=market).offers[0]
    monkeypatch.delenv("DIGITALOCEAN_TOKEN")
    listed = plan(gpu=gpu, market=market).offers[0]
    *_, disk, price, _ = sizes.GPU_PLANS[slug]
    for offer in (live, listed):
        assert (offer.instance_type, offer.disk_gb) == (slug, disk)
        assert offer.rates == {"compute": Decimal(str(price)), "volume": disk * VOLUME_GIB_HOUR}


def test_with_a_token_todays_price_and_regions_count(cloud, plan):
    cloud.api.largest_page = 7
    cloud.sizes["gpu-mi350x1-288gb-spot"] |= {"price_hourly": 4.01, "regions": ["ric1", "mem1"]}
    offers = plan(gpu="MI350X", market="spot").offers
    assert [(offer.region, offer.rates["compute"]) for offer in offers] == [
        (r, Decimal("4.01")) for r in ("ric1", "mem1")
    ]
    with pytest.raises(NoOfferError, match="limits.price"):
        plan(gpu="MI350X", market="spot", limits={"price": "3"})
    assert {request.method for request in cloud.server.requests} == {"GET"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gpu": "MI300X"}, "in no region now"),
        ({"gpu": "L4"}, "does not sell L4"),
        ({"gpu": "H100:4"}, "H100:1, H100:8"),
        ({"market": "spot"}, "Set `market` to on-demand"),
        ({"regions": ["fra1"]}, "It is in ams3, nyc2, tor1"),
        ({"disk": "17TB"}, "largest is 16384GB"),
    ],
)
def test_what_cannot_be_had_says_why(plan, changes, message):
    with pytest.raises(NoOfferError, match=message):
        plan(**changes)


def test_regions_and_a_vpc_narrow_the_offers(cloud, plan):
    assert [offer.region for offer in plan(regions=["tor1", "fra1"]).offers] == ["tor1"]
    with pytest.raises(UsageError, match="options.digitalocean.vpc"):
        plan({"vpc": VPC})
    cloud.vpcs[VPC] = "nyc2"
    assert [offer.region for offer in plan({"vpc": VPC}).offers] == ["nyc2"]
    with pytest.raises(NoOfferError, match="nyc2"):
        plan({"vpc": VPC}, regions=["tor1"])


def test_an_instance_type_picks_among_those_that_fit(plan):
    offers = plan({"instance_type": "gpu-l40sx1-48gb"}, gpu="24GB+").offers
    assert [offer.gpu for offer in offers] == ["L40S"]
    with pytest.raises(UsageError, match="`gpu-h100x1-80gb`"):
        plan({"instance_type": "gpu-h100x8-640gb"})


@pytest.mark.parametrize("options", [{"vpc": "default"}, {"host_image": "../account"}, {"kms_key": "k"}])
def test_a_bad_option_is_refused_by_name(cloud, plan, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        plan(options)
    assert cloud.server.requests == []


def test_a_large_disk_is_in_the_price_and_in_the_price_limit(plan):
    small = {"gpu": "RTX 4000 Ada", "limits": {"price": "1.00"}}
    assert plan(disk="50GB", **small).cost.hourly_usd == Decimal("0.8344")  # no less than the plan's 500GB
    assert plan(disk="1TB", **small).cost.hourly_usd == Decimal("0.9124")
    with pytest.raises(NoOfferError, match=r"\$1.06.*limits.price"):
        plan(disk="2TB", **small)


@pytest.mark.parametrize(("gpu", "disk_gb"), [("H100", 720), ("L40S", 1329)])
def test_large_inputs_take_the_scratch_disk_or_else_a_larger_volume(plan, gpu, disk_gb):
    data = Input(name="data", source=None, single=True, files=(File(path="shard", bytes=2**40),))
    offer = PROVIDER.offers(job_request(plan(gpu=gpu).spec, "digitalocean", (data,)))[0]
    assert offer.disk_gb == disk_gb


def test_a_bucket_in_spaces_has_a_region():
    assert (
        PROVIDER.storage().region_of(Location(url="s3://b", endpoint="https://tor1.digitaloceanspaces.com"))
        == "tor1"
    )
    assert PROVIDER.storage().region_of(Location(url="s3://b", region="tor1")) is None


def test_without_the_machine_token_the_worst_case_is_unbounded(plan, monkeypatch):
    assert "any Droplet, volume or image in the team" in plan().terms.credentials[-1]
    monkeypatch.delenv("DAYFLY_MACHINE_DIGITALOCEAN_TOKEN")
    planned = plan(limits={"budget": "5"})
    assert planned.cost.worst_case_usd == "unbounded"
    assert "`dayfly watch`" in planned.terms.ends_bill
    assert len(planned.terms.credentials) == 1


@pytest.mark.parametrize("fault", ["revoked", "foreign", "no volumes"])
def test_a_machine_token_that_cannot_end_the_bill_bounds_nothing(cloud, plan, fault):
    if fault == "revoked":
        del cloud.api.tokens[cloud.machine_token]
    elif fault == "foreign":
        cloud.foreign_tokens.add(cloud.machine_token)
    else:
        cloud.api.tokens[cloud.machine_token] = {one for one in scopes.MACHINE if "block_storage" not in one}
    assert plan().cost.worst_case_usd == "unbounded"


def test_an_outage_is_no_offer_and_a_wrong_token_is_a_usage_error(cloud, plan, monkeypatch):
    with cloud.server.refusing(), pytest.raises(NoOfferError, match=cloud.server.url):
        plan()
    monkeypatch.setenv("DIGITALOCEAN_TOKEN", "dop_v1_revoked")
    with pytest.raises(UsageError, match="(?s)401.*DIGITALOCEAN_TOKEN"):
        plan()
    monkeypatch.setenv("DIGITALOCEAN_TOKEN", "dop_v1_half\nof-it")
    with pytest.raises(UsageError, match="^DIGITALOCEAN_TOKEN.* characters") as error:
        plan()
    assert "half" not in str(error.value)


def test_up_will_not_walk_away_from_a_droplet_that_cannot_end_its_bill(cloud, job, workdir, monkeypatch):
    monkeypatch.delenv("DAYFLY_MACHINE_DIGITALOCEAN_TOKEN")
    (workdir / "job.json").write_text(json.dumps(job))
    assert "--allow-unattended" in dayfly("up", "job.json", "--yes", expect=2).stderr
    assert not any(cloud.contents().values())
