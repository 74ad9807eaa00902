"""Creates one instance. The request is never sent twice."""

import contextlib
from typing import Any

from dayfly.components.failures import Refused
from dayfly.components.verda import credentials, inventory, ownership, status
from dayfly.components.verda.api import Api, polls
from dayfly.components.verda.availability import Availability
from dayfly.components.verda.wire import Balance, Named
from dayfly.errors import ProviderError, Refusal, UsageError
from dayfly.market.cost import format_excess, usd, volume_rate
from dayfly.record.formats import AttemptRequest

_LATE_SECONDS = 30  # for an instance to show up after its create's answer was lost
_PLACING_SECONDS = 180
_PLACING = ("new", "ordered", "validating")
_OTHER_PROJECT = (
    f"{credentials.MACHINE}_* belongs to another Verda project",
    "Make it in the project of the launcher's credential.",
)


def recheck(api: Api, request: AttemptRequest) -> None:
    """The offer may be hours old."""
    offer, available = request.offer, Availability(api)
    kind = next((kind for kind in available.types if kind.instance_type == offer.instance_type), None)
    price = available.in_stock(kind, offer.market).get(offer.region) if kind else None
    if price is None:
        what = f"{offer.market} {offer.instance_type} in {offer.region} is sold out at Verda"
        raise ProviderError(what, code="capacity_unavailable")
    if "volume" in offer.rates:
        price += volume_rate(available.volume_usd_gb_month, offer.disk_gb or 0)
    if request.max_hourly_usd is not None and usd(price) > usd(request.max_hourly_usd):
        asked, limit = format_excess(price, request.max_hourly_usd)
        what = f"Verda now asks ${asked} an hour with the volume, over the limit of ${limit}"
        raise ProviderError(what, code="price_limit")


def machines_end_themselves(api: Api) -> bool:
    """Whether a machine credential is set. Raises if it could not delete a machine of this project."""
    if (credential := credentials.machine()) is None:
        return False
    machine = Api(credential)
    machine.one("balance", Balance)
    ours, theirs = inventory.project_of(api), inventory.project_of(machine)
    if ours and theirs and ours != theirs:
        raise UsageError(*_OTHER_PROJECT)
    return True


def require_one_project(name: str) -> None:
    """The sure test, once the script exists: a project that has rented nothing yet does not name itself."""
    credential = credentials.machine()
    if credential and not any(
        ownership.owns(name, s) for s in Api(credential).every("scripts", Named, name=name)
    ):
        raise ProviderError(*_OTHER_PROJECT, code="credentials_rejected")


def kept_volume(api: Api, kept_name: str) -> str:
    """Its id, once it is free to boot from."""
    for _ in polls(60):
        volume = next(iter(inventory.volumes(api, kept_name)), None)
        if volume is None:
            raise ProviderError(f"Verda no longer has the volume of {kept_name}")
        if volume.status == "detached":
            return volume.id
        if volume.status == "attached":
            break
    holder = min(volume.holders, default="unknown") if volume else "unknown"
    raise ProviderError(f"the kept volume is attached to another machine, {holder}", "Detach it there.")


def buy(api: Api, name: str, request: dict[str, Any]) -> str:
    """The instance's id, once Verda has found it a host."""
    try:
        identifier = api.create("instances", request)
    except ProviderError as error:
        if not isinstance(error, Refused) or (error.status >= 500 and error.code is None):
            _await_listing(api, name)
        raise
    for _ in polls(_PLACING_SECONDS):
        try:
            instance = next((i for i in inventory.instances(api, name) if i.id == identifier), None)
        except ProviderError:
            continue  # it is bought, and an error now would only throw it away
        if instance and instance.status in status.FAILED:
            said = [event.error_message for event in status.journal(api, instance) if event.error_message]
            why = ", ".join([instance.status, *said])
            code: Refusal = "quota_exceeded" if "quota" in why.lower() else "capacity_unavailable"
            raise ProviderError(f"Verda could not set up the instance: {why}", code=code)
        if instance.status not in _PLACING if instance else _is_gone(api, name):
            break
    return identifier


def _is_gone(api: Api, name: str) -> bool:
    with contextlib.suppress(ProviderError):
        return bool(inventory.discontinued(api, name))
    return False


def _await_listing(api: Api, name: str) -> None:
    """The create may have worked. Teardown comes next, and must find it before it deletes the script."""
    for _ in polls(_LATE_SECONDS):
        with contextlib.suppress(ProviderError):
            if inventory.instances(api, name):
                return
