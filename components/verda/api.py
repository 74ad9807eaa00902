"""Verda's API."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dayfly.components.failures import NoLogin, Refused
from dayfly.components.https import Client, Model, json_of, require_login
from dayfly.components.verda import credentials
from dayfly.components.verda.credentials import Credential
from dayfly.components.verda.wire import Token
from dayfly.errors import ProviderError, Refusal

if TYPE_CHECKING:
    import httpx

POLL_SECONDS = 2
_WINDOW_SECONDS = 60  # of the rate limits
_HINTS = {
    402: "Top up the project's balance in Verda's console.",
    429: "The project's rate limit is used up. Wait a minute.",
}
# Logins are rate-limited too, so a process shares them. The number is when each one expires.
_tokens: dict[tuple[str, Credential], tuple[Token, float]] = {}


def pause(seconds: float) -> None:
    time.sleep(seconds)


def polls(seconds: int) -> Iterator[None]:
    yield
    for _ in range(seconds // POLL_SECONDS):
        pause(POLL_SECONDS)
        yield


class Api(Client):
    vendor, prefix, timeout_seconds, max_resends = "Verda", "/", 30, 2

    def __init__(self, credential: Credential) -> None:
        super().__init__(credentials.base_url())
        self.credential = credential

    @classmethod
    def launcher(cls) -> Api:
        return cls(require_login(credentials.launcher, credentials.launcher_missing()))

    def one(self, path: str, model: type[Model]) -> Model:
        return self.read(model, "GET", path)

    def page(self, path: str, model: type[Model], **query: Any) -> tuple[list[Model], int | None]:
        """Its entries, and how many there are in all if the list is paged."""
        answer = self.call("GET", path, params=query)
        body, total = json_of(answer), answer.headers.get("X-Total-Count", "")
        if not isinstance(body, list):
            raise self._not_understood(path)
        entries = [self._parsed(path, model, entry) for entry in body]
        return entries, int(total) if total.isdigit() else None

    def every(self, path: str, model: type[Model], **query: Any) -> list[Model]:
        """Only some lists are paged, and a header says which. A delete between two pages hides an entry."""
        if path.startswith(("scripts", "journal")):
            query["pageSize"] = 100
        found, total = self.page(path, model, **query)
        number = 1
        while total is not None and len(found) < total:
            number += 1
            more, now = self.page(path, model, **query, page=number)
            if now != total or not more:
                raise ProviderError(f"Verda's list of {path} changed while it was read", "Try again.")
            found += more
        return found

    def create(self, path: str, body: dict[str, Any]) -> str:
        """Sent once, whatever the answer: Verda has no idempotency key. The id comes bare or quoted."""
        made = self._send_once("POST", path, self._token(), json=body)
        try:
            identifier = self._checked("POST", path, made).text.strip().strip('"')
        except Refused as error:
            error.code = _refusal(error.status, error.message.lower())
            raise
        if not re.fullmatch(r"[\w-]{8,64}", identifier):
            raise self._not_understood(path)
        return identifier

    def call(self, method: str, path: str, **request: Any) -> httpx.Response:
        """For a request that is safe to repeat."""
        answer = self._send(method, path, self._token(), **request)
        if answer.status_code == 401:  # the token expired early, or this computer slept
            answer = self._send(method, path, self._token(renew=True), **request)
        return self._checked(method, path, answer)

    def _token(self, renew: bool = False) -> str:
        key = (self.url, self.credential)
        token, expires = _tokens.get(key, (None, 0))
        if token is None or renew or time.monotonic() > expires:
            token = self._log_in(token.refresh_token if token else None)
            _tokens[key] = token, time.monotonic() + token.expires_in * 0.9
        return token.access_token

    def _log_in(self, refresh_token: str | None) -> Token:
        path, credential, secret = "oauth2/token", self.credential, self.credential.secret
        grant = {"grant_type": "client_credentials", "client_id": credential.id, "client_secret": secret}
        if refresh_token:
            grant = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        try:
            answer = self._checked("POST", path, self._send("POST", path, None, json=grant))
        except Refused as refusal:
            if refusal.status not in (400, 401):
                raise
            if refresh_token:  # its lifetime is not documented
                return self._log_in(None)
            raise NoLogin(*credential.rejected()) from None
        return self._parsed(path, Token, json_of(answer))

    def _is_repeatable(self, method: str, path: str) -> bool:
        return True  # a create goes through `create`

    def _resend_after(self, method: str, answer: httpx.Response) -> float | None:
        if answer.status_code != 429 and not answer.is_server_error:
            return None
        wait = answer.headers.get("Retry-After", "")
        return min(int(wait), _WINDOW_SECONDS) if wait.isdecimal() else POLL_SECONDS

    def _pause(self, seconds: float) -> None:
        pause(seconds)

    def _error_in(self, method: str, path: str, answer: httpx.Response) -> ProviderError | None:
        if answer.is_success:
            return None
        body, status = json_of(answer), answer.status_code
        message = str(body["message"]).replace(self.credential.secret, "***")[:300]
        return self._refused(method, path, status, message, _HINTS.get(status), str(body["code"]))


def _refusal(status: int, message: str) -> Refusal | None:
    """Why a create failed. A server error that names no cause is no refusal: it may have made an instance."""
    if status == 429:
        return "capacity_unavailable"
    # Verda has no code for a quota, so only its words tell.
    if status == 402 or "quota" in message or (400 <= status < 500 and "limit" in message):
        return "quota_exceeded"
    if re.search("capacity|not enough resources|out of stock|sold out", message):
        return "capacity_unavailable"
    return None
