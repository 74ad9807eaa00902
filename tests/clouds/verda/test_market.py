"""`dayfly gpus` against the emulator."""

from decimal import Decimal

from dayfly.components.verda.provider import PROVIDER
from dayfly.market.listing import today
from tests.market.shop import cheapest_offer, gpus


def view(*filters):
    return gpus("--provider", "verda", "--json", *filters)


def test_each_location_and_market_has_its_own_stock_and_price(cloud):
    cloud.shop.stock.remove(("8H100.80S.176V", "FIN-02", False))
    cloud.shop.prices["8H100.80S.176V", "FIN-03", False] = Decimal(40)
    rows = view("--gpu", "H100:8").rows("market", "region", "status", "hourly_usd", "gpu_hourly_usd")
    assert rows == [
        *(("spot", f"FIN-0{n}", "AVAILABLE", "20.9650", "2.6206") for n in (1, 2, 3)),
        ("on-demand", "FIN-03", "AVAILABLE", "40.0000", "5.0000"),
        ("on-demand", "FIN-01", "AVAILABLE", "41.9300", "5.2413"),
        ("on-demand", "FIN-02", "UNAVAILABLE", "41.9300", "5.2413"),
    ]
    assert cheapest_offer("verda", "H100:8").rates["compute"] == 40


def test_machines_that_no_job_can_have_are_left_out(cloud):
    types = {row["instance_type"] for row in view().json}
    assert len(types) == 9 and not types & {"1GB300.32V", "8B300.240V.CC.AMD", "CPU.4V.16G"}


def test_a_job_without_credentials_is_planned_with_refreshed_prices(cloud, monkeypatch):
    cloud.shop.set_price("8H100.80S.176V", "48")
    cloud.shop.stock.clear()
    view("--refresh")
    assert PROVIDER.has_credentials()
    monkeypatch.delenv("VERDA_CLIENT_ID")
    monkeypatch.delenv("VERDA_CLIENT_SECRET")
    offer = cheapest_offer("verda", "H100:8")
    assert (offer.rates["compute"], offer.price_date) == (48, today()) and not PROVIDER.has_credentials()


def test_a_wrong_credential_is_a_note(cloud, monkeypatch):
    monkeypatch.setenv("VERDA_CLIENT_SECRET", "wrong")
    printed = view()
    assert "verda is shown from the catalog: Verda rejected" in printed.err
    assert set(printed.rows("status")) == {(None,)}
