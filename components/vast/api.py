"""Vast.ai's API."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dayfly.components.failures import NoLogin, Refused
from dayfly.components.https import Client, json_of
from dayfly.components.vast.wire import Ask, Asks, Contract, Instance, Page, Shown, User, quotable
from dayfly.errors import ProviderError

if TYPE_CHECKING:
    import httpx

KEY = "VAST_API_KEY"
_NEW_KEY = f"Make a key in Vast's console under Keys, and set {KEY} or run `vastai set api-key`."
_PAGE = 25  # the most that Vast gives
_LONGEST_PAUSE_SECONDS = 10
_QUOTA_ERRORS = {  # by Vast's name for each, with our hint
    "search_quota_exceeded": "Vast's daily limit on searches starts again at midnight UTC.",
    "insufficient_credit": "Add credit in Vast's console under Billing.",
    "spend_rate_limit": "Verify the account's email, or ask Vast to raise its spending limit.",
}
# These come under any status: the spec has 404 and 410, and users report 400.
_TAKEN = re.compile("no_such_ask|gpu conflict|already rented|no longer available", re.IGNORECASE)


class PartlyCreated(Refused):
    """A create that failed and still made an instance, as after a bid that lost. Its disk bills."""

    instance_id: object


def url() -> str:
    return (os.environ.get("VAST_URL") or "https://console.vast.ai").rstrip("/")


def user() -> User:
    return _Api().read(User, "GET", "v0/users/current/")


def asks(query: Mapping[str, Any]) -> list[Ask]:
    return _Api().read(Asks, "POST", "v0/bundles/", json=query).offers


def instances() -> list[Instance]:
    found: list[Instance] = []
    query = {"limit": str(_PAGE), "order_by": json.dumps([{"col": "id", "dir": "asc"}])}
    while True:
        page = _Api().read(Page, "GET", "v1/instances/", params=query)
        found += page.instances
        if not page.next_token:
            return found
        if page.next_token == query.get("after_token"):
            raise ProviderError("Vast's list of instances does not end")
        query["after_token"] = page.next_token


def instance(instance_id: object) -> Instance | None:
    return _Api().read(Shown, "GET", f"v0/instances/{instance_id}/").instances


def rent(ask: Ask, body: Mapping[str, Any]) -> int:
    return _Api().read(Contract, "PUT", f"v0/asks/{ask.id}/", json=body).new_contract


def is_taken(refusal: Refused) -> bool:
    """Whether it says that the ask can no longer be rented."""
    return bool(_TAKEN.search(refusal.message))


def change(instance_id: object, **changes: str) -> None:
    _Api().call("PUT", f"v0/instances/{instance_id}/", json=changes)


def copy(source_id: int, destination_id: int, folder: str) -> None:
    """Starts a copy, which works from a stopped instance too."""
    ends = {"src_id": source_id, "dst_id": destination_id, "src_path": f"{folder}/", "dst_path": f"{folder}/"}
    _Api().call("PUT", "v0/commands/copy_direct/", json=ends | {"client_id": "me"})


def destroy(instance_id: object) -> None:
    try:
        _Api().call("DELETE", f"v0/instances/{instance_id}/")
    except Refused as refusal:
        if refusal.vendor_code not in ("not_found", "no_such_instance"):
            raise


def has_credentials() -> bool:
    return bool(os.environ.get(KEY, "").strip()) or _key_file().is_file()


def _key_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "vastai", "vast_api_key")


class _Api(Client):
    vendor, prefix, timeout_seconds, max_resends = "Vast", "/api/", 60, 3

    def __init__(self) -> None:
        super().__init__(url())

    def _token(self) -> str:
        try:
            key = os.environ.get(KEY, "").strip() or _key_file().read_text(errors="replace").strip()
        except OSError:
            raise NoLogin(f"{KEY} is not set", _NEW_KEY) from None
        if not re.fullmatch(r"[A-Za-z0-9_-]+", key):  # httpx would quote it in its own error
            raise NoLogin("the Vast key has characters that no key has", f"Set {KEY} again, without quotes.")
        return key

    def _is_repeatable(self, method: str, path: str) -> bool:
        return not path.startswith(("v0/asks/", "v0/commands/"))

    def _resend_after(self, method: str, answer: httpx.Response) -> float | None:
        """Even a create is resent after a 429, because Vast then turns the request away unread."""
        if answer.status_code != 429 or "search_quota_exceeded" in answer.text:
            return None
        advice = f"threshold={answer.headers.get('Retry-After', '')} {answer.text}"
        gap = re.search(r"threshold=([0-9]+(\.[0-9]+)?)", advice)
        return min(float(gap[1]) if gap else 2, _LONGEST_PAUSE_SECONDS)

    def _error_in(self, method: str, path: str, answer: httpx.Response) -> ProviderError | None:
        body = json_of(answer)
        if not isinstance(body, dict):
            body = {"success": False, "msg": answer.text}
        if answer.is_success and body.get("success", True) and not body.get("error"):
            return None
        parts = (str(body[key]) for key in ("error", "msg", "message", "detail") if body.get(key))
        message = quotable(": ".join(parts)) or "no success"
        status, code = answer.status_code, str(body.get("error") or "")
        refusal = self._refused(method, path, status, message, _QUOTA_ERRORS.get(code), code)
        # "Invalid user key" comes as a 404.
        if (status in (401, 403) and not is_taken(refusal)) or "Invalid user key" in message:
            return NoLogin(f"Vast rejected the key. {refusal.what}", _NEW_KEY)
        if body.get("new_contract"):
            refusal = PartlyCreated(
                refusal.what, refusal.hint, status=status, message=message, vendor_code=code
            )
            refusal.instance_id = body["new_contract"]
        if any(name in message for name in _QUOTA_ERRORS):
            refusal.code = "quota_exceeded"
        elif status == 429 or is_taken(refusal):
            refusal.code = "capacity_unavailable"
        return refusal
