"""How a provider's API fails, and what that means to the one who asked."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from dayfly.errors import NoOfferError, ProviderError, UsageError


class Refused(ProviderError):
    """An error in the provider's own format, so it came from the provider and not from a proxy.

    `status` is the HTTP status, `message` the vendor's own words, and `vendor_code` its name for the error.
    """

    def __init__(
        self, what: str, hint: str | None = None, *, status: int = 0, message: str = "", vendor_code: str = ""
    ) -> None:
        super().__init__(what, hint)
        self.status, self.message, self.vendor_code = status, message, vendor_code


class NoLogin(ProviderError):
    """The credentials are missing or rejected. It is no UsageError, since a machine may be billing."""

    code = "credentials_rejected"


@contextlib.contextmanager
def accepting(*statuses: int) -> Iterator[None]:
    """Ignores a refusal that has one of these statuses, such as 404 for a delete."""
    try:
        yield
    except Refused as refusal:
        if refusal.status not in statuses:
            raise


@contextlib.contextmanager
def login_as_usage(*statuses: int) -> Iterator[None]:
    """For use before anything bills: a bad login, or a refusal with one of `statuses`, is a UsageError."""
    try:
        yield
    except ProviderError as error:
        if isinstance(error, NoLogin) or (isinstance(error, Refused) and error.status in statuses):
            raise UsageError(error.what, error.hint, code=error.code) from None
        raise


@contextlib.contextmanager
def outage_as_no_offer() -> Iterator[None]:
    """A provider that cannot say what it sells has nothing to offer, and the next one is tried."""
    try:
        yield
    except ProviderError as error:
        raise NoOfferError(error.what, error.hint or "Try again.") from None


def do_all(steps: Iterable[Callable[[], object]]) -> None:
    """Runs every step, so that one failure leaves no other resource behind. Then raises the first error."""
    failures = []
    for step in steps:
        try:
            step()
        except ProviderError as error:
            failures.append(error)
    if failures:
        raise failures[0]
