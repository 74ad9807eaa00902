"""An attempt's VM and disk in Compute Engine. How a deleted VM ended is read from the zone's operations."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

from dayfly.components import pricing, tags
from dayfly.components.contract import Inventory
from dayfly.components.failures import Refused, login_as_usage
from dayfly.components.gcp import access, account, api, free_resources, offers
from dayfly.components.gcp.api import Json
from dayfly.components.gcp.disk import Disk
from dayfly.components.gcp.instance import MODELS, labels_of
from dayfly.components.gcp.options import WITH_NODES, region_of
from dayfly.components.tags import FoundMachine
from dayfly.errors import ProviderError, UsageError
from dayfly.market.offer import Market, Offer
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record.formats import AttemptRequest
from dayfly.spec.model import Location

Cause = Literal["reclaimed", "deadline", "itself"]
_LEAVING = ("STOPPING", "DEPROVISIONING")
_BUSY = ("resourceNotReady", "resourceInUseByAnotherResource")
_ENDINGS: dict[str, Cause | None] = {
    "compute.instances.preempted": "reclaimed",
    "compute.instances.terminateOnHostMaintenance": "reclaimed",
    "compute.instances.deferredDelete": "deadline",
    "compute.instances.guestTerminate": "itself",
    "compute.instances.hostError": None,
    "delete": None,
    "stop": None,
}


class GcpInventory(Inventory):
    remembers_seconds = 3600  # operations are kept for at least that long

    def status_of(self, request: AttemptRequest) -> MachineStatus | None:
        with _understood(f"answer about {request.name}"):
            return _machine_status(request)

    def remove(self, request: AttemptRequest, discard: bool = False) -> None:
        try:
            with _understood(f"answer about {request.name}"):
                _remove(request, discard)
        except Refused as error:
            # Deleting a large VM takes minutes, and until then its parts are busy. The caller comes back.
            if error.status != 409 and error.vendor_code not in _BUSY:
                raise

    def keep(self, request: AttemptRequest, run_id: str) -> None:
        """A disk cannot be renamed, so the run's name is a label."""
        with _understood(f"answer about {request.name}"):
            if disk := api.find("compute", _disk_path(request)):
                labels = disk["labels"] | labels_of({tags.KEEP: "yes", tags.RUN: run_id})
                if labels != disk["labels"]:
                    body = {"labels": labels, "labelFingerprint": disk["labelFingerprint"]}
                    api.change(f"{_disk_path(request)}/setLabels", body)
                _spare(request, api.find("compute", api.instance_path(request.offer, request.name)))

    def other_accounts(self, storage: Location, launched: Sequence[Offer]) -> list[Offer]:
        return list(launched)  # each names its project

    def find_all(self, installation: str, known: Sequence[Offer]) -> list[FoundMachine]:
        """Searches every zone of the default project, and of those in which runs were launched."""
        with _understood("list of VMs and disks"), login_as_usage():
            return [one for project in _projects(known) for one in _in_project(installation, project, known)]

    def remove_attempt_resources(self, request: AttemptRequest) -> None:
        free_resources.remove_of_machine(request)

    def remove_free_resources(self, request: AttemptRequest) -> None:
        try:
            free_resources.remove_of_machine(request)
        finally:
            with _understood("list of VMs"):
                free_resources.remove_of_run(request)


@contextlib.contextmanager
def _understood(what: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ProviderError(f"Google's {what} is not understood: {error!r}") from None


def _disk_path(request: AttemptRequest) -> str:
    return api.disk_path(request.offer, request.name)


def _has_keep_label(disk: Json | None) -> bool:
    return disk is not None and tags.KEEP in disk.get("labels", {})


def _remove(request: AttemptRequest, discard: bool) -> None:
    path = api.instance_path(request.offer, request.name)
    instance, disk = api.find("compute", path), api.find("compute", _disk_path(request))
    kept = _has_keep_label(disk) and not discard
    if instance is not None:
        if kept:
            _spare(request, instance)
        if instance["status"] not in _LEAVING:
            api.find("compute", path, "DELETE")
    elif disk is not None and not kept:
        if others := [user for user in disk.get("users", ()) if not user.endswith(path)]:
            what = f"the disk {request.name} is attached to {api.last(others[0])}"
            raise ProviderError(what, "Detach it, and try again.")
        api.find("compute", _disk_path(request), "DELETE")


def _spare(request: AttemptRequest, instance: Json | None) -> None:
    for disk in instance.get("disks", ()) if instance else ():
        if disk["autoDelete"] and disk["source"].endswith(_disk_path(request)):
            path = f"{api.instance_path(request.offer, request.name)}/setDiskAutoDelete"
            api.change(path, autoDelete=False, deviceName=disk["deviceName"])


def _machine_status(request: AttemptRequest) -> MachineStatus | None:
    name, path = request.name, api.instance_path(request.offer, request.name)
    instance = api.find("compute", path)
    if instance is not None and instance["status"] not in api.STOPPED:
        return _alive(name, instance)
    disk = api.find("compute", _disk_path(request))
    left, to_keep = instance or disk, _has_keep_label(disk)
    insert, endings = _history(request, instance)
    if left is None and insert is None:
        return None
    if left is None and insert and insert["status"] != "DONE" and not endings:
        return MachineStatus(id=name, name=name, state="pending")  # Google may yet carry out the order
    failure = insert and api.failure_of(insert)
    started = (instance or {}).get("lastStartTimestamp") or (insert and not failure and insert.get("endTime"))
    ends = [(instance or {}).get("lastStopTimestamp"), *(op.get("endTime") for op in endings)]
    kept = to_keep and instance is None
    powered_off = any(op["operationType"] == "compute.instances.guestTerminate" for op in endings[:1])
    unexplained = bool(instance) and not endings  # without its operations, nothing says why a VM stopped
    labels = (disk or {}).get("labels", {})
    volume_left = disk is not None and disk.get("status") != "DELETING"
    return MachineStatus(
        id=name,
        name=name,
        state="gone" if left is None else "kept" if kept else "stopped",
        started_at=_time(started) if started else None,
        ended_at=min(map(_time, filter(None, ends)), default=None),
        cause=_cause(request, endings[0]) if endings else None,
        detail=f"it is in {request.offer.zone}" if kept else failure or None,
        volume=name if to_keep else None,
        untagged=volume_left
        and not kept
        and (to_keep or tags.SAVING in labels or powered_off or unexplained),
        volume_left=volume_left,
    )


def _alive(name: str, instance: Json) -> MachineStatus:
    started = instance.get("lastStartTimestamp")
    interface = instance["networkInterfaces"][0]
    public = next((config.get("natIP") for config in interface.get("accessConfigs", ())), None)
    return MachineStatus(
        id=name,
        name=name,
        state="pending" if instance["status"] == "PENDING" else "running",
        started_at=_time(started) if started else None,
        address=public or interface.get("networkIP"),
    )


def _history(request: AttemptRequest, instance: Json | None) -> tuple[Json | None, list[Json]]:
    """The attempt's insert, and what ended its VM, oldest first."""
    path = api.instance_path(request.offer, request.name).partition("/instances/")[0] + "/operations"
    # A pattern, because the link names the API version through which the order came.
    listed = api.pages("compute", path, filter=f'targetLink eq ".*/instances/{request.name}"')
    # A run that was deleted may have had the same name.
    since = (_time(instance["creationTimestamp"]) if instance else request.created_at) - timedelta(seconds=5)
    operations = [op for page in listed for op in page.get("items", ()) if _time(op["insertTime"]) >= since]
    operations.sort(key=lambda op: _time(op["insertTime"]))
    insert = next((op for op in reversed(operations) if op["operationType"] == "insert"), None)
    ours = [op for op in operations if insert is None or op.get("targetId") == insert.get("targetId")]
    return insert, [op for op in ours if op["operationType"] in _ENDINGS and "error" not in op]


def _cause(request: AttemptRequest, operation: Json) -> Cause | None:
    its_own = (request.offer.place["own_account"], *account.emails(request.offer, request.name).values())
    return "itself" if (operation.get("user") or None) in its_own else _ENDINGS[operation["operationType"]]


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _projects(known: Sequence[Offer]) -> list[str]:
    projects = {offer.place["project"] for offer in known if offer.place}
    try:
        projects.add(api.project(None))
    except UsageError:
        if not projects:
            raise
    return sorted(projects)


def _in_project(installation: str, project: str, known: Sequence[Offer]) -> Iterator[FoundMachine]:
    vms, disks = (_listed(installation, project, kind) for kind in ("instances", "disks"))
    # Nothing says which buckets an attempt was let into. Revoking in one where it was not changes nothing.
    ours = [offer for offer in known if offer.place.get("project") == project]
    buckets = " ".join(sorted({bucket for offer in ours for bucket in access.granted_buckets(offer)}))
    for (zone, name), item in (disks | vms).items():
        vm, disk = vms.get((zone, name)), disks.get((zone, name))
        email = next((one["email"] for one in (vm or {}).get("serviceAccounts", ())), "")
        has_rules = api.find("compute", f"projects/{project}/global/firewalls/{name}-deny")
        place = {
            "project": project,
            "buckets": buckets,
            "own_account": "" if email.partition("@")[0] in (name, account.run_name(name)) else email,
            account.SCOPE: f"{account.RUN} {account.MACHINE}",
            "firewall": WITH_NODES if has_rules else "",
        }
        offer = _offer(zone, vm, disk, known).model_copy(update={"place": place})
        yield tags.found_machine(item["labels"], offer)


def _listed(installation: str, project: str, kind: str) -> dict[tuple[str, str], Json]:
    found = api.in_all_zones(project, kind, f'labels.{tags.INSTALLATION} = "{installation}"')
    # A user's copy has the labels too.
    return {(zone, one["name"]): one for zone, one in found if one["labels"].get(tags.MACHINE) == one["name"]}


def _offer(zone: str, vm: Json | None, disk: Json | None, known: Sequence[Offer]) -> Offer:
    instance_type = api.last(vm["machineType"]) if vm else "disk"
    model = vm and vm["scheduling"].get("provisioningModel")
    market: Market = next((market for market, name in MODELS.items() if name == model), "on-demand")
    row = pricing.find_row("gcp", region_of(zone), instance_type, market)
    rates = {}
    if disk:
        speed = (int(disk.get(key, 0)) for key in ("provisionedThroughput", "provisionedIops"))
        rates["volume"] = Disk(api.last(disk["type"]), int(disk["sizeGb"]), *speed).usd_hour
    if vm and vm["status"] not in ("PENDING", *api.STOPPED):
        same = (o for o in known if (o.zone, o.instance_type, o.market) == (zone, instance_type, market))
        catalogued = row.usd_hour if row else offers.RECOVERY_USD_HOUR.get(instance_type, Decimal(0))
        rates["compute"] = next((offer.rates["compute"] for offer in same), catalogued)
        if vm["networkInterfaces"][0].get("accessConfigs"):
            rates["ipv4"] = offers.IPV4_USD_HOUR[market]
    return Offer(
        provider="gcp",
        region=region_of(zone),
        zone=zone,
        instance_type=instance_type,
        market=market,
        gpu=row.gpu if row else None,
        gpu_count=row.gpu_count if row else 0,
        rates=rates,
    )
