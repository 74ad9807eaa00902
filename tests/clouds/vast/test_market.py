"""`dayfly gpus` against the emulator."""

from decimal import Decimal

from dayfly.components.vast import market
from dayfly.components.vast.provider import PROVIDER
from tests.market.shop import cheapest_offer, gpus


def view(*filters, expect=0):
    return gpus("--provider", "vast", "--json", *filters, expect=expect)


def test_hosts_are_counted_by_shape_and_country_at_the_cheapest_price(cloud):
    cloud.add(dph_base=0.5, reliability=0.5)
    printed = view("--gpu", "H100,H100:8", "--market", "on-demand")
    assert printed.rows("gpu_count", "region", "hourly_usd", "gpu_hourly_usd", "status", "signal") == [
        (1, "US", "2.0000", "2.0000", "AVAILABLE", "qty 2"),
        (1, "DE", "2.4000", "2.4000", "AVAILABLE", "qty 1"),
        (8, "US", "16.8000", "2.1000", "AVAILABLE", "qty 1"),
    ]
    assert cheapest_offer("vast", "H100:8").rates["compute"] == Decimal("16.8")


def test_filters_narrow_the_count_and_spot_is_what_a_job_would_bid(cloud):
    rows = view("--gpu", "80GB+", "--region", "us", "--max-price", "2").rows("gpu", "hourly_usd", "signal")
    assert rows == [
        ("A100-80GB", "0.6050", "qty 1"),
        ("A100-80GB", "1.1000", "qty 1"),
        ("H100", "1.1000", "qty 2"),
        ("H100", "2.0000", "qty 1"),
    ]


def test_a_search_that_was_cut_or_found_nothing_says_so(cloud, monkeypatch):
    assert "no verified host that fits" in view("--gpu", "B200").err
    assert "two-letter country codes" in view("--region", "us-east-1").err
    monkeypatch.setattr(market, "ROWS", 2)
    assert "only the 2 cheapest hosts" in view().err


def test_no_price_is_written_to_disk(cloud, home):
    assert view().json
    assert "may not be stored" in view("--refresh", expect=2).err and not home.exists()


def test_a_spent_quota_or_a_missing_key_is_never_an_empty_list(cloud, monkeypatch):
    cloud.search_rows_left = 0
    assert "midnight UTC" in view(expect=1).json["error"]["hint"] and PROVIDER.has_credentials()
    monkeypatch.delenv("VAST_API_KEY")
    assert view(expect=2).json["error"]["what"] == "VAST_API_KEY is not set"
    assert not PROVIDER.has_credentials()
