"""`dayfly gpus` against the emulator."""

from decimal import Decimal

from dayfly.components.runpod.provider import PROVIDER
from dayfly.market.listing import today
from tests.clouds.runpod.catalog import H100, RTX4090
from tests.market.shop import cheapest_offer, gpus


def view(*filters):
    return gpus("--provider", "runpod", "--json", *filters)


def secure(printed, *fields):
    return [row[1:] for row in printed.rows("instance_type", *fields) if row[0] == H100]


def test_each_data_centre_has_its_own_stock(cloud):
    assert secure(view("--gpu", "H100"), "region", "gpu_count", "status", "signal") == [
        ("EU-RO-1", 1, "AVAILABLE", "stock low"),
        ("EUR-IS-1", 1, "UNAVAILABLE", None),
        ("US-KS-2", 1, "AVAILABLE", "stock high"),
    ]


def test_eight_gpus_cost_eight_times_one_and_need_a_host_with_eight(cloud):
    printed = view("--gpu", "H100:8,4090:8", "--region", "us-ks-2,eu-ro-1")
    assert printed.rows("region", "status", "hourly_usd", "gpu_hourly_usd") == [
        ("EU-RO-1", "UNAVAILABLE", "35.1200", "4.3900"),
        ("US-KS-2", "AVAILABLE", "35.1200", "4.3900"),
    ]
    assert cheapest_offer("runpod", "H100:8").rates["compute"] == Decimal("35.12")


def test_the_community_tier_is_named(cloud):
    assert view("--gpu", "4090").rows("instance_type", "region", "hourly_usd", "status") == [
        (f"{RTX4090} (community)", None, "0.3400", "AVAILABLE"),
        (RTX4090, None, "0.8900", "UNAVAILABLE"),  # its only host has an old driver
    ]


def test_a_job_without_a_key_is_planned_with_refreshed_prices(cloud, monkeypatch):
    cloud.gpu_types[H100]["price"]["secure"] = 4.590000152587891
    view("--refresh", "--gpu", "H100:8")
    assert PROVIDER.has_credentials()
    monkeypatch.delenv("RUNPOD_API_KEY")
    offer = cheapest_offer("runpod", "H100:8")
    assert (offer.rates["compute"], offer.price_date) == (Decimal("36.72"), today())
    printed = view("--gpu", "H100:8")
    assert secure(printed, "hourly_usd", "status") == [("36.7200", None)]
    assert "RUNPOD_API_KEY is not set" in printed.err and not PROVIDER.has_credentials()


def test_a_wrong_key_is_a_note(cloud, monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", "wrong")
    printed = view()
    assert "wrong or revoked" in printed.err and printed.json
    gpus("--provider", "runpod", "--refresh", expect=2)
