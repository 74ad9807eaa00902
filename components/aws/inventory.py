"""An attempt's instance and volume, found by the tag that they get in the call that creates them."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from dayfly.components import pricing, tags
from dayfly.components.aws import access, api, offers
from dayfly.components.aws import volume as gp3
from dayfly.components.aws.api import Item, Region
from dayfly.components.aws.market import REGIONS, spot_in
from dayfly.components.aws.options import LOGIN, place_of
from dayfly.components.contract import Inventory
from dayfly.components.tags import DEADLINE, KEEP, MACHINE, SAVING, FoundMachine
from dayfly.errors import ProviderError, UsageError
from dayfly.market.offer import Market, Offer
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record.formats import AttemptRequest, attempt_name
from dayfly.retry import retry
from dayfly.spec.aws_login import AwsLogin
from dayfly.spec.model import Location

_LIVELIEST_FIRST = ("running", "pending", "stopping", "stopped", "shutting-down", "terminated")
_LEAVING = ("shutting-down", "terminated")
_CAUSES: dict[str, Literal["reclaimed", "itself"]] = {
    "Server.SpotInstanceTermination": "reclaimed",
    "Server.SpotInstanceShutdown": "reclaimed",
    "Client.InstanceInitiatedShutdown": "itself",
}
_NEVER_RAN = (
    "Client.InternalError",
    "Client.InvalidKMSKey",
    "Client.VolumeLimitExceeded",
    "Server.InsufficientInstanceCapacity",
)


class AwsInventory(Inventory):
    remembers_seconds = 1800  # EC2 lists a terminated instance for about an hour

    def __init__(self) -> None:
        self._just_kept: set[str] = set()  # EC2 may take a while to show a new tag

    def status_of(self, request: AttemptRequest) -> MachineStatus | None:
        instances, volumes = _instances(request), _volumes(request)
        if not instances and not volumes:
            require_same_account(request.offer)
            return None
        instance = instances[0] if instances else {}
        status = _status(instance) if instance else "terminated"
        # EC2's `pending` is a boot, not a queue.
        running, gone = status in ("running", "pending"), status == "terminated" and not volumes
        reason = {} if running else instance.get("StateReason", {})
        code, detail = reason.get("Code", ""), reason.get("Message")
        if not running and _CAUSES.get(code) == "itself":
            detail = _console_errors(request, instance) or detail
        ended_at = None if running else _ended_at(instance)
        # EC2 bills only a running instance. With a start and no end, this one would be billed until now.
        has_no_end_time = not running and not gone and not ended_at
        started_at = None if has_no_end_time or code.startswith(_NEVER_RAN) else instance["LaunchTime"]
        to_keep = next((volume["VolumeId"] for volume in volumes if KEEP in api.tags(volume)), None)
        kept = to_keep and status == "terminated"
        # An hour after its end, EC2 no longer says whether a machine powered off or was taken. If it did not
        # tell the store or tag its volume either, a spot machine was most likely taken.
        by_itself = _CAUSES.get(code) == "itself" if instance else request.offer.market != "spot"
        spared = [] if running else [volume for volume in volumes if not _dies_with(volume, instances)]
        is_wanted = any(by_itself or SAVING in api.tags(volume) for volume in spared)
        return MachineStatus(
            id=instance.get("InstanceId") or volumes[0]["VolumeId"],
            name=request.name,
            state="running" if running else "gone" if gone else "kept" if kept else "stopped",
            started_at=started_at and started_at.astimezone(UTC),
            ended_at=ended_at,
            cause=_CAUSES.get(code),
            detail=f"it is in {volumes[0]['AvailabilityZone']}" if kept else detail,
            volume=to_keep,
            untagged=not running and not kept and bool(to_keep or is_wanted),
            volume_left=bool(spared),
            rates=_spot_rates(request, instance),
            address=instance.get("PublicIpAddress") or instance.get("PrivateIpAddress"),
        )

    def remove(self, request: AttemptRequest, discard: bool = False) -> None:
        region, instances, volumes = Region.of(request.offer), _instances(request), _volumes(request)
        to_keep = [v for v in volumes if KEEP in api.tags(v) or v["VolumeId"] in self._just_kept]
        doomed = [volume for volume in volumes if discard or volume not in to_keep]
        _spare(request, [] if discard else to_keep, instances)
        for instance in instances:
            if _status(instance) not in _LEAVING:
                api.remove("ec2", region, "terminate_instances", InstanceIds=[instance["InstanceId"]])
        for volume in doomed:  # one that is still attached to its instance is found next time
            users = {attachment["InstanceId"] for attachment in volume["Attachments"]}
            if others := users - {instance["InstanceId"] for instance in instances}:
                what = f"{volume['VolumeId']} is attached to {', '.join(sorted(others))}"
                raise ProviderError(what, "Detach it, and try again.")
            if volume["State"] in ("available", "error"):
                _delete(region, "delete_volume", lambda: _volumes(request), VolumeId=volume["VolumeId"])

    def keep(self, request: AttemptRequest, run_id: str) -> None:
        instances, volumes = _instances(request), _volumes(request)
        if not volumes:
            return
        # The tags come first: the one on the instance takes away the machine's right to undo the rest.
        ids = [volume["VolumeId"] for volume in volumes]
        ids += [instance["InstanceId"] for instance in instances if _status(instance) not in _LEAVING]
        tags = [{"Key": KEEP, "Value": "yes"}, {"Key": "Name", "Value": run_id}]
        api.call("ec2", Region.of(request.offer), "create_tags", Resources=ids, Tags=tags)
        self._just_kept.update(ids)
        _spare(request, _volumes(request), instances)

    def ended_at(self, request: AttemptRequest, instance_id: str) -> datetime | None:
        for instance in _instances(request)[:1]:
            if _CAUSES.get(instance.get("StateReason", {}).get("Code", "")) == "itself":
                times = re.findall(r"dayfly powers off at ([0-9]{10})\b", _console(request, instance))
                return datetime.fromtimestamp(int(times[-1]), UTC) if times else None
        return None

    def other_accounts(self, storage: Location, launched: Sequence[Offer]) -> list[Offer]:
        named = [offer for offer in launched if LOGIN in offer.place]
        if storage.login and access.is_s3(storage):
            place = place_of(storage.login)
            named.append(Offer(provider="aws", region="", instance_type="", rates={}, place=place))
        return named

    def find_all(self, installation: str, known: Sequence[Offer]) -> list[FoundMachine]:
        used: dict[AwsLogin | None, set[str]] = {}
        for region in map(Region.of, known):
            used.setdefault(region.login, set()).update(filter(None, [region.name]))
        found = [one for login in used for one in _in_account(installation, login, used[login])]
        if None not in used:
            try:
                found += _in_account(installation, None, set())
            except (UsageError, api.AwsError) as error:
                # Beside a named login, the one in the environment may be absent, or only assume roles.
                if not used or (isinstance(error, api.AwsError) and error.vendor_code not in api.DENIED):
                    raise
        distinct: dict[tuple[str, str, str], FoundMachine] = {}
        for one in found:  # two logins may lead to one account
            distinct.setdefault((one.offer.place["account"], one.offer.region, one.name), one)
        return list(distinct.values())

    def remove_free_resources(self, request: AttemptRequest) -> None:
        if any(_status(instance) != "terminated" for instance in _instances(request)):
            raise ProviderError(f"{request.name} is still there, and needs its role")
        try:
            _remove_role(request)
        finally:
            region, first = Region.of(request.offer), attempt_name(request.name)
            keys = functools.partial(
                api.tagged, region, "describe_key_pairs", "KeyPairs", MACHINE, request.name
            )
            for key in keys():
                _delete(region, "delete_key_pair", keys, KeyPairId=key["KeyPairId"])
            for group in _groups(region, first):
                _remove_group(region, group["GroupId"], first)


def _delete(region: Region, operation: str, listed: Callable[[], list[Item]], **id: str) -> None:
    """What another command has just deleted has no tags, so a right that needs our tag is refused."""
    try:
        api.remove("ec2", region, operation, **id)
    except api.AwsError as error:
        if error.vendor_code not in api.DENIED or any(id.items() <= item.items() for item in listed()):
            raise


def _groups(region: Region, name: str) -> list[Item]:
    return api.tagged(region, "describe_security_groups", "SecurityGroups", MACHINE, name)


def _spot_rates(request: AttemptRequest, instance: Item) -> dict[str, Decimal] | None:
    """The price of its zone at its launch. If EC2 does not tell, the receipt has the quote."""
    if instance.get("InstanceLifecycle") != "spot":
        return None
    where = Region.of(request.offer), instance["Placement"]["AvailabilityZone"], instance["InstanceType"]
    try:
        usd = _spot_usd(instance["InstanceId"], *where, instance["LaunchTime"])
    except (ProviderError, ArithmeticError, ValueError):
        return None
    return {"compute": min(usd, Decimal(offers.spot_bid(request)))} if usd else None


@functools.lru_cache(maxsize=256)
def _spot_usd(_instance_id: str, region: Region, zone: str, type: str, at: datetime) -> Decimal | None:
    return spot_in(region, [type], at).get(type, {}).get(zone)


def _dies_with(volume: Item, instances: list[Item]) -> Item | None:
    """Its attachment to one of these, if EC2 will delete the two together."""
    ids = {instance["InstanceId"] for instance in instances}
    ours = (one for one in volume["Attachments"] if one["InstanceId"] in ids)
    return next((one for one in ours if one["DeleteOnTermination"]), None)


def _spare(request: AttemptRequest, volumes: list[Item], instances: list[Item]) -> None:
    staying = [instance for instance in instances if _status(instance) not in _LEAVING]
    for attachment in filter(None, (_dies_with(volume, staying) for volume in volumes)):
        mapping = {"DeviceName": attachment["Device"], "Ebs": {"DeleteOnTermination": False}}
        change = {"InstanceId": attachment["InstanceId"], "BlockDeviceMappings": [mapping]}
        api.call("ec2", Region.of(request.offer), "modify_instance_attribute", **change)


def _remove_role(request: AttemptRequest) -> None:
    """IAM cannot be searched by tag, but these have the attempt's name."""
    region = Region.of(request.offer)
    profile, role = {"InstanceProfileName": request.name}, {"RoleName": request.name}
    api.remove("iam", region, "remove_role_from_instance_profile", **profile, **role)
    api.remove("iam", region, "delete_instance_profile", **profile)
    api.remove("iam", region, "delete_role_policy", PolicyName=request.name, **role)
    api.remove("iam", region, "delete_role", **role)


def _remove_group(region: Region, id: str, first: str) -> None:
    """The nodes share a security group, so the last one to go removes it."""

    def is_in_use(error: api.AwsError) -> bool:
        return error.vendor_code == "DependencyViolation"

    def delete() -> None:
        try:
            _delete(region, "delete_security_group", lambda: _groups(region, first), GroupId=id)
        except api.AwsError as error:
            nodes = (one for name in (first, f"{first}n*") for one in api.instances(region, MACHINE, name))
            if not is_in_use(error) or all(_status(one) == "terminated" for one in nodes):
                raise

    # A terminated instance's network interface may hold on to the group for a while.
    retry(delete, api.AwsError, (0.1, 0.5, 2, 5, 10, 20, 30), when=is_in_use)


def _instances(request: AttemptRequest) -> list[Item]:
    found = api.instances(Region.of(request.offer), MACHINE, request.name)
    # A deleted run's name may be used again while EC2 still lists its terminated instance.
    deadline = str(int(request.deadline.timestamp()))
    ours = [one for one in found if _status(one) != "terminated" or api.tags(one).get(DEADLINE) == deadline]
    return sorted(ours, key=lambda instance: _LIVELIEST_FIRST.index(_status(instance)))


def _volumes(request: AttemptRequest) -> list[Item]:
    return api.volumes(Region.of(request.offer), MACHINE, request.name)


def _status(instance: Item) -> str:
    status: str = instance["State"]["Name"]
    if status not in _LIVELIEST_FIRST:
        raise ProviderError(f"{instance['InstanceId']} is in the unknown state `{status}`")
    return status


def _ended_at(instance: Item) -> datetime | None:
    """EC2 gives the time only inside a sentence, and not always."""
    said = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", instance.get("StateTransitionReason", ""))
    return datetime.fromisoformat(said[0]).replace(tzinfo=UTC) if said else None


def _console_errors(request: AttemptRequest, instance: Item) -> str | None:
    """A machine that failed before its agent started has written nothing to the record."""
    with contextlib.suppress(ProviderError):
        lines = re.findall(r"dayfly\S*: (?!dayfly powers off)(.*)", _console(request, instance))[-5:]
        return "\n".join("".join(filter(str.isprintable, line[:200])) for line in lines)
    return None


def _console(request: AttemptRequest, instance: Item) -> str:
    answer = api.call(
        "ec2", Region.of(request.offer), "get_console_output", InstanceId=instance["InstanceId"]
    )
    return str(answer.get("Output", ""))


def require_same_account(offer: Offer) -> None:
    """Another account's credentials also find nothing, which must not be taken for "gone"."""
    ours = offer.place.get("account")
    if ours and api.call("sts", Region.of(offer), "get_caller_identity")["Account"] != ours:
        raise ProviderError(f"this run is in the AWS account {ours}", "Log in to that account.")


def _in_account(installation: str, login: AwsLogin | None, used: set[str]) -> list[FoundMachine]:
    account = api.account(Region(api.default_region(), login))
    with ThreadPoolExecutor() as pool:
        asked = {
            name: pool.submit(_in_region, installation, account, Region(name, login))
            for name in sorted({*REGIONS, *used})
        }
    # An organization may close regions, and then nothing was launched there.
    closed = {
        region
        for region, answer in asked.items()
        if isinstance(error := answer.exception(), api.AwsError) and error.vendor_code in api.DENIED
    }
    skipped = set() if closed == set(asked) else closed - used
    return [one for region, answer in asked.items() if region not in skipped for one in answer.result()]


def _in_region(installation: str, account: str, region: Region) -> list[FoundMachine]:
    instances = api.instances(region, tags.INSTALLATION, installation)
    left = [one for one in instances if one["State"]["Name"] != "terminated"]
    by_attempt: dict[str | None, list[Item]] = {}
    for item in (*left, *api.volumes(region, tags.INSTALLATION, installation)):
        by_attempt.setdefault(api.tags(item).get(tags.MACHINE), []).append(item)
    attempts = by_attempt.values()
    return [tags.found_machine(api.tags(items[0]), _offer(account, region, items)) for items in attempts]


def _offer(account: str, at: Region, items: list[Item]) -> Offer:
    """The instance comes first, if there is one."""
    region, instance_type = at.name, items[0].get("InstanceType", "volume")
    market: Market = "spot" if items[0].get("InstanceLifecycle") == "spot" else "on-demand"
    row = pricing.find_row("aws", region, instance_type, market)
    row = row or pricing.find_row("aws", region, instance_type, "on-demand")  # spot costs no more
    disks = [(one["Size"], one.get("Throughput", 0), one.get("Iops")) for one in items if "Size" in one]
    disk_gb = sum(size for size, _, _ in disks)
    rates = {"volume": sum((gp3.hourly_usd(region, *disk) for disk in disks), Decimal(0))}
    if "InstanceType" in items[0] and items[0]["State"]["Name"] in ("pending", "running"):
        rates["compute"] = row.usd_hour if row else offers.recovery_price(region, instance_type) or Decimal(0)
        rates |= {"ipv4": offers.IPV4_USD_HOUR} if items[0].get("PublicIpAddress") else {}
    return Offer(
        provider="aws",
        region=region,
        instance_type=instance_type,
        market=market,
        gpu=row.gpu if row else None,
        gpu_count=row.gpu_count if row else 0,
        disk_gb=disk_gb,
        rates=rates,
        place=place_of(at.login) | {"account": account},
    )
