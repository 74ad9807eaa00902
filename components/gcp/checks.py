"""What `dayfly check` and a launch ask of the account first. Nothing here is paid for."""

from collections.abc import Callable, Iterator

from dayfly.components import machine_keys
from dayfly.components.failures import Refused
from dayfly.components.gcp import access, api, offers, quota
from dayfly.components.gcp.options import DEFAULT_IMAGE, GcpOptions, host_image
from dayfly.components.gcp.quota import Answers
from dayfly.components.model import Finding, JobRequest
from dayfly.errors import DayflyError
from dayfly.market.offer import Offer

_COMPUTE = """instances.create instances.get instances.list instances.delete instances.setMetadata
    instances.setLabels instances.setTags instances.setServiceAccount instances.getIamPolicy
    instances.setIamPolicy instances.setDiskAutoDelete disks.create disks.get disks.list disks.delete
    disks.setLabels disks.update disks.use disks.getIamPolicy disks.setIamPolicy zoneOperations.get
    zoneOperations.list machineTypes.list"""
RIGHTS = {
    "roles/compute.instanceAdmin.v1": [f"compute.{name}" for name in _COMPUTE.split()],
    "roles/compute.securityAdmin": [
        "compute.firewalls.create",
        "compute.firewalls.delete",
        "compute.networks.updatePolicy",
    ],
    "roles/iam.serviceAccountAdmin": [
        f"iam.serviceAccounts.{verb}" for verb in ("create", "get", "list", "delete")
    ],
    "roles/iam.serviceAccountUser": ["iam.serviceAccounts.actAs"],
}


def findings(job: JobRequest[GcpOptions] | None, offer: Offer | None) -> list[Finding]:
    found, _ = _project(job, offer)
    return found + (machine_keys.findings(job) if job and job.storage.scheme == "s3" else [])


def _project(job: JobRequest[GcpOptions] | None, offer: Offer | None) -> tuple[list[Finding], quota.Quotas]:
    """The findings, and the quotas that hold over all regions."""
    options = job.options if job else GcpOptions()
    try:
        api.require_one_login()
        project = api.project(options.project)
        quotas = quota.of(f"projects/{project}")
    except DayflyError as error:
        return [Finding("credentials", False, error.what, error.hint or "Check the project's id.")], {}
    found = [Finding("credentials", True, f"project {project}")]
    found += _asked("rights", lambda: _rights(project, options))
    found += _asked("quota", lambda: quota.answers(project, quotas, job, offer))
    found += _asked("image", lambda: _image(host_image(job, offer) if job else DEFAULT_IMAGE, offer))
    found += _asked("network", lambda: _network(project, options))
    if job:
        found += _asked("storage", lambda: _storage(job))
    if job and offer and not offer.place:
        why = offers.why_unplaced(job)
        found.append(Finding("zones", False, why.what, why.hint))
    return found, quotas


def preflight(job: JobRequest[GcpOptions], offer: Offer) -> None:
    """A regional quota is left to the launch, which can move on to another region."""
    if job.storage.scheme == "s3":
        machine_keys.preflight(job)
    found, quotas = _project(job, offer)
    for finding in found:
        if finding.topic != "quota":
            finding.require()
    if set(job.spec.provider) == {"gcp"}:
        quota.require_global_limit(quotas, offer)


def _asked(topic: str, ask: Callable[[], Answers]) -> Iterator[Finding]:
    try:
        for ok, detail, remedy in ask():
            yield Finding(topic, ok, detail, None if ok else remedy)
    except DayflyError as error:
        yield Finding(topic, None, error.what, error.hint)


def _rights(project: str, options: GcpOptions) -> Answers:
    # The right to use an account of the user's own may be granted on that account, which this cannot see.
    roles = [role for role in RIGHTS if options.firewall or "security" not in role]
    roles = [role for role in roles if not (options.service_account and role.startswith("roles/iam."))]
    asked = {"permissions": [permission for role in roles for permission in RIGHTS[role]]}
    held = api.call("cloudresourcemanager", "POST", f"projects/{project}:testIamPermissions", asked)
    granted = held.get("permissions", ())
    lacking = {role: [name for name in RIGHTS[role] if name not in granted] for role in roles}
    for role, names in lacking.items():
        if names:
            remedy = f"Ask for `gcloud projects add-iam-policy-binding {project} --role={role} --member=YOU`."
            yield False, f"you lack {', '.join(names)} in {project}", remedy
    if not any(lacking.values()):
        yield True, "enough to create and remove machines, and to keep a disk", None
    if not options.service_account:
        try:
            api.call("iam", "GET", f"projects/{project}/serviceAccounts", pageSize=1)
        except Refused as error:
            if error.vendor_code in api.DISABLED:
                yield False, error.what, error.hint


def _image(path: str, offer: Offer | None) -> Answers:
    image = api.find("compute", path)
    if image is None:
        yield False, f"there is no image {path}", "Set `options.gcp.host_image` to one with a GPU driver."
    elif offer and offer.disk_gb and offer.disk_gb < int(image["diskSizeGb"]):
        remedy = f"Set `disk` to over {image['diskSizeGb']}GB."
        yield False, f"{image['name']} does not fit a disk of {offer.disk_gb}GB", remedy
    else:
        yield True, image["name"], None


def _network(project: str, options: GcpOptions) -> Answers:
    path = options.subnet or f"projects/{project}/global/networks/{options.network or 'default'}"
    if api.find("compute", path) is None:
        yield False, f"there is no {path}", "Set `options.gcp.network` or `options.gcp.subnet`."
    elif options.firewall and not path.startswith(f"projects/{project}/"):
        remedy = "Set `options.gcp.firewall: false`."
        yield False, "the firewall of a shared network belongs to its host project", remedy
    else:
        yield True, path, None


def _storage(job: JobRequest[GcpOptions]) -> Answers:
    for bucket in [] if job.options.service_account else access.buckets_of(job):
        url, is_store = f"gs://{bucket}", bucket == job.storage.bucket
        if api.find("storage", f"b/{bucket}/iam/testPermissions", permissions=access.GRANTING) is None:
            yield False, f"there is no bucket {url}", "Check its name, or make one with `dayfly setup gcp`."
        elif not access.can_grant(bucket):
            remedy = "Get roles/storage.admin on it, or set `options.gcp.service_account`."
            unless = "" if is_store else ", so the job fails unless it is public"
            yield (False if is_store else None), f"you cannot let a machine into {url}{unless}", remedy
        elif not _is_uniform(bucket):
            remedy = f"Run `gcloud storage buckets update {url} --uniform-bucket-level-access`."
            yield False, f"{url} cannot limit a machine to one prefix", remedy
        else:
            yield True, f"a machine can be let into {url}", None


def _is_uniform(bucket: str) -> bool:
    settings = api.call("storage", "GET", f"b/{bucket}").get("iamConfiguration", {})
    return bool(settings.get("uniformBucketLevelAccess", {}).get("enabled"))
