"""`dayfly gpus` against the emulator."""

from decimal import Decimal

from dayfly.components.digitalocean.provider import PROVIDER
from dayfly.market.listing import today
from dayfly.spec.model import Location
from tests.clouds.digitalocean.sizes import GPU_PLANS
from tests.market.shop import cheapest_offer, gpus


def view(*filters):
    return gpus("--provider", "digitalocean", "--json", *filters)


def test_every_page_is_read_and_a_plan_in_no_region_is_unavailable(cloud):
    cloud.api.largest_page = 10
    rows = view().rows("instance_type", "market", "status")
    assert set(rows) == {
        (slug, "spot" if "spot" in slug else "on-demand", "OFFERED" if plan[-1] else "UNAVAILABLE")
        for slug, plan in GPU_PLANS.items()
    }


def test_eight_gpus_cost_the_plans_price_in_each_region(cloud):
    cloud.sizes["gpu-h100x8-640gb"] |= {"price_hourly": 40, "regions": ["tor1"]}
    assert view("--gpu", "H100:8").rows("region", "status", "hourly_usd", "gpu_hourly_usd") == [
        ("ams3", "UNAVAILABLE", "40.0000", "5.0000"),
        ("tor1", "OFFERED", "40.0000", "5.0000"),
    ]
    assert cheapest_offer("digitalocean", "H100:8").rates["compute"] == 40


def test_a_refresh_lets_a_job_have_a_new_plan_at_its_price(cloud, monkeypatch):
    gpu_info = {"count": 8, "model": "nvidia_b200"}
    new = {"slug": "gpu-b200x8", "price_hourly": 50.5, "gpu_info": gpu_info}
    cloud.sizes[new["slug"]] = cloud.sizes["gpu-h100x8-640gb"] | new
    view("--refresh")
    assert PROVIDER.has_credentials()
    monkeypatch.delenv("DIGITALOCEAN_TOKEN")
    offer = cheapest_offer("digitalocean", "B200:8")
    assert (offer.rates["compute"], offer.price_date) == (Decimal("50.5"), today())
    assert "DIGITALOCEAN_TOKEN is not set" in view().err and not PROVIDER.has_credentials()


def test_an_outage_is_a_note(cloud):
    cloud.api.server.fault("GET", "sizes", 503, b"<html>", times=2)
    printed = view()
    assert "digitalocean is shown from the catalog" in printed.err and "503" in printed.err
    assert set(printed.rows("status")) == {(None,)}


def test_only_a_spaces_bucket_is_charged_for_what_it_sends():
    spaces = Location(url="s3://set", endpoint="https://tor1.digitaloceanspaces.com")
    assert PROVIDER.storage().download_usd_gb(spaces) == Decimal("0.01")
    assert PROVIDER.storage().download_usd_gb(Location(url="s3://set")) == 0
