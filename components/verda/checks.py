"""Whether a launch can work, and be undone, with nothing paid."""

from collections.abc import Callable
from decimal import Decimal

from dayfly.components import machine_keys
from dayfly.components.failures import login_as_usage
from dayfly.components.model import Finding, JobRequest
from dayfly.components.verda import credentials, launch, offers, ownership
from dayfly.components.verda.api import Api
from dayfly.components.verda.availability import Availability
from dayfly.components.verda.credentials import MACHINE, WHERE
from dayfly.components.verda.options import SSH_KEY, VerdaOptions, ssh_key_id
from dayfly.components.verda.wire import Balance, Named
from dayfly.errors import DayflyError
from dayfly.market.cost import format_usd
from dayfly.market.offer import Offer
from dayfly.plan.total_cost import worst_case

_PREPAID_HOURS = Decimal(1) / 6


def findings(job: JobRequest[VerdaOptions] | None, offer: Offer | None) -> list[Finding]:
    try:
        api = Api.launcher()
        balance = api.one("balance", Balance)
    except DayflyError as error:
        return [Finding.failed("credentials", error)]
    return [
        Finding("credentials", True, f"Verda accepts {credentials.variables(credentials.LAUNCHER)}"),
        _balance(balance, job, offer),
        _tried("ssh key", lambda: _ssh_key(api, job.options if job else None)),
        _tried("stock", lambda: _stock(api, offer)),
        _tried("machine credentials", lambda: _machine_credential(api)),
        *machine_keys.findings(job),
    ]


def preflight(job: JobRequest[VerdaOptions], offer: Offer) -> None:
    with login_as_usage():
        api = Api.launcher()
        found = [_balance(api.one("balance", Balance), job, offer), _ssh_key(api, job.options)]
        if offer.ends_itself:
            if credentials.machine() is None:
                raise credentials.machine_missing()
            found.append(_machine_credential(api))
    for finding in found:
        finding.require()
    machine_keys.preflight(job)


def _tried(topic: str, action: Callable[[], Finding]) -> Finding:
    try:
        return action()
    except DayflyError as error:
        return Finding.failed(topic, error)


def _balance(balance: Balance, job: JobRequest[VerdaOptions] | None, offer: Offer | None) -> Finding:
    has = f"the balance is {balance.amount:.2f} {balance.currency.upper()}"
    remedy = "Top it up in Verda's console. At zero, Verda deletes instances and volumes."
    if balance.amount <= (offer.hourly_usd * _PREPAID_HOURS if offer else 0):
        return Finding("balance", False, f"{has}, and Verda takes ten minutes in advance", remedy)
    worst = worst_case(job.spec, [offer]) if offer and job else None
    if worst and balance.amount < worst:
        most = format_usd(worst, "up")
        return Finding("balance", None, f"{has}, under this job's worst case of ${most}", remedy)
    return Finding("balance", True, has)


def _ssh_key(api: Api, options: VerdaOptions | None) -> Finding:
    topic, wanted = "ssh key", ssh_key_id(options)
    keys = [key for key in api.every("ssh-keys", Named) if not ownership.of_label(key)]
    listing = f"the project has {', '.join(f'`{key.name}` ({key.id})' for key in keys) or 'no key'}"
    if wanted is None:
        return Finding(topic, True, f"none is chosen, so nobody can log in to a machine; {listing}")
    for key in keys:
        if key.id == wanted:
            return Finding(topic, True, f"`{key.name}` can log in as root")
    source = "options.verda.ssh_key_id" if options and options.ssh_key_id else SSH_KEY
    for key in keys:
        if key.name == wanted:
            return Finding(topic, False, f"{source} is a key's name, not its id", f"Set it to {key.id}.")
    return Finding(topic, False, f"{source} is not the id of an ssh key here", f"Choose one: {listing}.")


def _stock(api: Api, offer: Offer | None) -> Finding:
    if offer:  # it was read a moment ago
        return Finding("stock", True, f"{offer} is in stock, with the image {offer.place['image']}")
    available = Availability(api)
    if not (stock := offers.in_stock_now(available)):
        return Finding("stock", None, "no GPU is in stock now", "Try later.")
    volume = f"a volume is ${available.volume_usd_gb_month} a GB a month"
    return Finding("stock", True, f"by the hour, {stock}; {volume}")


def _machine_credential(api: Api) -> Finding:
    topic = "machine credentials"
    if launch.machines_end_themselves(api):
        return Finding(topic, True, f"Verda accepts {MACHINE}_*")
    detail = f"{credentials.variables(MACHINE)} are not set, so a machine cannot end its own bill"
    return Finding(topic, None, detail, f"Set them, or launch with --allow-unattended. {WHERE}")
