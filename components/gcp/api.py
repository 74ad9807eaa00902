"""Google's JSON APIs, with the user's application default credentials."""

from __future__ import annotations

import functools
import os
import random
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from dayfly.components.failures import NoLogin, Refused
from dayfly.errors import ProviderError, UsageError, install_hint
from dayfly.market.offer import Offer
from dayfly.retry import backoff, retry

if TYPE_CHECKING:
    import httpx

Json = dict[str, Any]
T = TypeVar("T")
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
DISABLED = ("accessNotConfigured", "SERVICE_DISABLED")
STOPPED = ("TERMINATED", "STOPPED", "SUSPENDED")
CHANGE_SECONDS = 120
RETRY_PAUSES = (0.5, 2.0)
PATIENCE_SECONDS = 240  # Google's rate limits count by the minute, and a sweep's runs share them
_PLUGIN_LOGINS = (
    "GOOGLE_CREDENTIALS",
    "GOOGLE_CLOUD_KEYFILE_JSON",
    "GCLOUD_KEYFILE_JSON",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
)
_VERSIONS = {
    "compute": "compute/v1",
    "storage": "storage/v1",
    "iam": "v1",
    "cloudresourcemanager": "v1",
    "cloudquotas": "v1",
    "cloudbilling": "v1",
}


class _NoLibrary(NoLogin):
    """google-auth is not installed."""


def endpoint() -> str | None:
    """One address that serves all of the APIs, such as an emulator's."""
    return os.environ.get("DAYFLY_GCP_ENDPOINT", "").rstrip("/") or None


def root(service: str) -> str:
    return f"{endpoint() or f'https://{service}.googleapis.com'}/{_VERSIONS[service]}"


def instance_path(offer: Offer, name: str) -> str:
    return f"projects/{offer.place['project']}/zones/{offer.zone}/instances/{name}"


def disk_path(offer: Offer, name: str) -> str:
    return instance_path(offer, name).replace("/instances/", "/disks/")


def last(link: str) -> str:
    return link.rpartition("/")[2]


def project(chosen: str | None) -> str:
    named = chosen or os.environ.get("GOOGLE_CLOUD_PROJECT") or os.environ.get("GOOGLE_PROJECT")
    found = named or _login()[1]
    if not found:
        hint = "Set GOOGLE_CLOUD_PROJECT, or `options.gcp.project`."
        raise UsageError("no Google Cloud project is chosen", hint)
    return found


def require_one_login() -> None:
    """Pulumi's plugin creates the machines, and it prefers these variables to the login that removes them."""
    same = (None, "", os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))
    if names := " and ".join(name for name in _PLUGIN_LOGINS if os.environ.get(name) not in same):
        what = f"with {names} set, Pulumi would use another Google login than dayfly, which cleans up"
        raise UsageError(what, f"Unset {names}. {LOG_IN}", code="credentials_rejected")


def has_credentials() -> bool:
    try:
        _login()
    except _NoLibrary:
        return False
    except NoLogin:  # a key file that is named but broken is a wrong login
        return bool(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))
    return True


def call(service: str, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
    """Only reads are sent again: the outcome of a write that failed is unknown."""
    send = functools.partial(_send, service, method, path, body, query)
    return repeatable(send) if method == "GET" else send()


def repeatable(action: Callable[[], T]) -> T:
    """For an action that may be carried out twice: tries it again after an error that may pass."""
    return retry(action, ProviderError, RETRY_PAUSES, when=_is_transient, wait=_wait)


def patiently(
    action: Callable[[], T],
    name: str,
    seconds: float = PATIENCE_SECONDS,
    also: Callable[[Refused], bool] = lambda error: False,
) -> T:
    """Waits out a rate limit, and the refusals that `also` names. Google has carried out none of these.

    The pauses differ with `name`, so that runs which were refused together do not come back together.
    """

    def pauses() -> Iterator[float]:
        jitter, left = random.Random(name), seconds
        for usual in backoff(1, 15):
            if left <= 0:
                return
            left -= (pause := usual * jitter.uniform(0.5, 1.5))
            yield pause

    return retry(action, Refused, pauses(), when=lambda error: is_throttled(error) or also(error), wait=_wait)


def is_throttled(error: Refused) -> bool:
    return error.status == 429 or error.vendor_code in ("rateLimitExceeded", "userRateLimitExceeded")


def _wait(_error: ProviderError, seconds: float) -> None:
    time.sleep(seconds)


def _is_transient(error: ProviderError) -> bool:
    if isinstance(error, Refused):
        return error.status >= 500 or is_throttled(error)
    return not isinstance(error, NoLogin)


def find(service: str, path: str, method: str = "GET", **query: Any) -> Json | None:
    """None only if Google says that this very thing does not exist."""
    try:
        return call(service, method, path, **query)
    except Refused as error:
        # Compute also answers 404 for a project that it does not know.
        if error.status == 404 and (service != "compute" or path in error.message):
            return None
        raise


def delete(service: str, path: str) -> None:
    """For what does not bill, and so can wait."""
    patiently(lambda: repeatable(lambda: find(service, path, "DELETE")), path)


def pages(service: str, path: str, **query: Any) -> Iterator[Json]:
    page = call(service, "GET", path, **query)
    yield page
    while token := page.get("nextPageToken"):
        page = call(service, "GET", path, **query, pageToken=token)
        yield page


def in_all_zones(project: str, kind: str, wanted: str) -> Iterator[tuple[str, Json]]:
    """Each item with its zone."""
    for page in pages("compute", f"projects/{project}/aggregated/{kind}", filter=wanted):
        if page.get("unreachables"):
            raise ProviderError(f"Google cannot reach {', '.join(page['unreachables'])}", "Try again later.")
        for scope, group in page["items"].items():
            yield from ((last(scope), item) for item in group.get(kind, ()))


def failure_of(operation: Json) -> str | None:
    errors = operation.get("error", {}).get("errors", [])
    return "; ".join(f"{error.get('code')}: {error.get('message')}" for error in errors) or None


def change(path: str, body: Json | None = None, **query: Any) -> None:
    """Calls a method of a zonal resource, and returns once Google has carried it out."""
    operation, give_up = call("compute", "POST", path, body, **query), time.monotonic() + CHANGE_SECONDS
    zone = "/".join(path.split("/")[:4])
    while operation.get("status") != "DONE":
        if time.monotonic() > give_up or "name" not in operation:
            raise ProviderError(f"Google has not carried out {path}", "Try again.")
        time.sleep(RETRY_PAUSES[0])
        operation = call("compute", "GET", f"{zone}/operations/{operation['name']}")
    if failure := failure_of(operation):
        raise ProviderError(failure)


def _send(service: str, method: str, path: str, body: Json | None, query: Json) -> Json:
    import httpx

    try:
        url = f"{root(service)}/{path}"
        headers = _authorization()
        if service == "cloudquotas":  # it refuses a person's login that names no project to charge
            headers.setdefault("x-goog-user-project", path.split("/")[1])
        answer = _client().request(method, url, json=body, params=query, headers=headers)
    except httpx.HTTPError as error:
        raise ProviderError(f"cannot reach Google's {service} API: {error}", "Check the network.") from None
    status = answer.status_code
    try:
        content = answer.json()
        if answer.is_success and isinstance(content, dict):
            return content
        problem = content["error"]
        what = f"Google's {service} API answered {status}: {problem['message']}"
        details = (*problem.get("errors", ()), *problem.get("details", ()))
        reason = next(filter(None, (detail.get("reason") for detail in details)), "")
        refusal = Refused(what, status=status, message=str(problem["message"]), vendor_code=reason)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ProviderError(f"Google's {service} API answered {status}: {answer.text[:200]!r}") from None
    if status == 401:
        raise NoLogin(refusal.what, LOG_IN)
    if refusal.vendor_code in DISABLED:
        refusal.hint = f"Run `gcloud services enable {service}.googleapis.com`."
    elif status == 403:
        refusal.hint = "`dayfly check gcp` names the roles that are missing."
    raise refusal


@functools.cache
def _client() -> httpx.Client:
    import httpx

    return httpx.Client(timeout=httpx.Timeout(60, connect=10))


def _authorization() -> dict[str, str]:
    credentials = _login()[0]
    import google.auth.exceptions
    import google.auth.transport.requests

    headers: dict[str, str] = {}
    try:
        if not credentials.valid:
            credentials.refresh(google.auth.transport.requests.Request())
    except google.auth.exceptions.GoogleAuthError as error:
        if isinstance(error, google.auth.exceptions.TransportError) or error.retryable:
            hint = "Check the network."
            raise ProviderError(f"cannot reach Google's login: {error.args[0]}", hint) from None
        raise NoLogin(f"cannot log in to Google Cloud: {error.args[0]}", LOG_IN) from None
    credentials.apply(headers)
    return headers


def _login() -> tuple[Any, str | None]:
    return _default(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))


@functools.cache
def _default(key_file: str | None) -> tuple[Any, str | None]:
    """google-auth reads the variable itself. It is an argument so that a change of it is seen."""
    try:
        import google.auth
        import google.auth.exceptions
        import google.auth.transport.requests
    except ImportError:
        raise _NoLibrary("talking to Google Cloud needs google-auth", install_hint("gcp")) from None
    try:
        return google.auth.default([SCOPE])
    except google.auth.exceptions.GoogleAuthError as error:
        why = f": {error.args[0]}" if key_file else ""
        raise NoLogin(f"no credentials for Google Cloud{why}", LOG_IN) from None
