"""Asks a store's token service (STS) for temporary keys that have fewer rights than the ones given."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

from dayfly.components.https import tls
from dayfly.errors import StoreError
from dayfly.record.connect import sigv4, volume_region
from dayfly.retry import retry
from dayfly.spec.model import Location
from dayfly.spec.units import format_duration

if TYPE_CHECKING:
    import httpx

MAX_POLICY_CHARACTERS = 2048
_AMAZON_MAX_SECONDS, _MINIO_MAX_SECONDS = 36 * 3600, 365 * 86400
_PAUSES = (0.5, 2, 5)
_NO_SUCH_SERVICE = (400, 403, 404, 405, 411, 501)
_TRANSIENT_CODES = re.compile(r"Throttl|SlowDown|Time|Expired|Unavailable|NotInitialized|Internal")


class RefusedError(Exception):
    """The store does not narrow these keys."""


class TooLongError(Exception):
    """The store narrows keys, but not for as long as was asked."""


def is_amazon(location: Location) -> bool:
    host = urlsplit(location.endpoint or "").hostname
    return host is None or host.endswith(".amazonaws.com")


def narrowed(storage: Location, keys: Mapping[str, str], policy: str, seconds: int) -> dict[str, str]:
    """Temporary keys, as a `Guest.access`. A transient failure is a StoreError, never a refusal."""
    import httpx

    if volume_region(storage.endpoint):
        raise RefusedError("a network volume's key opens every volume of its account")
    amazon, region = is_amazon(storage), storage.region or "us-east-1"
    longest = _AMAZON_MAX_SECONDS if amazon else _MINIO_MAX_SECONDS
    if seconds > longest:
        raise TooLongError(f"narrowed keys last {format_duration(longest)} at most")
    form = {"Version": "2011-06-15", "DurationSeconds": str(seconds), "Policy": policy}
    if amazon:  # Amazon's AssumeRole needs a role, and lasts 12 hours at most
        url = os.environ.get("AWS_ENDPOINT_URL_STS") or f"https://sts.{region}.amazonaws.com"
        form |= {"Action": "GetFederationToken", "Name": "dayfly"}
    else:
        url, form = storage.endpoint or "", form | {"Action": "AssumeRole"}
    body = urlencode(form, quote_via=quote).encode()
    headers = {"content-type": "application/x-www-form-urlencoded"}

    def ask() -> dict[str, str]:
        try:
            target = str(httpx.URL(f"{url.rstrip('/')}/"))  # what is signed must be spelled as it is sent
            signed = sigv4("POST", target, headers, body, keys, region, "sts")
            answer = httpx.post(target, content=body, headers=signed, timeout=30, verify=tls())
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise StoreError(str(error) or type(error).__name__) from None
        return _keys_in(answer, amazon, seconds)

    try:
        return retry(ask, StoreError, _PAUSES)
    except StoreError as error:
        raise StoreError(f"{url} did not narrow the machine's keys: {error.what}") from None


def _keys_in(answer: httpx.Response, amazon: bool, seconds: int) -> dict[str, str]:
    try:
        fields = {
            e.tag.rpartition("}")[2]: e.text or "" for e in ElementTree.fromstring(answer.content).iter()
        }
    except ElementTree.ParseError:
        fields = {}
    if answer.status_code != 200:
        code = fields.get("Code", "")[:60]
        what = f"it answers {code or answer.status_code}"
        is_permanent = code == "AccessDenied" if amazon else answer.status_code in _NO_SUCH_SERVICE
        if is_permanent and not _TRANSIENT_CODES.search(code):
            raise RefusedError(f"{what} when asked to")
        raise StoreError(what)
    try:
        keys = {"id": fields["AccessKeyId"], "secret": fields["SecretAccessKey"]}
        keys |= {"kind": "keys", "token": fields["SessionToken"]}
        # A store may grant less time than was asked for. Both times are by its clock.
        life = datetime.fromisoformat(fields["Expiration"]) - parsedate_to_datetime(answer.headers["date"])
    except (KeyError, ValueError, TypeError):
        raise StoreError("its answer is not understood") from None
    if life < timedelta(seconds=seconds - 60):
        raise TooLongError(
            f"narrowed keys last {format_duration(round(life.total_seconds() / 60) * 60)} at most"
        )
    return keys
