"""Whether this account can launch, asked without creating anything."""

import functools
from collections.abc import Callable

from dayfly.components import machine_keys
from dayfly.components.aws import access, api, placement
from dayfly.components.aws.options import AwsOptions
from dayfly.components.model import Finding, JobRequest
from dayfly.components.tags import MACHINE
from dayfly.errors import DayflyError, ProviderError, UsageError
from dayfly.market import catalog
from dayfly.market.offer import Market, Offer

_QUOTAS: dict[tuple[str, Market], str] = {
    ("G", "on-demand"): "L-DB2E81BA",
    ("G", "spot"): "L-3819A6DF",
    ("P", "on-demand"): "L-417A185B",
    ("P", "spot"): "L-7212CCBC",
}
# What a dry run cannot show, by the kind of resource that it acts on.
_RIGHTS = {
    "iam::{account}:role/dayfly/dayfly-check": "iam:CreateRole iam:TagRole iam:PutRolePolicy iam:PassRole "
    "iam:DeleteRolePolicy iam:DeleteRole",
    "iam::{account}:instance-profile/dayfly/dayfly-check": "iam:CreateInstanceProfile "
    "iam:AddRoleToInstanceProfile iam:RemoveRoleFromInstanceProfile iam:DeleteInstanceProfile",
    "ec2:{region}:{account}:instance/i-0": "ec2:TerminateInstances ec2:ModifyInstanceAttribute",
    "ec2:{region}:{account}:volume/vol-0": "ec2:DeleteVolume ec2:CreateTags ec2:AttachVolume",
    "ec2:{region}:{account}:security-group/sg-0": "ec2:CreateSecurityGroup ec2:DeleteSecurityGroup",
}
_GRANT = "Attach the policy in docs/providers/aws.md."


def preflight(job: JobRequest[AwsOptions], offer: Offer) -> None:
    if not access.is_s3(job.storage):
        machine_keys.preflight(job)
    region = api.Region.of(offer)
    try:
        api.account(region)
        # A launch that could not be followed could not be seen to end either.
        api.instances(region, MACHINE, "dayfly-check")
        api.volumes(region, MACHINE, "dayfly-check")
        placement.require_network(job.options, region)
        placement.resolve(job.options, offer)
    except ProviderError as error:
        if not (isinstance(error, api.AwsError) and error.is_busy):  # the launch can wait, or go elsewhere
            raise UsageError(error.what, error.hint) from None


def findings(job: JobRequest[AwsOptions] | None, offer: Offer | None) -> list[Finding]:
    region = api.Region(offer.region if offer else api.default_region(), job.options.login if job else None)
    try:
        caller = api.caller(region)
    except UsageError as error:
        return [Finding.failed("credentials", error)]
    found = [Finding("credentials", True, caller), _asked("rights", lambda: _rights(caller, region))]
    if job and offer:
        vcpus = next(row.vcpus for row in catalog.listings("aws") if row.instance_type == offer.instance_type)
        family, market = offer.instance_type[0].upper(), offer.market
        found.append(_asked("launch", lambda: _dry_run(job, offer)))
        needed = vcpus and vcpus * offer.nodes
        return [*found, _asked("quota", lambda: _quota(region, family, market, needed))]
    quotas = [_asked("quota", functools.partial(_quota, region, *key)) for key in _QUOTAS]
    if any(quota.ok for quota in quotas):  # without a job, one kind of GPU is enough
        quotas = [Finding(quota.topic, quota.ok or None, quota.detail, quota.remedy) for quota in quotas]
    return [*found, _asked("network", lambda: _network(region)), *quotas]


def _asked(topic: str, ask: Callable[[], Finding]) -> Finding:
    try:
        return ask()
    except DayflyError as error:
        # A launch needs neither the policy simulator nor the quota service.
        unknown = isinstance(error, api.AwsError) and topic in ("rights", "quota")
        return Finding(topic, None if unknown else False, error.what, error.hint)


def _network(region: api.Region) -> Finding:
    placement.require_network(AwsOptions(), region)
    return Finding("network", True, f"{region} has a default VPC")


def _rights(caller: str, region: api.Region) -> Finding:
    account, who = caller.split(":", 5)[4:]
    if who == "root":
        return Finding("rights", True, "the root user has all rights")
    if who.startswith("assumed-role/"):  # a session's ARN leaves out the role's path
        caller = api.call("iam", region, "get_role", RoleName=who.split("/")[1])["Role"]["Arn"]
    context = [
        {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
        for key, value in {
            f"aws:ResourceTag/{MACHINE}": "dayfly-check",
            "aws:RequestedRegion": region.name,
            "iam:PassedToService": "ec2.amazonaws.com",
        }.items()
    ]
    missing = [
        result["EvalActionName"]
        for resource, actions in _RIGHTS.items()
        for result in api.call(
            "iam",
            region,
            "simulate_principal_policy",
            PolicySourceArn=caller,
            ActionNames=actions.split(),
            ResourceArns=["arn:aws:" + resource.format(account=account, region=region)],
            ContextEntries=context,
        )["EvaluationResults"]
        if result["EvalDecision"] != "allowed"
    ]
    if missing:
        return Finding("rights", False, f"IAM's simulator denies {', '.join(missing)}", _GRANT)
    return Finding("rights", True, "may create a machine's role, keep a volume and remove what it launched")


def _dry_run(job: JobRequest[AwsOptions], offer: Offer) -> Finding:
    preflight(job, offer)
    image = placement.resolve(job.options, offer).image
    tags = [{"Key": MACHINE, "Value": "dayfly-check"}]
    request = {
        "ImageId": image,
        "InstanceType": offer.instance_type,
        "TagSpecifications": [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")],
        "MetadataOptions": {"HttpTokens": "required"},
        "SubnetId": job.options.subnet,
        "InstanceMarketOptions": {"MarketType": "spot"} if offer.market == "spot" else None,
    }
    try:
        given = {name: value for name, value in request.items() if value}
        api.call("ec2", api.Region.of(offer), "run_instances", DryRun=True, MinCount=1, MaxCount=1, **given)
    except api.AwsError as error:
        if error.vendor_code != "DryRunOperation":
            raise
    return Finding("launch", True, f"EC2 accepts a dry run of {image}; it does not tell whether it has stock")


def _quota(region: api.Region, family: str, market: Market, needed: int | None = None) -> Finding:
    code = _QUOTAS[family, market]
    answer = api.call("service-quotas", region, "get_service_quota", ServiceCode="ec2", QuotaCode=code)
    limit, used = int(answer["Quota"]["Value"]), _vcpus_in_use(region, family, market) if needed else 0
    detail = f"{limit} vCPUs of {market} {family} instances in {region}"
    if needed:
        detail += f"; {used} are in use and the job needs {needed}"
    sold = [row for row in catalog.listings("aws") if row.instance_type.startswith(family.lower())]
    least = min(row.vcpus for row in sold if row.vcpus)
    if (wanted := used + (needed or least)) <= limit:
        return Finding("quota", True, detail)
    remedy = (
        f"Run `aws service-quotas request-service-quota-increase --region {region} --service-code ec2 "
        f"--quota-code {code} --desired-value {wanted}`."
    )
    return Finding("quota", False, detail, remedy)


def _vcpus_in_use(region: api.Region, family: str, market: Market) -> int:
    vcpus = {row.instance_type: row.vcpus for row in catalog.listings("aws")}
    running = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]
    return sum(
        vcpus.get(one["InstanceType"]) or one["CpuOptions"]["CoreCount"] * one["CpuOptions"]["ThreadsPerCore"]
        for group in api.call("ec2", region, "describe_instances", Filters=running)["Reservations"]
        for one in group["Instances"]
        if one["InstanceType"].startswith(family.lower())
        and one.get("InstanceLifecycle", "on-demand") == market
    )
