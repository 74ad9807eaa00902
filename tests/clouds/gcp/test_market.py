"""The live view and the refresh."""

import math
from decimal import Decimal

import pytest

from dayfly.components.gcp import market
from dayfly.components.gcp.provider import PROVIDER
from dayfly.errors import ProviderError, UsageError
from dayfly.market import catalog, live_cache
from dayfly.market.gpus import GpuRequest
from dayfly.market.listing import Wanted, today
from dayfly.spec.load import load
from dayfly.spec.model import Location
from dayfly.stacks.prepare import plan
from tests.clouds.gcp.emulator.hardware import EU, SHAPES, US
from tests.clouds.gcp.emulator.market import SSD
from tests.clouds.gcp.jobs import job

L4 = Wanted(gpus=(GpuRequest.parse("L4"),))


@pytest.fixture
def viewer(cloud):
    cloud.iam.launcher_roles = {"roles/compute.viewer"}
    return cloud


def rows(answer):
    return {(row.instance_type, row.region, row.market): row for row in answer.listings}


def test_the_live_view_says_where_a_type_is_sold_with_todays_spot_price_and_a_score(viewer):
    viewer.market.spot_prices[US, "g2-standard-4"] = "0.423"
    answer = PROVIDER.live_prices().stock(L4)
    found = rows(answer)
    spot, on_demand = found["g2-standard-4", US, "spot"], found["g2-standard-4", US, "on-demand"]
    assert (spot.status, spot.usd_hour, spot.as_of) == ("OFFERED", Decimal("0.423"), today())
    assert spot.zones == tuple((f"{US}-{letter}", Decimal("0.423")) for letter in "abc")
    assert (spot.signal, found["g2-standard-4", EU, "spot"].signal) == ("spot 9/10", "spot 1/10")
    assert (on_demand.status, on_demand.signal, on_demand.as_of) == ("OFFERED", None, "2026-07-30")
    assert found["g2-standard-4", "us-east1", "spot"].status == "UNAVAILABLE"
    assert (found["g2-standard-8", US, "on-demand"].status, answer.notes) == ("UNAVAILABLE", ())


def test_a_score_of_zero_is_shown(viewer):
    viewer.market.obtainability[US] = 0.0
    assert rows(PROVIDER.live_prices().stock(L4))["g2-standard-4", US, "spot"].signal == "spot 0/10"


def test_without_the_right_to_advice_the_catalogs_price_stays_and_there_is_no_signal(cloud):
    answer = PROVIDER.live_prices().stock(L4)
    row = rows(answer)["g2-standard-4", US, "spot"]
    assert (row.status, row.signal, row.as_of) == ("OFFERED", None, "2026-07-30")
    assert ["compute.advice.capacity" in note for note in answer.notes] == [True, True]


@pytest.mark.parametrize("money", [{"currencyCode": "EUR", "units": "1"}, {"currencyCode": "USD"}, None])
def test_a_spot_price_that_cannot_be_right_leaves_the_catalogs(viewer, money):
    history = {"priceHistory": [{"interval": {"startTime": "2026-01-01T08:00:00Z"}, "listPrice": money}]}
    viewer.api.fault("POST", f"{US}/advice/capacityHistory", 200, history)
    answer = PROVIDER.live_prices().stock(L4)
    row = rows(answer)["g2-standard-4", US, "spot"]
    assert (row.usd_hour, row.as_of, row.signal) == (Decimal("0.3973"), "2026-07-30", "spot 9/10")
    assert "the catalog's price for spot g2-standard-4 in us-central1" in answer.notes[0]


def test_only_the_cheapest_spot_offers_are_asked_about(viewer, monkeypatch):
    monkeypatch.setattr(market, "MAX_ADVISED", 2)
    answer = PROVIDER.live_prices().stock(Wanted())
    assert {row.instance_type for row in answer.listings if row.signal} == {"g2-standard-4"}
    assert (len(viewer.api.seen("POST", "advice")), "name a `--gpu`" in answer.notes[0]) == (4, True)


@pytest.mark.parametrize("ask", [PROVIDER.live_prices().stock, PROVIDER.live_prices().prices])
def test_a_list_that_breaks_off_is_an_error_and_not_unavailable(viewer, ask):
    viewer.api.fault("GET", "machineTypes", 503, times=math.inf, when=lambda r: "pageToken" in r.query)
    with pytest.raises(ProviderError, match="503"):
        ask(L4)


def test_missing_or_wrong_credentials_are_the_users_to_mend(viewer, monkeypatch):
    viewer.iam.revoked = True
    with pytest.raises(UsageError, match="application-default login"):
        PROVIDER.live_prices().stock(L4)
    assert PROVIDER.has_credentials()
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    with pytest.raises(UsageError, match="no credentials"):
        PROVIDER.live_prices().prices(L4)
    assert not PROVIDER.has_credentials()


def test_the_parts_add_up_to_googles_published_price_of_each_whole_machine(viewer, monkeypatch):
    monkeypatch.setitem(SHAPES, "a3-megagpu-8g", SHAPES["a3-highgpu-8g"])  # sold in the same zones
    found = rows(PROVIDER.live_prices().prices(Wanted()))
    assert {(name, market): float(round(row.usd_hour, 3)) for (name, _, market), row in found.items()} == {
        ("g2-standard-4", "on-demand"): 0.707,
        ("g2-standard-4", "spot"): 0.356,
        ("g4-standard-48", "on-demand"): 4.5,
        ("a2-highgpu-1g", "on-demand"): 3.673,
        ("a2-ultragpu-1g", "on-demand"): 5.069,
        ("a2-ultragpu-8g", "on-demand"): 40.55,
        ("a3-highgpu-8g", "on-demand"): 88.49,
        ("a3-highgpu-8g", "flex-start"): 38.32,
        ("a3-megagpu-8g", "on-demand"): 93.4,
        ("a4-highgpu-8g", "spot"): 39.634,
    }
    assert {(row.region, row.as_of, row.status) for row in found.values()} == {(US, today(), None)}


def test_a_machine_of_which_only_the_gpu_has_a_price_keeps_its_old_row(viewer):
    answer = PROVIDER.live_prices().prices(Wanted(gpus=L4.gpus, markets=("on-demand",)))
    assert list(rows(answer)) == [("g2-standard-4", US, "on-demand")]
    assert answer.notes[0].startswith("old prices stay for on-demand g2-standard-4 in europe-west4:")


@pytest.mark.parametrize(
    "skus",
    [
        [],
        [(SSD, "OnDemand", "GiBy.mo", "0", [US])],
        [(SSD, "OnDemand", "TiBy.mo", "81.92", [US])],
        [(SSD, "OnDemand", "GiBy.mo", "0.08", [US]), (f"{SSD} in Iowa", "OnDemand", "GiBy.mo", "0.1", [US])],
    ],
)
def test_a_doubtful_price_of_the_local_disks_leaves_the_machines_that_have_them(viewer, skus):
    viewer.page_size = 100
    viewer.market.skus = [sku for sku in viewer.market.skus if sku[0] != SSD] + skus
    answer = PROVIDER.live_prices().prices(Wanted(gpus=(GpuRequest.parse("A100"),), markets=("on-demand",)))
    assert list(rows(answer)) == [("a2-highgpu-1g", US, "on-demand")]


def test_a_refresh_with_cloud_billing_off_says_how_to_turn_it_on(viewer):
    viewer.disabled_apis.add("cloudbilling")
    with pytest.raises(ProviderError, match="gcloud services enable cloudbilling"):
        PROVIDER.live_prices().prices(L4)


def test_a_job_is_planned_at_the_refreshed_price(cloud):
    catalog.update("gcp", PROVIDER.live_prices().prices(L4).listings)
    offer = plan.make_plan(load(job(market="spot", regions=[US]))).offers[0]
    assert (offer.rates["compute"], offer.price_date) == (Decimal("0.356"), today())


def test_the_parts_of_every_series_in_the_catalog_are_known():
    assert {row.instance_type.rpartition("-")[0] for row in catalog.listings("gcp")} == set(market.SERIES)


def test_only_its_own_buckets_charge_for_a_download():
    assert [str(PROVIDER.storage().download_usd_gb(Location(url=f"{s}://data"))) for s in ("gs", "s3")] == [
        "0.12",
        "0",
    ]


def test_a_plan_has_todays_spot_price_or_else_the_catalogs(cloud, viewer, monkeypatch):
    def planned():
        return plan.make_plan(load(job({"instance_type": "g2-standard-4"}, market="spot"))).offers[0]

    monkeypatch.setattr(live_cache, "SECONDS", math.inf)
    cloud.market.spot_prices["us-central1", "g2-standard-4"] = "0.61"
    assert (planned().rates["compute"], planned().price_date) == (Decimal("0.61"), today())
    cloud.api.fault("POST", "capacityHistory", 403, {"error": {"code": 403, "message": "no"}}, times=math.inf)
    assert planned().rates["compute"] == Decimal("0.61")  # the trials of a sweep share one answer
    monkeypatch.setattr(live_cache, "SECONDS", 0)
    assert planned().rates["compute"] < Decimal("0.61") and planned().price_date != today()


def test_an_old_spot_price_does_not_win_against_those_that_have_risen(cloud, viewer):
    cloud.market.spot_prices[US, "g2-standard-4"] = "0.61"
    cloud.api.fault("POST", f"{EU}/advice/capacityHistory", 503, times=math.inf)
    found = plan.make_plan(load(job({"instance_type": "g2-standard-4"}, market="spot")))
    assert {(offer.region, offer.rates["compute"]) for offer in found.offers} == {(US, Decimal("0.61"))}
    assert "compute.viewer" not in str(found.terms.notes)


def test_a_plan_with_no_price_of_today_names_the_role_for_it(cloud):
    assert "roles/compute.viewer" in str(plan.make_plan(load(job(market="spot"))).terms.notes)
