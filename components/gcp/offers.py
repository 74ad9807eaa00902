"""Prices, made all-in and spread over the zones that have the machine type."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from dayfly.components import pricing
from dayfly.components.gcp import access, account, advice, api, disk, storage
from dayfly.components.gcp.options import KEPT_DISK, WITH_NODES, GcpOptions, region_of
from dayfly.components.model import JobRequest
from dayfly.errors import DayflyError, NoOfferError, ProviderError, UsageError, suggest
from dayfly.market import catalog, live_cache
from dayfly.market.listing import Listing
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest
from dayfly.spec.model import JobSpec, Location

IPV4_USD_HOUR = {"on-demand": Decimal("0.005"), "flex-start": Decimal("0.005"), "spot": Decimal("0.0025")}
DEFAULT_DISK_GB = 100  # the smallest that Google's Deep Learning images fit
MAX_TAGS = 56  # of 64 labels, the rest are dayfly's and Pulumi's
DAY = 86400
_RECOVERY_DISK_GB = 10
# On-demand list prices of us-central1. Each has 2 GiB or more, and takes one kind of disk.
RECOVERY_USD_HOUR = {
    "e2-small": Decimal("0.0168"),
    "n2d-highcpu-2": Decimal("0.0624"),
    "n4-highcpu-2": Decimal("0.0765"),
    "c4-highcpu-2": Decimal("0.0851"),
}


def offers(job: JobRequest[GcpOptions]) -> list[Offer]:
    _check(job)
    rows = _listings(job)
    unplaced = [_offer(job, row, job.options.zone, {}, lambda bucket: bucket.region) for row in rows]
    if job.offline:
        return unplaced
    try:
        place, zones = _place(job), zones_of(api.project(job.options.project), _types(rows))
    except (ProviderError, UsageError):  # a price needs no account; `preflight` reports the error
        return unplaced
    locate = functools.cache(storage.CloudStorage().region_of)
    sold = tuple(row for row in rows if row.region in map(region_of, zones[row.instance_type]))
    found = [
        _offer(job, row, zone, place, locate)
        for row in live_cache.recent(advice.at_todays_prices, place["project"], sold)
        for zone in zones[row.instance_type]
        if region_of(zone) == row.region and job.options.zone in (None, zone)
    ]
    if not found:
        where = job.options.zone or ", ".join(sorted({row.region for row in rows}))
        others = ", ".join(zones[rows[0].instance_type]) or "no zone of this project"
        raise NoOfferError(f"gcp has no {rows[0].instance_type} in {where}", f"It is in {others}.")
    return found


def _types(rows: list[Listing]) -> list[str]:
    return sorted({row.instance_type for row in rows})


def zones_of(project: str, types: list[str]) -> dict[str, list[str]]:
    wanted = f'name eq "{"|".join(types)}"'
    path, zones = f"projects/{project}/aggregated/machineTypes", defaultdict(list)
    for page in api.pages("compute", path, filter=wanted):
        for scope, group in page.get("items", {}).items():
            for machine_type in group.get("machineTypes", ()):
                zones[machine_type["name"]].append(scope.removeprefix("zones/"))
    return defaultdict(list, {name: sorted(found) for name, found in zones.items()})


def _check(job: JobRequest[GcpOptions]) -> None:
    spec, limits = job.spec, job.spec.limits
    flex = spec.market == "flex-start"
    if limits.duration > (days := 7 if flex else 120) * DAY:
        raise UsageError(f"Google runs a {spec.market} VM for at most {days} days", "Lower limits.duration.")
    if flex and limits.queue and not 90 <= limits.queue <= 7200:
        hint = "Set limits.queue to that, or to 0s."
        raise UsageError("Google holds a flex-start request for 90s to 2h", hint)
    if flex and spec.nodes > 1:
        what = "Google queues flex-start VMs one by one, so the first nodes would bill while the others wait"
        raise UsageError(what, "Choose another `market`, or remove `nodes`.")
    if job.options.reservation and spec.market != "on-demand":
        raise UsageError(f"a {spec.market} VM cannot use a reservation", "Remove `market`, or `reservation`.")
    if spec.disk is not None and not 10 <= spec.disk <= 65536:
        raise UsageError("a disk on gcp has 10GB to 65536GB", "Change `disk`.")
    if len(spec.tags) > MAX_TAGS:
        raise UsageError(f"a job on gcp can have {MAX_TAGS} tags at most", "Remove some.")
    for name, source in spec.inputs.items():
        if source.scheme not in ("file", job.storage.scheme) and not source.credentials:
            what = f"input `{name}` is in {source.scheme}:// and the storage in {job.storage.scheme}://"
            raise UsageError(what, "A machine logs in to one kind of storage: copy the input there.")


def _listings(job: JobRequest[GcpOptions]) -> list[Listing]:
    spec, options = job.spec, job.options
    rows = _flex_start_listings(spec) if spec.market == "flex-start" else []
    rows = rows or pricing.matching_rows("gcp", spec)
    types = _types(rows)
    if options.instance_type and options.instance_type not in types:
        what = f"`{options.instance_type}` is not a {spec.market} machine type with {' or '.join(spec.gpu)}"
        raise UsageError(
            what, suggest(options.instance_type, types, any_number=True), "options.gcp.instance_type"
        )
    rows = [row for row in rows if options.instance_type in (None, row.instance_type)]
    allowed = [row for row in rows if options.regions in ([], [row.region])]
    if not allowed:
        hint = f"The job can run in {', '.join(sorted({row.region for row in rows}))}."
        raise NoOfferError(f"options.gcp ties the machine to {options.regions[0]}, where nothing fits", hint)
    return allowed


def _flex_start_listings(spec: JobSpec) -> list[Listing]:
    """The catalog has few of these. G2 gets no discount; the other series cost the same for each GPU."""

    def series(row: Listing) -> tuple[str, str]:
        return row.instance_type.rpartition("-")[0], row.region

    everything = catalog.listings("gcp")
    priced = {series(row): row for row in everything if row.market == "flex-start"}
    found = []
    for row in everything:
        if row.market == "on-demand" and row.instance_type.startswith("g2-"):
            found.append(replace(row, market="flex-start"))
        elif row.market == "spot" and (like := priced.get(series(row))):
            price = like.usd_hour * row.gpu_count / like.gpu_count
            found.append(replace(row, market="flex-start", usd_hour=price, as_of=like.as_of))
    return [
        row
        for row in found
        if any(request.accepts(row.gpu, row.gpu_count) for request in spec.gpu_requests)
        and (not spec.regions or row.region in spec.regions)
    ]


def _place(job: JobRequest[GcpOptions]) -> dict[str, str]:
    """All that a launch and a clean-up need from the account, so that the record can freeze it."""
    options, project = job.options, api.project(job.options.project)
    network = f"projects/{project}/global/networks/{options.network or 'default'}"
    if options.subnet:
        link = api.call("compute", "GET", options.subnet)["network"]
        network = link[link.index("projects/") :]
    # An input in someone else's bucket has to be public.
    buckets = [] if options.service_account else access.buckets_of(job)
    ours = [bucket for bucket in buckets if bucket == job.storage.bucket or access.can_grant(bucket)]
    return {
        "project": project,
        "network": network,
        "buckets": " ".join(ours),
        "own_account": options.service_account or "",
        account.SCOPE: account.RUN,
        "firewall": (WITH_NODES if job.spec.nodes > 1 else "dayfly") if options.firewall else "",
    }


def why_unplaced(job: JobRequest[GcpOptions]) -> DayflyError:
    """The error that `offers` passed over."""
    try:
        zones_of(_place(job)["project"], _types(_listings(job)))
    except DayflyError as error:
        return error
    return ProviderError("Google did not answer when the job was priced", "Run the command again.")


def _offer(
    job: JobRequest[GcpOptions],
    row: Listing,
    zone: str | None,
    place: dict[str, str],
    locate: Callable[[Location], str | None],
) -> Offer:
    def usd_gb(bucket: Location) -> Decimal:
        """What another vendor charges for a download is not known."""
        return _transfer(row.region, locate(bucket)) if bucket.scheme == "gs" else Decimal(0)

    disk_gb = pricing.disk_gb(job, DEFAULT_DISK_GB)
    if job.spec.disk is None:
        disk_gb = max(disk_gb, disk.least_gb(row.instance_type, row.gpu_count))
    boot = disk.fitting(row.instance_type, row.gpu, row.gpu_count, disk_gb)
    rates = {"compute": row.usd_hour, "volume": boot.usd_hour}
    if job.options.public_ip:
        rates["ipv4"] = IPV4_USD_HOUR[row.market]
    return Offer(
        provider="gcp",
        region=row.region,
        zone=zone,
        instance_type=row.instance_type,
        market=row.market,
        gpu=row.gpu,
        gpu_count=row.gpu_count,
        disk_gb=disk_gb,
        rates=rates,
        egress_usd_gb=usd_gb(job.storage) if job.storage.scheme == "gs" else storage.INTERNET_USD_GB,
        ingress_usd_gb=usd_gb(job.storage),
        staging_usd=pricing.staging_usd(job, usd_gb),
        minimum_seconds=60,
        volume_minimum=False,
        queues=row.market == "flex-start" and job.spec.limits.queue > 0,
        price_date=row.as_of,
        place=place and place | boot.place,
    )


def _transfer(region: str, store_region: str | None) -> Decimal:
    """USD a GB between two places in Google's network."""
    if store_region in (None, region):
        return Decimal(0)
    areas = {place[:2] for place in (region, str(store_region))}
    if areas in ({"us"}, {"eu"}):
        return Decimal("0.02")
    return Decimal("0.05" if areas == {"us", "eu"} else "0.08")


def recovery_offers(job: JobRequest[GcpOptions], kept: AttemptRequest) -> list[Offer]:
    """The small machines with which `dayfly recover` reads a kept volume."""
    was, path = kept.offer, api.disk_path(kept.offer, kept.name)
    found = api.find("compute", path)
    if found is None:
        raise ProviderError(f"there is no disk {path}")
    if users := found.get("users"):
        raise ProviderError(f"{kept.name} is attached to {api.last(users[0])}", "Detach it, and try again.")
    kind = api.last(found["type"])
    is_hyperdisk = kind.startswith("hyperdisk")
    fitting = [name for name in RECOVERY_USD_HOUR if disk.needs_hyperdisk(name) == is_hyperdisk]
    zones = zones_of(was.place["project"], fitting)
    sold = [name for name in fitting if was.zone in zones[name]]
    if not sold:
        hint = "Attach it to a VM of your own, and use `dayfly recover RUN --from PATH`."
        raise NoOfferError(f"dayfly knows no small machine in {was.zone} for the {kind} {kept.name}", hint)
    boot = disk.Disk(disk.HYPERDISK if is_hyperdisk else disk.BALANCED, _RECOVERY_DISK_GB)
    others = {"volume": boot.usd_hour}
    others |= {"ipv4": IPV4_USD_HOUR["on-demand"]} if job.options.public_ip else {}
    return [
        Offer(
            provider="gcp",
            region=was.region,
            zone=was.zone,
            instance_type=name,
            disk_gb=_RECOVERY_DISK_GB,
            rates={"compute": RECOVERY_USD_HOUR[name]} | others,
            egress_usd_gb=was.egress_usd_gb,
            minimum_seconds=60,
            volume_minimum=False,
            place=was.place | boot.place | {KEPT_DISK: path},
        )
        for name in sold
    ]
