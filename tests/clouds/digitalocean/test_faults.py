"""Refused creates, lost answers and teardowns that meet resistance."""

import math
from decimal import Decimal

import pytest

from dayfly.errors import ProviderError, StillBillingError
from dayfly.plan.receipt import exit_code
from dayfly.record.formats import Heartbeat, now
from dayfly.record.run_record import HEARTBEAT, attempt_key
from dayfly.stacks.attempts.inventory import ERROR_LIMIT, inventory_of
from dayfly.stacks.reporter import Clock

pytestmark = pytest.mark.usefixtures("skipping_clock")
H100 = "gpu-h100x1-80gb"


def creates(cloud):
    return [request.json()["region"] for request in cloud.server.seen("POST", "droplets$")]


def test_a_sold_out_region_gives_way_to_the_next(cloud, rehearse):
    cloud.droplets.sold_out = {(H100, "ams3"), (H100, "nyc2")}
    run = rehearse(disk="1TB")
    (attempt,) = run.launch().attempts
    assert (creates(cloud), attempt.number, attempt.region) == (["ams3", "nyc2", "tor1"], 1, "tor1")
    assert len(cloud.meter.billing()) == 2
    run.destroy()
    assert cloud.contents() == {}


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("Size is not available in this region.", "capacity_unavailable"),
        ("This size is unavailable.", "capacity_unavailable"),
        (
            "The size you selected is temporarily unavailable because of server capacity",
            "capacity_unavailable",
        ),
        ("creating this/these droplet(s) will exceed your GPU limit", "quota_exceeded"),
        ("creating this/these droplet(s) will exceed your droplet limit", "quota_exceeded"),
    ],
)
def test_a_run_that_is_always_refused_costs_nothing(cloud, rehearse, message, reason):
    cloud.fault("POST", "droplets$", 422, message, times=math.inf)
    receipt = rehearse(gpu="L40S").watch()
    assert (receipt.reason, exit_code(receipt), receipt.cost.total_usd) == (reason, 3, 0)
    assert message in receipt.detail
    assert cloud.contents() == {}


@pytest.mark.parametrize(
    ("status", "message"), [(503, "Size is not available in this region."), (429, "API Rate limit exceeded.")]
)
@pytest.mark.slow
def test_no_capacity_and_a_rate_limit_are_waited_out_under_any_status(cloud, rehearse, status, message):
    cloud.fault("POST", "droplets$", status, message, times=3)
    receipt = rehearse(gpu="L40S").launch()
    assert (receipt.passed_over[0].reason, len(cloud.droplets.live)) == ("capacity_unavailable", 1)


@pytest.mark.slow
def test_a_mistake_ends_the_run_after_three_tries_and_each_is_shown(cloud, rehearse):
    run = rehearse({"host_image": "no-such-image"})
    receipt = run.watch()
    assert (creates(cloud), exit_code(receipt), cloud.contents()) == (["ams3", "nyc2", "tor1"], 2, {})
    assert "invalid image" in receipt.detail
    assert sum("invalid image" in note for note in run.heard.notes) == 3


@pytest.mark.parametrize("status", [500, 429, None])
@pytest.mark.slow
def test_one_failed_poll_of_a_new_droplet_leads_to_the_next_offer(cloud, rehearse, status):
    cloud.fault("GET", r"/droplets/\d\d+$", status)
    run = rehearse()
    assert (run.launch().status, creates(cloud)) == ("provisioning", ["ams3", "nyc2"])
    assert (list(cloud.droplets.live.values()), len(cloud.meter.billing())) == (cloud.droplets.ever[1:], 2)
    receipt = run.destroy()
    assert (len(receipt.attempts), receipt.leftovers, cloud.contents()) == (2, (), {})


@pytest.mark.parametrize("status", [502, 429, None])
def test_one_failed_request_fails_neither_a_preview_nor_reap_nor_the_last_step(cloud, rehearse, status):
    faults = [cloud.fault("GET", "/sizes$", status, headers={"retry-after": 0})]
    run = rehearse()
    run.launch()
    faults.append(cloud.fault("GET", "/droplets$", status, headers={"retry-after": 0}))
    assert len(inventory_of(run.request).find_all(run.record.store.installation, [])) == 1
    faults.append(cloud.fault("DELETE", "/firewalls/", status, headers={"retry-after": 0}))
    assert (run.destroy().leftovers, cloud.contents(), [one.hits for one in faults]) == ((), {}, [1, 1, 1])


@pytest.mark.parametrize("status", [500, None])
@pytest.mark.parametrize("path", ["tags", "firewalls", "keys", "volumes", "droplets"])
def test_a_create_whose_answer_is_lost_is_found_and_never_resent(cloud, rehearse, path, status):
    cloud.fault("POST", f"/{path}$", status, after=True, when=lambda request: request.json())
    run = rehearse(disk="1TB")
    assert (run.launch().status, len(cloud.meter.billing())) == ("provisioning", 2)
    receipt = run.destroy()
    assert (receipt.leftovers, cloud.contents()) == ((), {})
    sent = [request.json()["name"] for request in cloud.server.seen("POST", f"/{path}$") if request.json()]
    assert sent == [request.name for request in run.record.requests()]
    assert len(receipt.attempts) == len(cloud.droplets.ever)
    assert abs(receipt.cost.total_usd - cloud.meter.total()) < Decimal("0.01")


def test_a_droplet_stuck_in_its_build_is_never_reported_gone(cloud, rehearse, monkeypatch):
    monkeypatch.setattr("dayfly.stacks.attempts.inventory.REMOVAL_LIMIT", 2 * ERROR_LIMIT)
    cloud.droplets.building = True
    run = rehearse()
    with pytest.raises(StillBillingError, match="still running"):
        run.launch()
    (leftover,) = run.destroy().leftovers
    assert "still running" in leftover.why
    cloud.droplets.build(cloud.droplets.only())
    receipt = run.destroy()
    assert (receipt.leftovers, cloud.contents()) == ((), {})
    assert abs(receipt.cost.total_usd - cloud.meter.total()) < Decimal("0.01")


def test_destroy_outlasts_a_volume_that_is_still_attached(cloud, rehearse):
    run = rehearse(gpu="RTX 4000 Ada", disk="2TB")
    run.launch()
    Clock().sleep(3600)
    attached = cloud.fault("DELETE", "/volumes/", 409, "attached volume cannot be deleted", times=2)
    receipt = run.destroy()
    assert (attached.hits, receipt.leftovers, cloud.contents()) == (2, (), {})
    for item in receipt.cost.items:
        assert abs(item.usd - cloud.meter.total(item.kind)) < Decimal("0.005")
    assert [(item.kind, round(item.usd, 1)) for item in receipt.cost.items] == [
        ("compute", Decimal("0.8")),
        ("volume", Decimal("0.3")),
    ]


@pytest.mark.parametrize(
    ("method", "status"), [("DELETE", 500), ("DELETE", 204), ("GET", 429), ("GET", None)]
)
def test_destroy_outlasts_a_passing_fault(cloud, rehearse, method, status):
    run = rehearse()
    run.launch()
    fault = cloud.fault(method, "/droplets", status, times=2)  # a 204 that deletes nothing has been seen too
    assert (run.destroy().leftovers, fault.hits, cloud.contents()) == ((), 2, {})


def test_a_refused_delete_leaves_the_firewall_up_and_names_the_droplet(cloud, rehearse):
    run = rehearse()
    run.launch()
    cloud.api.tokens[cloud.token].remove("droplet:delete")
    (leftover,) = run.destroy().leftovers
    assert (leftover.id, len(cloud.firewalls.live)) == (str(cloud.droplets.only().id), 1)
    assert "lacks a scope" in leftover.why


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, "<html>maintenance</html>"),
        (200, {}),
        (200, {"droplets": [], "meta": {"total": 1}}),
        (200, {"droplets": [{"id": 1}], "meta": {"total": 1}}),
        (404, {"id": "not_found", "message": "The resource you were accessing could not be found."}),
        (502, ""),
    ],
)
def test_an_answer_that_is_not_understood_is_never_gone(cloud, rehearse, status, body):
    run = rehearse()
    run.launch()
    cloud.server.fault("GET", "/droplets$", status, body, times=math.inf)
    with pytest.raises(ProviderError):
        inventory_of(run.request).status_of(run.request)


def test_another_teams_token_cannot_declare_a_run_clean(cloud, rehearse):
    run = rehearse()
    run.launch()
    cloud.foreign_tokens.add(cloud.token)
    for kind in ("droplets", "volumes"):
        cloud.server.fault("GET", f"/{kind}$", 200, {kind: [], "meta": {"total": 0}}, times=math.inf)
    (leftover,) = run.destroy().leftovers
    assert "team `Training`" in leftover.why


def test_a_renamed_droplet_on_a_later_page_is_found(cloud, rehearse):
    other, run = rehearse(), rehearse()
    other.launch()
    run.launch()
    cloud.api.largest_page = 1
    cloud.droplets.ever[1].request["name"] = "renamed"
    run.destroy()
    assert cloud.contents()["droplets"] == [other.request.name]


def test_a_droplet_that_is_off_bills_until_it_is_removed(cloud, rehearse, monkeypatch):
    monkeypatch.delenv("DAYFLY_MACHINE_DIGITALOCEAN_TOKEN")
    run = rehearse()
    run.launch()
    cloud.booter.guests[0].poweroff()
    Clock().sleep(7200)
    receipt = run.watch()
    assert (receipt.reason, cloud.contents()) == ("setup_failed", {})
    assert abs(receipt.cost.total_usd - cloud.meter.total()) < Decimal("0.01") < 8 < receipt.cost.total_usd


def test_a_spot_droplet_that_vanishes_was_reclaimed(cloud, rehearse):
    run = rehearse(gpu="MI350X", market="spot")
    run.launch()
    run.record.write(attempt_key(1, HEARTBEAT), Heartbeat(at=now(), phase="running"))
    cloud.droplets.destroy(cloud.droplets.only())
    assert [attempt.reason for attempt in run.launch().attempts] == ["provider_reclaimed", None]


def test_a_volume_that_outlives_its_droplet_does_not_bill_for_the_gpu(cloud, rehearse):
    run = rehearse(gpu="MI350X", market="spot", disk="2TB")
    run.launch()
    Clock().sleep(600)
    run.record.write(attempt_key(1, HEARTBEAT), Heartbeat(at=Clock().now(), phase="running"))
    cloud.droplets.destroy(cloud.droplets.only())
    Clock().sleep(7200)
    receipt = run.destroy()
    assert (len(receipt.cost.items), cloud.contents()) == (2, {})
    for item in receipt.cost.items:
        assert abs(item.usd - cloud.meter.total(item.kind)) < Decimal("0.01")


def test_a_droplet_that_goes_without_a_word_is_billed_for_as_long_as_it_was_seen(cloud, rehearse):
    cloud.fault("GET", "actions$", 500, times=math.inf)
    run = rehearse()
    run.launch()
    Clock().sleep(600)
    run.heard.busy = lambda text: cloud.droplets.destroy(cloud.droplets.only())  # after the first look
    receipt = run.watch()
    assert receipt.reason == "setup_failed"
    assert abs(receipt.cost.total_usd - cloud.meter.total()) < Decimal("0.02") < cloud.meter.total() / 30


@pytest.mark.parametrize(("later", "pages"), [(0, 1), (450, 3)])
def test_a_droplet_that_goes_unwatched_is_billed_until_its_destroy_action(cloud, rehearse, later, pages):
    run = rehearse()
    run.launch()
    droplet = cloud.droplets.only()
    Clock().sleep(600)
    cloud.droplets.destroy(droplet)
    Clock().sleep(7200)
    cloud.log_action("destroy", droplet.id, resource_type="image")
    cloud.log_action("destroy", droplet.id, status="errored")
    for other in range(later):
        cloud.log_action("destroy", other)
    receipt = run.watch()
    two_seconds = 2 * receipt.cost.hourly_usd / 3600  # the API cuts the start and the end to whole ones
    assert abs(receipt.cost.total_usd - cloud.meter.total()) < two_seconds < cloud.meter.total() / 250
    assert run.record.state().attempts[0].end.unseen_seconds == 0
    assert len(cloud.server.seen("GET", "actions$")) == pages


def test_actions_from_before_the_run_are_not_read(cloud, rehearse):
    for other in range(900):
        cloud.log_action("create", other)
    Clock().sleep(60)
    run = rehearse()
    run.launch()
    cloud.droplets.destroy(cloud.droplets.only())
    del cloud.actions[-1]
    Clock().sleep(60)  # an end that is in doubt is asked about more than once
    assert run.watch().reason == "setup_failed"
    assert {request.query["page"] for request in cloud.server.seen("GET", "actions$")} == {"1"}
