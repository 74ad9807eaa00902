"""Renting and removing, on a market that moves and an API that fails. No container really starts."""

import base64
import json
import math
import os
from datetime import timedelta
from decimal import Decimal

import pytest

from dayfly.components.vast.provider import PROVIDER
from dayfly.errors import ProviderError, StillBillingError, StoreError, UsageError
from dayfly.plan.receipt import exit_code
from dayfly.record.formats import Heartbeat
from dayfly.record.run_record import HEARTBEAT, MACHINE, QUOTE, RunRecord, attempt_key
from dayfly.stacks.reporter import Clock
from tests.clouds.rig.lint import check_user_data, unpacked
from tests.clouds.vast.emulator import Instance

pytestmark = pytest.mark.usefixtures("skipping_clock")
ONE_OFFER = {"regions": ["US"], "limits": {"queue": "0s"}}


def beat(run):
    run.record.write(
        attempt_key(run.request.attempt_id, HEARTBEAT), Heartbeat(at=Clock().now(), phase="running")
    )


def matches_the_meter(receipt, cloud):
    """To within a minute: the clock here also runs in real time."""
    return abs(receipt.cost.total_usd - cloud.meter.total()) < receipt.cost.hourly_usd / 60


def test_eight_gpus_cost_what_vast_charges(cloud, rehearse):
    run = rehearse(gpu="H100:8")
    run.launch()
    Clock().sleep(600)
    receipt = run.destroy()
    assert receipt.cost.hourly_usd == Decimal("16.81")
    assert matches_the_meter(receipt, cloud)


@pytest.mark.slow
def test_the_container_gets_its_image_and_a_script_without_the_accounts_key(cloud, rehearse):
    rehearse(image="pytorch/pytorch:latest", disk="75GB").launch()
    instance = cloud.only()
    script = unpacked(instance.guests[0].env)
    assert (instance.body["image"], instance.body["disk"]) == ("pytorch/pytorch:latest", 75)
    assert (instance.body["price"], instance.body["cancel_unavail"]) == (None, True)
    sent = script + json.dumps(instance.body)
    assert cloud.key not in sent and os.environ["AWS_SECRET_ACCESS_KEY"] not in sent
    check_user_data(script)


def test_a_private_images_login_goes_to_vast_and_not_into_the_state(cloud, rehearse, monkeypatch):
    logins = {"https://index.docker.io/v1/": b"other:other", "ghcr.io": b"me:hush-hush"}
    auths = {address: {"auth": base64.b64encode(login).decode()} for address, login in logins.items()}
    private = {"image": "ghcr.io/me/private", "secrets": ["DOCKER_AUTH_CONFIG"]}
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", "me:hush-hush")
    with pytest.raises(UsageError, match="^DOCKER_AUTH_CONFIG"):
        rehearse(**private)
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps({"auths": auths}))
    run = rehearse(**private)
    run.launch()
    assert cloud.only().body["image_login"] == "-u me -p hush-hush ghcr.io"
    assert "hush-hush" not in repr(run.stack.resources)


def test_asks_that_came_after_the_preview_serve_and_are_billed_at_their_own_price(cloud, rehearse):
    run = rehearse()
    cloud.asks.clear()
    cloud.add(dph_base=1.5, storage_cost=0.36)
    run.launch()
    Clock().sleep(900)
    assert PROVIDER.inventory().status_of(run.request).rates == {
        "compute": Decimal("1.5"),
        "volume": Decimal("0.02"),
    }
    assert matches_the_meter(run.destroy(), cloud)


@pytest.mark.parametrize("market", ["on-demand", "spot"])
def test_an_instance_that_no_launcher_saw_is_billed_at_the_price_of_its_own_host(cloud, rehearse, market):
    run = rehearse(market=market)
    cloud.asks.clear()
    cloud.add(dph_base=0.5, storage_cost=0.36)
    run.launch()
    run.record.store.delete(run.record.key(attempt_key(1, MACHINE)))  # the launcher died before it wrote this
    Clock().sleep(900)
    beat(run)
    cloud.destroy(cloud.only())
    assert matches_the_meter(run.destroy(), cloud)


@pytest.mark.parametrize("how", ["rented", "withdrawn"])
def test_an_ask_that_goes_between_search_and_rent_gives_way_to_the_next(cloud, rehearse, how):
    first, second = cloud.asks[:2]
    goes = {"rented": lambda: first.update(rented=True), "withdrawn": lambda: cloud.asks.remove(first)}[how]
    cloud.before_rent = lambda ask: ask is first and goes()
    run = rehearse()
    run.launch()
    assert (cloud.only().ask, run.request.attempt_id) == (second, 1)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (404, {"error": "invalid_args", "msg": "error 404/3603: no_such_ask 1 is not available."}),
        (200, {"success": False, "error": "no_such_ask"}),
        (400, {"error": "invalid_args", "msg": "GPU conflict"}),
        (400, "The machine is already rented"),
    ],
)
def test_asks_that_are_taken_give_way_to_the_next_under_any_status(cloud, rehearse, status, body):
    run = rehearse(**ONE_OFFER)
    cloud.asks.clear()
    asks = [cloud.add(dph_base=1 + cents / 100) for cents in range(5)]
    cloud.server.fault("PUT", "/asks/", status, body, times=4)
    run.launch()
    assert (cloud.only().ask, run.request.attempt_id) == (asks[4], 1)


def test_an_unknown_error_leads_to_another_host_of_the_only_offer(cloud, rehearse):
    cloud.server.fault("PUT", f"/asks/{cloud.asks[0]['id']}/", 400, {"msg": "unheard of"}, times=math.inf)
    rehearse(**ONE_OFFER).launch()
    assert cloud.only().ask == cloud.asks[1]


def test_after_a_server_error_no_other_ask_is_rented_until_the_first_is_known_gone(cloud, rehearse):
    cloud.server.fault("PUT", "/asks/", 500, {"msg": "GPU conflict"}, after=True)
    (passed,) = rehearse().launch().passed_over
    assert (passed.reason, list(cloud.live)) == ("capacity_unavailable", [cloud.ever[1].id])


def test_no_ask_is_rented_under_the_quote_of_another(cloud, rehearse, monkeypatch):
    first, write = cloud.asks[0], RunRecord.write

    def failing(record, name, value):
        if name == attempt_key(1, QUOTE) and first["rented"]:
            raise StoreError("it is down")
        write(record, name, value)

    monkeypatch.setattr(RunRecord, "write", failing)
    cloud.before_rent = lambda ask: first.update(rented=True)
    run = rehearse()
    run.launch()
    assert (len(cloud.ever), run.record.state().attempts[0].end.reason) == (1, "capacity_unavailable")


def test_a_price_that_rose_before_the_create_costs_nothing(cloud, rehearse):
    run = rehearse(gpu="RTX 4090", limits={"price": "0.5"})
    cloud.asks[4]["dph_base"] = 0.76
    receipt = run.launch()
    assert (receipt.reason, exit_code(receipt), cloud.ever) == ("price_limit", 3, [])


@pytest.mark.slow
def test_a_price_that_rose_during_the_create_is_removed_at_once_and_billed(cloud, rehearse):
    cloud.add(gpu_name="L4", gpu_ram=23034, dph_base=0.97)
    cloud.before_rent = lambda ask: ask.update(dph_base=1.51)
    run = rehearse(gpu="L4", limits={"price": "1.00"})
    receipt = run.watch()
    assert (receipt.reason, cloud.live) == ("price_limit", {})
    assert "$1.52 an hour" in receipt.detail
    assert [attempt.instance_id for attempt in receipt.attempts] == [str(cloud.only().id)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda cloud: cloud.asks.clear(), "capacity_unavailable"),
        (
            lambda cloud: cloud.server.fault("PUT", "/asks/", 429, "endpoint threshold=0.001", times=4),
            "capacity_unavailable",
        ),
        (lambda cloud: setattr(cloud, "credit", 0), "quota_exceeded"),
        (lambda cloud: cloud.keys.update({cloud.key: (1, False)}), "credentials_rejected"),
    ],
)
def test_refusals_are_told_apart(cloud, rehearse, change, reason):
    run = rehearse(**ONE_OFFER)
    change(cloud)
    receipt = run.launch()
    assert (receipt.reason, receipt.attempts, receipt.leftovers, cloud.ever) == (reason, (), (), [])


@pytest.mark.slow
def test_a_bid_has_a_margin_but_never_passes_the_approved_price(cloud, rehearse):
    rehearse(gpu="RTX 4090", market="spot").launch()
    run = rehearse(gpu="A100-40GB", market="spot", limits={"price": "0.50"})
    cloud.asks[5]["min_bid"] = 0.48
    run.launch()
    assert [instance.body["price"] for instance in cloud.ever] == [0.22, 0.49]


def test_a_bid_that_loses_still_makes_an_instance_which_is_destroyed(cloud, rehearse):
    cloud.before_rent = lambda ask: ask.update(min_bid=9)
    receipt = rehearse(market="spot", **ONE_OFFER).launch()
    assert (receipt.reason, receipt.leftovers) == ("capacity_unavailable", ())
    assert (cloud.only().guests, cloud.live) == ([], {})


@pytest.mark.slow
def test_an_instance_outbid_overnight_is_billed_for_its_disk_and_replaced(cloud, rehearse):
    run = rehearse(market="spot", limits={"duration": "2h"})
    run.launch()
    Clock().sleep(900)
    beat(run)
    cloud.outbid(cloud.only())
    Clock().sleep(8 * 3600)
    first, _ = run.launch().attempts
    assert (first.reason, list(cloud.live)) == ("provider_reclaimed", [cloud.ever[1].id])
    assert matches_the_meter(run.destroy(), cloud)


@pytest.mark.slow
def test_an_instance_stuck_loading_is_removed_and_another_offer_tried(cloud, rehearse):
    cloud.asks[0]["fails"] = "loading", "5d1b6c: Pulling fs layer"
    run = rehearse()
    run.launch()
    Clock().sleep(timedelta(minutes=21).total_seconds())
    first, second = run.launch().attempts
    assert (first.reason, second.region, list(cloud.live)) == ("boot_timeout", "DE", [cloud.ever[1].id])


@pytest.mark.parametrize(
    "fails", [("created", "Error response from daemon: OCI runtime create failed"), ("offline", None)]
)
@pytest.mark.slow
def test_a_host_that_cannot_start_the_container_is_left_for_another(cloud, rehearse, fails):
    cloud.asks[0]["fails"] = fails
    first, _ = rehearse(**ONE_OFFER).launch().attempts
    assert first.reason == "machine_lost"
    assert [instance.ask for instance in cloud.live.values()] == [cloud.asks[1]]


def test_a_host_that_is_late_with_its_report_keeps_its_job(cloud, rehearse):
    run = rehearse()
    run.launch()
    beat(run)
    cloud.only().actual_status = "unknown"
    run.launch()
    assert list(cloud.live) == [cloud.only().id]


@pytest.mark.parametrize("status", [500, None])
def test_a_create_that_fails_after_it_took_effect_is_found_and_removed(cloud, rehearse, status):
    stranger = cloud.live[1] = Instance(1, 1, cloud.add(rented=True), {"image": "theirs"}, 0)
    fault = cloud.server.fault("PUT", "/asks/", status, after=True, times=math.inf)
    receipt = rehearse().launch()
    assert (receipt.status, receipt.leftovers, fault.hits) == ("failed", (), 3)
    assert (len(cloud.ever), cloud.meter.billing(), cloud.live) == (3, [], {1: stranger})


@pytest.mark.slow
def test_a_list_that_fails_is_never_taken_for_gone(cloud, rehearse):
    run = rehearse()
    run.launch()
    for status, body in [
        (200, {"success": False, "instances": []}),
        (200, {"success": True, "instances": None}),
        (200, "<html>maintenance</html>"),
        (404, {"success": False, "msg": "Invalid user key"}),
        (429, "API requests too frequent endpoint threshold=0.001"),
    ]:
        fault = cloud.server.fault("GET", "/instances/", status, body, times=math.inf)
        with pytest.raises(StillBillingError):
            run.launch()
        fault.clear()
    assert list(cloud.live) == [cloud.only().id]


def test_another_accounts_empty_list_is_not_believed(cloud, rehearse, monkeypatch):
    run = rehearse()
    run.launch()
    monkeypatch.setenv("VAST_API_KEY", cloud.new_key(account=2))
    with pytest.raises(ProviderError, match="account 1,"):
        PROVIDER.inventory().status_of(run.request)


def test_a_delete_of_an_instance_that_went_meanwhile_counts_as_gone(cloud, rehearse):
    run = rehearse()
    run.launch()
    cloud.server.fault("DELETE", "/instances/", 404, {"success": False, "error": "not_found"}, after=True)
    PROVIDER.inventory().remove(run.request)
    assert (run.destroy().leftovers, cloud.live) == ((), {})


def test_an_instance_on_a_later_page_is_removed_under_a_rate_limit(cloud, rehearse):
    run = rehearse()
    run.launch()
    strangers = {id: Instance(id, 1, cloud.add(), {"image": "theirs"}, 0) for id in range(100, 160)}
    cloud.live, cloud.gap = strangers | cloud.live, 0.02
    cloud.server.fault("DELETE", "/instances/", 429, "API requests too frequent", headers={"Retry-After": 0})
    PROVIDER.inventory().remove(run.request)
    assert cloud.live == strangers


def test_an_error_that_repeats_the_request_shows_no_secret(cloud, rehearse):
    run, script = rehearse(), "H4sI" + "A" * 100
    body = {"error": "invalid_args", "msg": f"bad -p hush -e A={script}"}
    cloud.server.fault("PUT", "/asks/", 400, body, times=math.inf)
    assert "invalid_args: bad -p ... -e A=..." in run.launch().detail
