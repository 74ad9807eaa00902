"""What the emulators assume where a vendor documents nothing, and how a real account can settle it."""

import json
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Literal

from report import Outcome

from dayfly.components import registry
from dayfly.components.aws import api as aws
from dayfly.components.aws import volume
from dayfly.components.digitalocean import api as digitalocean
from dayfly.components.failures import Refused
from dayfly.components.gcp import account
from dayfly.components.runpod import api as runpod
from dayfly.components.runpod import inventory as pods
from dayfly.components.vast import api as vast
from dayfly.components.verda import api as verda
from dayfly.components.verda import inventory as verda_inventory
from dayfly.market.cost import HOURS_A_MONTH
from dayfly.market.listing import Wanted
from dayfly.record.run_record import RunRecord
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.prepare.providers import job_request

# Just after the launch, once the machine has ended its bill, once its volume is kept, or after `recover`.
Moment = Literal["launched", "ended", "kept", "recovered"]


@dataclass(frozen=True)
class Assumption:
    claim: str
    when: Moment
    look: Callable[[RunRecord], Outcome]


def proven(_: RunRecord) -> Outcome:
    """The run could not have come this far otherwise."""
    return True, ""


def unprovable(why: str) -> Callable[[RunRecord], Outcome]:
    return lambda _: (None, f"not checked, since {why}")


def price_list(record: RunRecord) -> Outcome:
    offer = record.requests()[-1].offer
    answer = registry.provider(offer.provider).live_prices().prices(Wanted(regions=(offer.region,)))
    wanted = offer.instance_type, offer.region, offer.market
    listed = [
        row.usd_hour for row in answer.listings if (row.instance_type, row.region, row.market) == wanted
    ]
    booked = offer.rates["compute"]
    holds = bool(listed) and abs(listed[0] - booked) <= booked / 20
    return holds, "; ".join([f"${listed[0]} against ${booked}" if listed else "no price", *answer.notes])


def volume_prices(_: RunRecord) -> Outcome:
    agrees = {}
    for region in volume.USD_GB_MONTH:
        terms = {"volumeApiName": "gp3", "regionCode": region}
        filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in terms.items()]
        answer = aws.call("pricing", "us-east-1", "get_products", ServiceCode="AmazonEC2", Filters=filters)
        usd = {
            rate["unit"].lower(): Decimal(rate["pricePerUnit"]["USD"])
            for product in map(json.loads, answer["PriceList"])
            for term in product["terms"]["OnDemand"].values()
            for rate in term["priceDimensions"].values()
        }
        if usd:
            listed = 100 * usd["gb-mo"] + 1000 * usd["iops-mo"] + 875 * usd["gibps-mo"] / 1024
            assumed = volume.hourly_usd(region, 100, 1000, 4000) * HOURS_A_MONTH
            agrees[region] = abs(assumed - listed) <= listed / 20
    evidence = ", ".join(region if holds else f"NOT {region}" for region, holds in agrees.items())
    return bool(agrees) and all(agrees.values()), evidence


def quota_in_use(record: RunRecord) -> Outcome:
    request = record.requests()[-1]
    seen = inventory_of(request).status_of(request)
    findings = registry.provider("gcp").check(job_request(record.run.spec, "gcp"), request.offer)
    uses = (re.search(r"\w+_GPUS in \S+: (\d+) of", one.detail) for one in findings)
    if not ((use := next(filter(None, uses), None)) and seen and seen.state == "running"):
        return None, "its use is not reported, or the VM had gone already"
    return int(use[1]) > 0, use[0].partition(":")[0]


def missing_account(record: RunRecord) -> Outcome:
    offer = record.requests()[-1].offer
    for email in account.emails(offer, f"dayfly-{secrets.token_hex(6)}-1").values():
        account.delete(offer.place["project"], email)
        return True, ""
    return None, "the run has your own account"


def missing_ask(_: RunRecord) -> Outcome:
    try:
        made = vast.rent(SimpleNamespace(id=1), {"client_id": "me", "image": "ubuntu", "disk": 10})
    except Refused as refusal:
        return vast.is_taken(refusal), f"{refusal.status} {refusal.message}"
    vast.destroy(made)
    return None, "Vast has an ask with the id 1"


def remembered(record: RunRecord) -> Outcome:
    request = record.requests()[-1]
    seen = inventory_of(request).status_of(request)
    return bool(seen and seen.ended_at), ""


def actions_in_order(_: RunRecord) -> Outcome:
    actions = digitalocean.Api.launcher().call("GET", "actions").json()["actions"]
    times = [action["started_at"] for action in actions]
    return len(times) > 1 and times == sorted(times, reverse=True), f"{len(times)} actions"


def volumes_everywhere(_: RunRecord) -> Outcome:
    listed = digitalocean.Api.launcher().call("GET", "regions", params={"per_page": 200}).json()["regions"]
    features = {region["slug"]: region["features"] for region in listed}
    wanted = {row.region for row in registry.provider("digitalocean").listed(Wanted())} - {""}
    if lacking := sorted(name for name in wanted & set(features) if "storage" not in features[name]):
        return False, f"not {', '.join(lacking)}"
    hidden = sorted(wanted - set(features))
    return (None, f"this team cannot see {', '.join(hidden)}") if hidden else (True, "")


def stop_time(record: RunRecord) -> Outcome:
    if not runpod.machine_key():  # the launch has then insisted on it
        return True, ""
    found = pods.named(record.requests()[-1].name)
    return (found[0].stop_at is not None, "") if found else (None, "the pod had gone already")


def own_key(_: RunRecord) -> Outcome:
    return (None, f"unset {runpod.MACHINE_KEY} to find out") if runpod.machine_key() else (True, "")


def paging(_: RunRecord) -> Outcome:
    page = runpod.Api.launcher().call("GET", "pods").json()
    return "hasNextPage" in page["pagination"], ""


def out_of_the_trash(record: RunRecord) -> Outcome:
    api, name = verda.Api.launcher(), record.requests()[-1].name
    (before,) = verda_inventory.volumes(api, name)
    api.delete(f"volumes/{before.id}", {"is_permanent": False})
    if not any(before.id in api.call("GET", "volumes/trash").text for _ in verda.polls(120)):
        return False, "it did not reach the trash"
    api.call("PUT", "volumes", json={"action": "restore", "id": before.id})
    for _ in verda.polls(120):
        for after in verda_inventory.volumes(api, name):
            if after.status == "detached":
                return (after.id, after.name, after.tag_values) == (
                    before.id,
                    before.name,
                    before.tag_values,
                ), ""
    return False, "it did not come back"


def trash_is_empty(record: RunRecord) -> Outcome:
    name, trash = record.requests()[0].name, verda.Api.launcher().call("GET", "volumes/trash").json()
    return not any(name in one["name"] and not one.get("is_permanently_deleted") for one in trash), ""


def vast_funds() -> Decimal:
    user = vast.user()
    return (user.credit or Decimal(0)) + (user.balance or 0)


FUNDS: dict[str, Callable[[], Decimal]] = {
    "runpod": lambda: Decimal(
        str(runpod.Api.launcher().call("GET", "billing/balance").json()["balanceAmount"])
    ),
    "vast": vast_funds,
    "verda": lambda: Decimal(str(verda.Api.launcher().call("GET", "balance").json()["amount"])),
}
_SCRIPT_FITS = Assumption("the startup script fits in the machine's variables", "ended", proven)
_FINDS_VOLUME = Assumption("a recovery machine finds the kept volume's device", "recovered", proven)
ASSUMPTIONS: dict[str, list[Assumption]] = {
    "aws": [
        Assumption("the Price List API has the price that was booked", "ended", price_list),
        Assumption("a volume's speed has the assumed price in each region", "ended", volume_prices),
        _FINDS_VOLUME,
    ],
    "gcp": [
        Assumption("the VM draws on the quota that `check` reads", "launched", quota_in_use),
        Assumption("deleting a missing service account counts as done", "ended", missing_account),
        Assumption("an H100 machine boots from a Hyperdisk", "ended", unprovable("that costs over $1")),
        Assumption("the billing SKUs add up to the price that was booked", "ended", price_list),
        _FINDS_VOLUME,
    ],
    "digitalocean": [
        Assumption("every GPU region has volumes", "launched", volumes_everywhere),
        Assumption("the list of actions is newest first", "ended", actions_in_order),
        Assumption("a spot reclaim is in that list", "ended", unprovable("nobody can cause one")),
        _FINDS_VOLUME,
    ],
    "runpod": [
        Assumption("a pod shows its stop time", "launched", stop_time),
        Assumption("the list of pods says whether it has a next page", "launched", paging),
        _SCRIPT_FITS,
        Assumption("a pod's own key may delete it", "ended", own_key),
        Assumption("we know the wording for no capacity", "ended", unprovable("a request may be granted")),
    ],
    "vast": [_SCRIPT_FITS, Assumption("we know the wording for an ask that is gone", "ended", missing_ask)],
    "verda": [
        Assumption("a startup script of this size is accepted", "ended", proven),
        Assumption("a deleted instance keeps its tags", "ended", remembered),
        Assumption("a power-off shows as `offline`", "ended", unprovable("that machine would bill on")),
        Assumption("a volume comes back from the trash with its id, name and tags", "kept", out_of_the_trash),
        Assumption("a startup script also runs on a used volume", "recovered", proven),
        Assumption("a permanent delete leaves nothing in the trash", "recovered", trash_is_empty),
    ],
}
