"""Whether a launch can work, and be undone, with nothing paid."""

from decimal import Decimal

from dayfly.components import container, machine_keys
from dayfly.components.failures import NoLogin, login_as_usage
from dayfly.components.model import Finding, JobRequest
from dayfly.components.vast import api, launch, search
from dayfly.components.vast.options import IMAGE_LOGIN, VastOptions
from dayfly.components.vast.wire import User
from dayfly.errors import DayflyError, UsageError
from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.plan.total_cost import worst_case


def findings(job: JobRequest[VastOptions] | None, offer: Offer | None) -> list[Finding]:
    try:
        user = api.user()
    except DayflyError as error:
        return [Finding.failed("credentials", error)]
    found = [Finding("credentials", True, f"account {user.id}"), _rights(), _balance(user, job, offer)]
    if offer is None:  # a job's offer has proved this already
        found.append(_stock())
    if job and IMAGE_LOGIN in job.spec.secrets:
        found.append(_image_login(job))
    return found + machine_keys.findings(job)


def preflight(job: JobRequest[VastOptions], offer: Offer) -> None:
    """A key that can rent but not list would leave a GPU behind."""
    with login_as_usage():
        api.instances()
    if IMAGE_LOGIN in job.spec.secrets:
        launch.image_login(container.image(job))
    machine_keys.preflight(job)


def _rights() -> Finding:
    try:
        taken = {instance.id for instance in api.instances()}
        api.destroy(min(set(range(1, len(taken) + 2)) - taken))  # an id that this account does not have
    except NoLogin as error:
        return Finding("rights", False, error.what, "Give the key read and write access to instances.")
    except DayflyError as error:
        return Finding("rights", None, error.what, error.hint)
    return Finding("rights", True, "the key can list and destroy instances")


def _balance(user: User, job: JobRequest[VastOptions] | None, offer: Offer | None) -> Finding:
    if user.credit is None and user.balance is None:
        return Finding("balance", None, "Vast does not show this key the balance")
    funds = cost.usd((user.credit or Decimal(0)) + (user.balance or 0))
    has = f"${cost.format_usd(funds, 'down')}"
    remedy = "Add credit in Vast's console under Billing: at zero, Vast stops every instance."
    if funds <= 0:
        return Finding("balance", False, has, remedy)
    worst = job and offer and worst_case(job.spec, [offer])
    if worst and funds < worst:
        most = cost.format_usd(worst, "up")
        return Finding("balance", None, f"{has}, less than the job's worst case of ${most}", remedy)
    return Finding("balance", True, has)


def _stock() -> Finding:
    disk_gb, seconds = 40, 86_400
    queries = [one.query for one in search.filters(VastOptions(), disk_gb, seconds)]
    try:
        found = search.cheapest_asks([search.gpu_query(search.NAMES, 1), *queries], "on-demand", disk_gb, 1)
    except DayflyError as error:
        return Finding.failed("stock", error)
    if not found:
        return Finding("stock", None, "no host passes the default filters right now")
    hourly = cost.usd(search.total(search.rates(found[0], "on-demand", disk_gb, Decimal(0))))
    return Finding(
        "stock", True, f"from ${cost.format_usd(hourly, 'down')} an hour, for 1x {found[0].gpu_name}"
    )


def _image_login(job: JobRequest[VastOptions]) -> Finding:
    image = container.image(job)
    try:
        found = launch.image_login(image)
    except UsageError as error:
        return Finding.failed("image login", error)
    detail = f"{IMAGE_LOGIN} has {'one' if found else 'none'} for {image}"
    return Finding("image login", bool(found) or None, detail)
