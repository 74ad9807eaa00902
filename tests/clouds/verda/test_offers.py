import json
from decimal import Decimal

import pytest

from dayfly.errors import NoOfferError, UsageError
from dayfly.market.cost import usd
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from tests.harness import dayfly

H100 = "1H100.80S.30V"


@pytest.fixture
def plan(job):
    return lambda options=None, **changes: make_plan(
        load(job | changes | {"options": {"verda": options or {}}})
    )


def test_offers_are_where_there_is_stock_at_that_locations_price_with_the_volume(cloud, plan):
    cloud.shop.stock -= {(H100, "FIN-01", False), (H100, "FIN-02", True), (H100, "FIN-03", True)}
    cloud.shop.prices[H100, "FIN-03", False] = Decimal(5)
    offers = plan(market="spot-or-on-demand", disk="730GB").offers
    assert [(o.market, o.region, o.hourly_usd) for o in offers] == [
        ("spot", "FIN-01", Decimal("2.8205")),
        ("on-demand", "FIN-03", Decimal("5.2")),
        ("on-demand", "FIN-02", Decimal("5.441")),
    ]


@pytest.mark.parametrize(
    ("gpu", "instance_type", "price", "image"),
    [
        ("H100:8", "8H100.80S.176V", "41.93", "24.04.cuda13.0.docker"),
        ("A100-80GB:2", "2A100.44V", "4.772", "24.04.cuda13.0.docker"),
        ("100GB+:2", "2H200.141S.88V", "13.40", "24.04.cuda13.0.docker"),
        ("A100", "1A100.40S.22V", "1.699", "24.04.cuda13.0.docker"),
        ("V100", "1V100.4V", "0.244", "24.04.cuda12.9-v100.docker"),
    ],
)
def test_a_price_is_for_the_machine_and_memory_is_for_each_gpu(plan, gpu, instance_type, price, image):
    offer = plan(gpu=gpu).offers[0]
    assert (offer.instance_type, offer.rates["compute"]) == (instance_type, Decimal(price))
    assert offer.place["image"] == image


@pytest.mark.parametrize(
    ("changes", "listed", "chosen"),
    [
        ({}, ["24.04.cuda12.9.docker", "26.04.cuda13.2.docker"], "26.04.cuda13.2.docker"),
        (
            {"image": "me/a:cuda13.2"},
            ["24.04.cuda13.0.docker", "24.04.cuda13.4.docker"],
            "24.04.cuda13.4.docker",
        ),
        (
            {"image": "me/a:cuda13.2"},
            ["24.04.cuda12.9.docker", "24.04.cuda13.0.docker"],
            "24.04.cuda13.0.docker",
        ),
        ({"health": {"cuda": "12.8"}}, ["24.04.cuda12.9.docker"], "24.04.cuda12.9.docker"),
    ],
)
def test_the_image_has_a_driver_for_the_job(cloud, plan, changes, listed, chosen):
    cloud.shop.images[H100] = listed
    assert {offer.place["image"] for offer in plan(**changes).offers} == {chosen}


def test_an_image_whose_driver_is_too_old_is_not_rented(cloud, plan):
    cloud.shop.images[H100] = ["24.04.cuda12.9.docker"]
    with pytest.raises(NoOfferError, match="for CUDA 13.0.*\n.*health.cuda"):
        plan()


@pytest.mark.parametrize("is_live", [True, False])
def test_a_size_takes_in_a_v100_only_for_a_cuda_that_has_code_for_it(plan, monkeypatch, is_live):
    if not is_live:
        monkeypatch.delenv("VERDA_CLIENT_ID")
        monkeypatch.delenv("VERDA_CLIENT_SECRET")
    assert "V100" not in {offer.gpu for offer in plan(gpu="16GB+").offers}
    assert plan(gpu="16GB+", health={"cuda": "12.6"}).offers[0].gpu == "V100"
    with pytest.raises(NoOfferError, match="CUDA 13.1.*V100"):
        plan(gpu="V100", image="me/train:cuda13.1")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"gpu": "L4"}, "does not sell L4:1\nIt has A100-40GB"),
        ({"gpu": "H100:2"}, "It has H100:1, H100:8"),
        ({"gpu": "280GB+"}, "only as 1GB300.32V, which has an ARM processor"),
        ({"gpu": "B300:8"}, "is for confidential computing"),
        ({"gpu": "H200"}, r"in stock in no location\nIn stock now: H100:1 \(\$5.24 on-demand\)"),
        ({"market": "spot"}, "no spot H100:1 in stock\nIt has one on-demand"),
        ({"regions": ["FIN-01"]}, "in stock in FIN-01\nIt is in stock in FIN-02"),
        ({}, "but not with any Docker image"),
        ({"options": {"host_image": "ubuntu-24.04-cuda-13.0-open-docker"}}, "but not with the host_image"),
    ],
)
def test_an_empty_list_says_which_filter_emptied_it(cloud, plan, changes, said):
    cloud.shop.stock = {(H100, "FIN-02", False)}
    cloud.shop.images[H100] = ["24.04.base"]
    with pytest.raises(NoOfferError, match=said):
        plan(**changes)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"options": {"ssh_key_id": "laptop"}}, "key's id, not its name"),
        ({"options": {"instance_type": "1H100.80S.3V"}}, f"Did you mean `{H100}`"),
        ({"disk": "20GB"}, "at least 50GB"),
    ],
)
def test_a_mistake_in_the_job_is_named(plan, changes, said):
    with pytest.raises(UsageError, match=said):
        plan(**changes)


def test_without_a_credential_a_preview_uses_the_dated_catalog_and_a_launch_stops(cloud, plan, monkeypatch):
    monkeypatch.delenv("VERDA_CLIENT_ID")
    monkeypatch.delenv("VERDA_CLIENT_SECRET")
    planned = plan()
    assert (usd(planned.offers[0].hourly_usd), planned.offers[0].price_date) == (
        Decimal("5.2684"),
        "2026-11-14",
    )
    assert any("the stock is unknown" in note for note in planned.terms.notes)
    with pytest.raises(UsageError, match="^VERDA_CLIENT_ID and VERDA_CLIENT_SECRET"):
        planned.preflight()
    assert cloud.server.requests == []


def test_the_preview_names_each_credential_and_what_it_can_do(plan):
    planned = plan()
    store, project = planned.terms.credentials
    assert "DAYFLY_MACHINE_S3_*" in store
    assert "DAYFLY_MACHINE_VERDA_*" in project and "delete anything in the Verda project" in project
    assert planned.cost.worst_case_usd == usd(planned.offers[0].hourly_usd * 24)


@pytest.mark.usefixtures("no_machine_credential")
@pytest.mark.slow
def test_without_a_machine_credential_the_cost_is_unbounded_and_up_needs_consent(cloud, plan, job, workdir):
    planned = plan()
    assert (planned.cost.worst_case_usd, len(planned.terms.credentials)) == ("unbounded", 1)
    (workdir / "job.json").write_text(json.dumps(job))
    assert "--allow-unattended" in dayfly("up", "job.json", "--yes", expect=2).stderr
    assert cloud.contents() == {}
