"""DigitalOcean's API."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dayfly.components.https import Client, Model, json_of, require_login, token_in
from dayfly.errors import ProviderError, UsageError

if TYPE_CHECKING:
    import httpx

LAUNCH_TOKEN = "DIGITALOCEAN_TOKEN"
MACHINE_TOKEN = "DAYFLY_MACHINE_DIGITALOCEAN_TOKEN"
NEW_TOKEN = "Make one in the control panel under API; docs/providers/digitalocean.md lists the scopes."
PER_PAGE = 200  # the most that it gives


def api_url() -> str:
    return (os.environ.get("DIGITALOCEAN_API_URL") or "https://api.digitalocean.com").rstrip("/")


def launch_token() -> str | None:
    return next(filter(None, _launch_tokens()), None)


def has_credentials() -> bool:
    try:
        return launch_token() is not None
    except UsageError:  # there is one, but malformed
        return True


def machine_token() -> str | None:
    token = token_in(MACHINE_TOKEN, "token")
    if token and token in _launch_tokens():
        what = f"{MACHINE_TOKEN} is the launch token, which must never be on a machine"
        raise UsageError(what, f"Give machines a token of their own. {NEW_TOKEN}")
    return token


def machine_token_missing() -> UsageError:
    what = f"this run's Droplets are to delete themselves, but {MACHINE_TOKEN} is not set here"
    return UsageError(what, "Set it, and try again.")


def _launch_tokens() -> Iterator[str | None]:
    return (token_in(variable, "token") for variable in (LAUNCH_TOKEN, "DIGITALOCEAN_ACCESS_TOKEN"))


class Api(Client):
    vendor, prefix, timeout_seconds = "DigitalOcean", "/v2/", 30

    def __init__(self, token: str, variable: str = LAUNCH_TOKEN) -> None:
        super().__init__(api_url())
        self._key, self._variable = token, variable

    @classmethod
    def launcher(cls) -> Api:
        return cls(require_login(launch_token, UsageError(f"{LAUNCH_TOKEN} is not set", NEW_TOKEN)))

    def one(self, path: str, key: str, model: type[Model]) -> Model:
        body = json_of(self.call("GET", path))
        return self._parsed(path, model, body.get(key) if isinstance(body, dict) else None)

    def page(self, path: str, model: type[Model], number: int) -> Model:
        return self.read(model, "GET", path, params={"per_page": PER_PAGE, "page": number})

    def every(self, path: str, key: str, model: type[Model], **query: str) -> list[Model]:
        """All pages. A delete between two pages shifts the rest and hides an entry, which the total shows."""
        found: list[Model] = []
        totals: set[int] = set()
        for page in range(1, 1000):
            body = json_of(self.call("GET", path, params={**query, "per_page": PER_PAGE, "page": page}))
            try:
                found += [self._parsed(path, model, entry) for entry in body[key] or []]
                totals.add(int(body["meta"]["total"]))
                if not ((body.get("links") or {}).get("pages") or {}).get("next"):
                    break
            except (AttributeError, KeyError, TypeError, ValueError):
                raise self._not_understood(path) from None
        if len(totals) > 1 or len(found) < max(totals):
            raise ProviderError(f"DigitalOcean's list of {key} changed while it was read", "Try again.")
        return found

    def _token(self) -> str:
        return self._key

    def _error_in(self, method: str, path: str, answer: httpx.Response) -> ProviderError | None:
        body: Any = answer.json() if answer.content else None  # a success that is not JSON is a proxy's
        if answer.is_success:
            return None
        status = answer.status_code
        hints = {
            401: f"{self._variable} is wrong, expired or revoked. {NEW_TOKEN}",
            403: f"{self._variable} lacks a scope; `dayfly check digitalocean` says which.",
            429: "The token's rate limit is used up. Wait a minute, or give other tools another token.",
        }
        return self._refused(
            method, path, status, body["message"], hints.get(status), str(body.get("id", ""))
        )
