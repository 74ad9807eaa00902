"""Whether a launch can work, and be undone, with nothing paid."""

from collections.abc import Iterator

from dayfly.components import machine_keys
from dayfly.components.digitalocean import api, offers
from dayfly.components.digitalocean.api import Api
from dayfly.components.digitalocean.options import DigitalOceanOptions
from dayfly.components.digitalocean.wire import Account, Image
from dayfly.components.failures import Refused, accepting
from dayfly.components.model import Finding, JobRequest
from dayfly.errors import DayflyError
from dayfly.market.offer import Offer

# No call lists a token's scopes. So each is tried with a request that can have no effect, an empty body or an
# id that no team has, and is missing only if the answer is 403.
_NO_UUID = "00000000-0000-4000-8000-000000000000"
Probes = dict[str, tuple[str, str]]


def _managing(scope: str, path: str, no_id: str) -> Probes:
    creating = {f"{scope}:create": ("POST", path), f"{scope}:read": ("GET", path)}
    return creating | {f"{scope}:delete": ("DELETE", f"{path}/{no_id}")}


_DELETING: Probes = {"droplet:read": ("GET", "droplets"), "droplet:delete": ("DELETE", "droplets/1")}
_LAUNCHING: Probes = {
    "sizes:read": ("GET", "sizes"),
    "droplet:create": ("POST", "droplets"),
    **_managing("firewall", "firewalls", _NO_UUID),
    **_managing("ssh_key", "account/keys", "1"),
    **_managing("tag", "tags", f"dayfly-{_NO_UUID}"),
}
_VOLUMES: Probes = {
    "block_storage:read": ("GET", "volumes"),
    "block_storage:delete": ("DELETE", f"volumes/{_NO_UUID}"),
}


def findings(job: JobRequest[DigitalOceanOptions] | None, offer: Offer | None) -> list[Finding]:
    found = [*machine_keys.findings(job), *_account(job, offer, thorough=True)]
    remedy = "A new team's limit is 0. Ask for more in the control panel, under the team's settings."
    return [*found, Finding("GPU quota", None, "DigitalOcean has no API for the GPU limit", remedy)]


def preflight(job: JobRequest[DigitalOceanOptions], offer: Offer) -> None:
    """A token that can create but not list or delete would leave a GPU behind."""
    if offer.ends_itself and api.machine_token() is None:
        raise api.machine_token_missing()
    machine_keys.preflight(job)
    for finding in _account(job, offer, thorough=False):
        finding.require()


def _account(
    job: JobRequest[DigitalOceanOptions] | None, offer: Offer | None, thorough: bool
) -> Iterator[Finding]:
    topic = "credentials"
    try:
        launcher = Api.launcher()
        account = _read_account(launcher)
        if account is None:
            yield _scopes(topic, api.LAUNCH_TOKEN, ["account:read"])
            return
        team = account.team.name if account.team else "your team"
        detail = f"`{team}` is {account.status} {account.status_message}".strip()
        remedy = None if account.status == "active" else "See Billing in the control panel."
        yield Finding(topic, account.status != "locked", detail, remedy)
        topic = "rights"
        volumes = _VOLUMES if offer and "volume" in offer.rates else {}
        probes = _DELETING | volumes | (_LAUNCHING if thorough else {})
        yield _scopes(topic, api.LAUNCH_TOKEN, _missing(launcher, probes))
        topic = "machine credentials"
        yield from _machine_token(account)
        if job and offer and thorough:
            topic = "image"
            yield _image(launcher, offers.host_image(job.options, offer), offer.region)
    except DayflyError as error:
        yield Finding.failed(topic, error)


def _machine_token(launch_account: Account) -> Iterator[Finding]:
    topic, token = "machine credentials", api.machine_token()
    if token is None:
        detail = f"{api.MACHINE_TOKEN} is not set, so a Droplet cannot end its own bill"
        yield Finding(topic, None, detail, f"Set it to run jobs unattended. {api.NEW_TOKEN}")
        return
    machine = Api(token, api.MACHINE_TOKEN)
    account = _read_account(machine)
    if account and account.team != launch_account.team:
        remedy = f"Make it in the same team as {api.LAUNCH_TOKEN}."
        yield Finding(topic, False, f"{api.MACHINE_TOKEN} belongs to another team", remedy)
        return
    missing = _missing(machine, _DELETING)
    yield _scopes(topic, api.MACHINE_TOKEN, missing if account else ["account:read", *missing])


def _read_account(caller: Api) -> Account | None:
    with accepting(403):
        return caller.one("account", "account", Account)
    return None


def _missing(caller: Api, probes: Probes) -> list[str]:
    missing = []
    for scope, (method, path) in probes.items():
        try:
            caller.call(method, path, json={} if method == "POST" else None)
        except Refused as refusal:
            if refusal.status == 403:
                missing.append(scope)
            elif refusal.status not in (400, 404, 422):
                raise
    return missing


def _scopes(topic: str, variable: str, missing: list[str]) -> Finding:
    if missing:
        remedy = f"It takes a new token. {api.NEW_TOKEN}"
        return Finding(topic, False, f"{variable} lacks {', '.join(missing)}", remedy)
    return Finding(topic, True, f"{variable} has the scopes that can be tried")


def _image(launcher: Api, image: str, region: str) -> Finding:
    regions: list[str] = []
    with accepting(404):
        regions = launcher.one(f"images/{image}", "image", Image).regions
    if region in regions:
        return Finding("image", True, f"{image} is in {region}")
    return Finding("image", False, f"there is no image {image} in {region}", "Check `host_image`.")
