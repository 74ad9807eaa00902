"""Refused creates, lost answers and teardowns that meet resistance."""

import json
import math
import os
import secrets
from decimal import Decimal

import pytest

from dayfly.components import machine_keys
from dayfly.components.verda.api import Api
from dayfly.errors import ProviderError
from dayfly.plan.receipt import exit_code
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.reporter import Clock
from tests.clouds.rig.lint import check_user_data

pytestmark = pytest.mark.usefixtures("skipping_clock")
H100 = "1H100.80S.30V"


def creates(cloud):
    return [request.json()["location_code"] for request in cloud.server.seen("POST", "instances$")]


def a_strangers_machine(cloud, **changes):
    key = cloud.add_key("theirs", "ssh-ed25519 AAAA")
    request = {"instance_type": "CPU.4V.16G", "image": "24.04.base", "location_code": "FIN-01"}
    return cloud.instances.create(
        request | {"hostname": "web", "description": "web", "ssh_key_ids": [key]} | changes
    )


def agrees_with_the_meter(cloud, receipt, seconds=20):
    hourly = max(instance.price for instance in cloud.instances.ever.values())
    return abs(receipt.cost.total_usd - cloud.meter.total()) <= hourly * seconds / 3600


def test_the_script_has_room_for_the_longest_session_token(cloud, rehearse, monkeypatch):
    access = {"kind": "keys", "id": "id", "secret": "secret", "token": secrets.token_urlsafe(3000)}
    monkeypatch.setattr(machine_keys, "access", lambda *_: access)
    rehearse().launch()
    assert len(cloud.instances.last.script) > len(access["token"]) + 10_000


@pytest.mark.slow
def test_the_order_has_the_marks_the_users_key_and_no_launcher_secret(cloud, rehearse):
    key = cloud.add_key("laptop", "ssh-ed25519 AAAA")
    run = rehearse({"ssh_key_id": key}, gpu="H100:8", tags=dict.fromkeys("Abcdefg", "x" * 200))
    run.launch()
    instance = cloud.instances.last
    assert (instance.request["ssh_key_ids"], len(instance.tags), len(instance.volume["tags"])) == (
        [key],
        9,
        9,
    )
    scripts = "".join(check_user_data(instance.script))
    assert cloud.machine[1] in scripts
    assert cloud.launcher[1] not in scripts and os.environ["AWS_SECRET_ACCESS_KEY"] not in scripts
    state = json.dumps([(resource.inputs, resource.outputs) for resource in run.stack.resources])
    assert "jupyter" not in state and cloud.launcher[1] not in state
    Clock().sleep(3600)
    receipt = run.destroy()
    assert agrees_with_the_meter(cloud, receipt) and 41 < receipt.cost.total_usd < 43
    assert cloud.contents() == {"keys": ["laptop"]}


@pytest.mark.slow
def test_each_way_to_have_no_capacity_gives_way_to_the_next_offer(cloud, rehearse):
    run = rehearse(market="spot-or-on-demand")
    cloud.shop.stock.remove((H100, "FIN-01", True))
    cloud.fault("POST", "instances$", 503, "No capacity available")
    cloud.fault("GET", "instance-types", 500, times=2)
    cloud.instances.failures = ["no_capacity"]
    (attempt,) = run.launch().attempts
    assert (creates(cloud), attempt.market) == (["FIN-02", "FIN-03", "FIN-01"], "on-demand")
    assert (len(run.destroy().attempts), cloud.contents()) == (1, {})


@pytest.mark.parametrize(
    ("status", "message", "refusal"),
    [
        (403, "GPU quota exceeded", "quota_exceeded"),
        (400, "Instance limit reached", "quota_exceeded"),
        (402, "Insufficient funds", "quota_exceeded"),
        (429, "Rate limit exceeded", "capacity_unavailable"),
        (400, "No capacity available", "capacity_unavailable"),
        (500, "Not enough resources to deploy this instance", "capacity_unavailable"),
        (504, "Time limit reached", None),
    ],
)
def test_refusals_are_told_apart(cloud, status, message, refusal):
    cloud.fault("POST", "instances$", status, message)
    with pytest.raises(ProviderError) as raised:
        Api.launcher().create("instances", {})
    assert (raised.value.code, len(cloud.server.seen("POST", "instances"))) == (refusal, 1)


@pytest.mark.parametrize(
    ("status", "message", "reason"),
    [
        (503, "No capacity available", "capacity_unavailable"),
        (None, "error:GPU_QUOTA_EXCEEDED", "quota_exceeded"),
    ],
)
def test_a_run_that_is_refused_costs_nothing_and_leaves_nothing(cloud, rehearse, status, message, reason):
    if status:
        cloud.fault("POST", "instances$", status, message)
    else:
        cloud.instances.failures = [message]
    receipt = rehearse(regions=["FIN-01"]).watch()
    assert (receipt.reason, exit_code(receipt), receipt.cost.total_usd) == (reason, 3, 0)
    assert cloud.contents() == {}


@pytest.mark.parametrize("risen", ["the GPU", "the volume"])
def test_a_price_that_has_risen_since_the_plan_buys_nothing(cloud, rehearse, risen):
    run = rehearse(regions=["FIN-01"], limits={"price": "5.30"})
    if risen == "the GPU":
        cloud.shop.set_price(H100, "5.29")
    else:
        cloud.shop.usd_gb_month = Decimal(1)
    assert (run.watch().reason, creates(cloud), cloud.contents()) == ("price_limit", [], {})


@pytest.mark.slow
def test_a_machine_that_turns_out_dearer_than_quoted_goes_at_once_and_is_on_the_receipt(cloud, rehearse):
    cloud.shop.set_price(H100, "0.95")
    cloud.instances.charged, cloud.instances.provisioning_seconds = "1.52", 120
    receipt = rehearse(regions=["FIN-01"], limits={"price": "1.00"}).watch()
    assert (receipt.reason, len(receipt.attempts), cloud.contents()) == ("price_limit", 1, {})
    assert agrees_with_the_meter(cloud, receipt) and Decimal("0.05") < receipt.cost.total_usd < Decimal("0.1")


@pytest.mark.parametrize(
    ("path", "status"), [("scripts", 500), ("ssh-keys", None), ("instances", 503), ("instances", None)]
)
def test_a_create_whose_answer_is_lost_is_found_and_never_resent(cloud, rehearse, path, status):
    stranger = a_strangers_machine(cloud)
    theirs = cloud.contents()
    cloud.instances.unlisted_seconds = 10
    cloud.fault("POST", f"/{path}$", status, after=True)
    run = rehearse()
    assert (run.launch().status, len(cloud.instances.live)) == ("provisioning", 2)
    receipt = run.destroy()
    assert (receipt.leftovers, cloud.contents()) == ((), theirs)
    assert (len(cloud.server.seen("POST", f"/{path}$")), stranger.status) == (2, "running")
    assert len(receipt.attempts) == len(cloud.instances.ever) - 1


def test_an_answer_that_is_not_understood_is_never_gone(cloud, rehearse):
    run = rehearse()
    run.launch()
    for status, body in [
        (200, {"success": False}),
        (200, "<html>maintenance</html>"),
        (200, [{"id": "1"}]),
        (204, b""),
        (404, {"code": "not_found", "message": "Not found"}),
        (502, ""),
    ]:
        fault = cloud.server.fault("GET", "instances$", status, body, times=math.inf)
        with pytest.raises(ProviderError):
            inventory_of(run.request).status_of(run.request)
        fault.clear()
    assert (len(run.launch().attempts), len(creates(cloud))) == (1, 1)


@pytest.mark.slow
def test_a_delete_that_is_refused_for_twenty_minutes_is_tried_until_it_works(cloud, rehearse, monkeypatch):
    skip = Clock.sleep
    monkeypatch.setattr(Clock, "sleep", lambda clock, seconds: skip(clock, seconds * 20))
    cloud.instances.provisioning_seconds, cloud.instances.deleting_seconds = 1200, 60
    run = rehearse()
    run.launch()
    receipt = run.destroy()
    assert [request.status for request in cloud.server.seen("PUT")][-2:] == [400, 202]
    assert (receipt.leftovers, cloud.contents()) == ((), {})
    assert agrees_with_the_meter(cloud, receipt) and receipt.cost.total_usd > Decimal("1.7")


@pytest.mark.slow
def test_a_delete_that_never_works_is_never_reported_clean(cloud, rehearse):
    run = rehearse()
    run.launch()
    failed = [{"instanceId": cloud.instances.last.id, "status": "error", "error": "Host is unreachable"}]
    cloud.server.fault("PUT", "instances", 207, failed, times=math.inf)
    (leftover,) = run.destroy().leftovers
    assert leftover.id == cloud.instances.last.id and "Host is unreachable" in leftover.why


def test_an_eviction_just_before_the_delete_counts_as_gone(cloud, rehearse):
    run = rehearse(market="spot")
    run.launch()
    cloud.fault("PUT", "instances", 500, when=lambda _: cloud.instances.evict(cloud.instances.last))
    assert (run.destroy().leftovers, cloud.contents()) == ((), {})
    assert [request.status for request in cloud.server.seen("PUT")] == [400]


@pytest.mark.parametrize("ends_itself", [True, False])
@pytest.mark.slow
def test_an_evicted_machine_is_replaced_and_billed_up_to_its_eviction(cloud, rehearse, request, ends_itself):
    if not ends_itself:
        request.getfixturevalue("no_machine_credential")
    run = rehearse(market="spot")
    run.launch()
    Clock().sleep(600)
    cloud.instances.evict(cloud.instances.last)
    assert bool(cloud.meter.billing()) != ends_itself
    Clock().sleep(7200)
    assert [attempt.reason for attempt in run.launch().attempts] == ["provider_reclaimed", None]
    assert {kind: len(names) for kind, names in cloud.contents().items()} == dict.fromkeys(
        ("instances", "volumes", "scripts", "keys"), 1
    )
    assert agrees_with_the_meter(cloud, run.destroy(), seconds=60) and cloud.contents() == {}


def test_a_script_that_cannot_be_deleted_is_reported_and_holds_up_nothing_that_bills(cloud, rehearse):
    run = rehearse()
    run.launch()
    (script,) = cloud.scripts
    fault = cloud.fault("DELETE", "scripts", 500, times=math.inf)
    receipt = run.destroy()
    assert (exit_code(receipt), cloud.meter.billing()) == (5, [])
    assert f"script {script} could not be deleted, and holds credentials" in receipt.leftovers[-1].why
    assert "delete it in Verda's console" in receipt.leftovers[-1].why
    assert (receipt.leftovers[0].kind, receipt.leftovers[0].id) == ("startup script", script)
    fault.clear()
    assert (run.destroy().leftovers, cloud.contents()) == ((), {})


def test_find_all_finds_a_lone_script_and_trash_that_tidy_then_removes(cloud, rehearse):
    run = rehearse()
    run.launch()
    cloud.instances.delete(cloud.instances.last)
    inventory, installation = inventory_of(run.request), run.record.store.installation
    assert cloud.contents().keys() == {"trash", "scripts", "keys"}
    (found,) = inventory.find_all(installation, [])
    assert (found.name, found.run_id, found.offer.hourly_usd) == (run.request.name, run.record.run_id, 0)
    # Whether the trash goes on listing what was deleted for good is not documented.
    purged = [cloud.volumes.trash[0] | {"is_permanently_deleted": True}]
    cloud.server.fault("GET", "trash", 200, purged, times=math.inf, when=lambda _: not cloud.volumes.trash)
    inventory.remove_free_resources(run.request.model_copy(update={"offer": found.offer}))
    assert (cloud.contents(), inventory.find_all(installation, [])) == ({}, [])


@pytest.mark.usefixtures("no_machine_credential")
@pytest.mark.slow
def test_an_instance_that_is_off_bills_until_it_is_removed(cloud, rehearse):
    run = rehearse()
    run.launch()
    cloud.instances.last.guest.poweroff()
    Clock().sleep(7200)
    receipt = run.watch()
    assert (receipt.reason, cloud.contents()) == ("setup_failed", {})
    assert agrees_with_the_meter(cloud, receipt) and receipt.cost.total_usd > 10
