"""The service account that a run's machines share. A project has 100, and gets about five a minute."""

import contextlib
import re
from collections.abc import Callable

from dayfly.components.failures import Refused, accepting
from dayfly.components.gcp import api
from dayfly.errors import NoOfferError
from dayfly.market.offer import Offer

# The key in `Offer.place`. Earlier releases wrote none, and made an account for each machine.
SCOPE = "account_scope"
RUN, MACHINE = "run", "machine"
FULL = "Maximum number of service accounts"
# How an API refuses a new account of ours that has not reached it yet.
NOT_KNOWN_YET = r"dayfly-[0-9a-f]{12}[-\w]*@\S+ (of type 'serviceAccount' was not found|does not exist)"


def run_name(machine: str) -> str:
    """What the names of one run's machines start with."""
    return machine.rpartition("-")[0]


def emails(offer: Offer, machine: str) -> dict[str, str]:
    """The account that dayfly makes, by scope. A machine that was found by its tags may have either."""
    domain, _, project = offer.place["project"].rpartition(":")
    names = {RUN: run_name(machine), MACHINE: machine}
    return {
        scope: f"{names[scope]}@{project}{domain and f'.{domain}'}.iam.gserviceaccount.com"
        for scope in ([] if offer.place["own_account"] else offer.place.get(SCOPE, MACHINE).split())
    }


def is_not_known_yet(error: Refused) -> bool:
    return bool(re.search(NOT_KNOWN_YET, error.what))


def create(project: str, email: str, description: str, seconds: float, check: Callable[[], None]) -> None:
    """Unless it exists. Returns once it can be read, since until then a delete would miss it.

    `check` raises if the account is no longer wanted.
    """
    accounts = f"projects/{project}/serviceAccounts"

    def read() -> api.Json:
        return api.call("iam", "GET", f"{accounts}/{email}")

    def make() -> None:
        check()
        body = {"accountId": email.partition("@")[0], "serviceAccount": {"description": description}}
        try:
            with accepting(409):
                api.call("iam", "POST", accounts, body)
        except Refused as error:
            if FULL not in error.message:
                raise
            remedy = "delete some, or set `options.gcp.service_account`"  # a receipt shows no hint
            raise NoOfferError(
                f"{project} has too many service accounts: {remedy}", code="quota_exceeded"
            ) from None

    with accepting(403, 404):  # Google answers either for an account that does not exist
        if api.patiently(read, email, seconds):
            return
    api.patiently(lambda: api.repeatable(make), email, seconds)
    api.patiently(read, email, also=lambda error: error.status in (403, 404))


def delete(project: str, email: str) -> None:
    accounts = f"projects/{project}/serviceAccounts"
    try:
        api.delete("iam", f"{accounts}/{email}")
    except Refused as error:
        # A 403 is also the answer for an account that does not exist. Only the list tells which it is.
        with contextlib.suppress(Refused):
            if error.status == 403 and email not in api.patiently(lambda: _listed(accounts), email):
                return
        raise


def _listed(accounts: str) -> set[str]:
    pages = api.pages("iam", accounts, pageSize=100)
    return {one["email"] for page in pages for one in page.get("accounts", ())}
