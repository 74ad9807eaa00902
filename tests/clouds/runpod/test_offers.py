"""What is for sale, what the preview says of it, and why nothing is."""

from decimal import Decimal

import pytest

from dayfly.components.runpod.offers import GPU_NAMES
from dayfly.errors import NoOfferError, UsageError
from dayfly.market import catalog
from dayfly.market.gpus import GPUS
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from tests.clouds.runpod.catalog import H100


@pytest.fixture
def plan(job):
    return lambda options=None, **changes: make_plan(
        load(job | changes | {"options": {"runpod": options or {}}})
    )


def test_offers_are_where_there_is_stock_with_the_likeliest_first(plan):
    assert [offer.region for offer in plan().offers] == ["US-KS-2", "EU-RO-1"]
    assert [offer.region for offer in plan({"cuda": "12.4"}).offers] == ["US-CA-2", "US-KS-2", "EU-RO-1"]
    assert [offer.region for offer in plan(regions=["eu-ro-1", "us-east-1"]).offers] == ["EU-RO-1"]
    assert [offer.region for offer in plan(gpu="H100:4").offers] == ["US-KS-2"]


def test_the_driver_follows_the_jobs_image(cloud, plan, rehearse):
    old = {"gpu": "RTX 4090", "image": "runpod/pytorch:2.4.0-py3.11-cuda12.4.1-devel-ubuntu22.04"}
    assert "on CUDA 12.4 or newer" in plan(**old).terms.resources["instance"]
    rehearse(**old).launch()
    assert cloud.only().request["gpu"]["minCudaVersion"] == "12.4"
    with pytest.raises(NoOfferError, match="in stock with CUDA 13.2 or newer"):
        plan(image="nvidia/cuda:13.2.0-base-ubuntu24.04")


def test_the_price_is_todays_for_every_gpu_and_the_disk(cloud, plan):
    cloud.gpu_types[H100]["price"]["secure"] = 4.590000152587891
    (offer,) = plan(gpu="H100:8", disk="730GB").offers
    assert offer.rates == {"compute": Decimal("36.72"), "volume": Decimal("0.20")}


def test_a_tier_has_its_own_price_and_hosts(plan):
    community = plan({"tier": "community"}, gpu="6GB+")
    assert [(o.gpu, o.region, o.rates["compute"]) for o in community.offers] == [
        ("RTX 4090", "any", Decimal("0.34"))
    ]
    assert "third party" in " ".join(community.terms.notes)
    assert {offer.gpu for offer in plan(gpu="6GB+").offers} == {"A40"}


@pytest.mark.parametrize(
    ("options", "changes", "said"),
    [
        ({}, {"gpu": "T4"}, "secure tier does not sell T4:1\nIt has A40, H100, RTX 4090"),
        ({"tier": "community"}, {"gpu": "A40"}, "community tier does not sell A40"),
        ({}, {"gpu": "H100:16"}, "no pod as large as H100:16\nThe largest has 8"),
        ({}, {"gpu": "RTX 4090"}, "in stock with CUDA 13.0 or newer\n.*lower `options.runpod.cuda`"),
        ({}, {"gpu": "A40:10"}, "no A40:10 in stock\nTry later"),
        ({}, {"regions": ["EUR-IS-1"]}, "in stock in EUR-IS-1\nIt is in EU-RO-1, US-KS-2"),
        ({"tier": "community"}, {"gpu": "RTX 4090", "regions": ["EU-RO-1"]}, "does not say where"),
        ({}, {"disk": "2TB", "limits": {"price": "4.50"}}, r"at least \$4.9"),
    ],
)
def test_an_empty_list_says_which_wish_emptied_it(plan, options, changes, said):
    with pytest.raises(NoOfferError, match=said):
        plan(options, **changes)


def test_there_is_no_spot_market(plan):
    with pytest.raises(UsageError, match="runpod.* spot"):
        plan(market="spot")


def test_a_wrong_key_is_the_users_to_mend_and_an_outage_gives_way_to_other_providers(cloud, plan):
    cloud.fault("GET", "/catalog", 503, times=2)
    with pytest.raises(NoOfferError, match="503"):
        plan()
    cloud.keys.clear()
    with pytest.raises(UsageError, match="(?s)401.*RUNPOD_API_KEY"):
        plan()


def test_a_preview_without_a_key_uses_the_shipped_prices_and_says_so(cloud, plan, monkeypatch):
    monkeypatch.delenv("RUNPOD_API_KEY")
    listed = plan(gpu="H100:2")
    (offer,) = listed.offers
    (row,) = (row for row in catalog.listings("runpod") if row.instance_type == H100)
    assert (offer.rates["compute"], offer.price_date, offer.region) == (2 * row.usd_hour, row.as_of, "any")
    assert "without RUNPOD_API_KEY" in " ".join(listed.terms.notes)
    with pytest.raises(UsageError, match="^RUNPOD_API_KEY"):
        listed.preflight()
    with pytest.raises(UsageError, match="community.*RUNPOD_API_KEY"):
        plan({"tier": "community"})
    assert cloud.server.requests == []


def test_every_gpu_id_is_in_the_gpu_table_and_agrees_with_the_shipped_prices():
    assert set(GPU_NAMES.values()) <= GPUS.keys()
    assert {row.instance_type: row.gpu for row in catalog.listings("runpod")}.items() <= GPU_NAMES.items()


def test_the_preview_names_each_credential_and_what_ends_the_bill(cloud, plan, monkeypatch):
    terms = plan().terms
    storage, own = terms.credentials
    assert "DAYFLY_MACHINE_S3_*" in storage and "the pod's own RUNPOD_API_KEY" in own
    assert "RunPod stops it at its deadline" in terms.ends_bill
    monkeypatch.setenv("DAYFLY_MACHINE_RUNPOD_API_KEY", key := cloud.new_key(["pods:write"]))
    terms = plan().terms
    assert "any pod in the account" in terms.credentials[2]
    assert key not in str(terms)
