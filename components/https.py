"""The HTTP client of the providers that have a REST API. httpx is imported with the first request."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import BaseModel

from dayfly.components.failures import NoLogin, Refused, accepting
from dayfly.errors import ProviderError, UsageError
from dayfly.retry import retry

if TYPE_CHECKING:
    import ssl

    import httpx

Model = TypeVar("Model", bound=BaseModel)
T = TypeVar("T")
_LONGEST_PAUSE_SECONDS = 60


class _Resend(Exception):
    def __init__(self, answer: httpx.Response, seconds: float) -> None:
        self.answer, self.seconds = answer, seconds


class Client(ABC):
    """A vendor's JSON API. Every failure, and every answer that is not understood, is a ProviderError.

    A subclass gives the token and reads the vendor's errors. A request that is safe to repeat outlasts one
    server error, lost answer or short rate limit. Any other may have created something, and is not resent.
    """

    vendor: ClassVar[str]
    prefix: ClassVar[str]
    """How every path begins, like `/v2/`."""
    timeout_seconds: ClassVar[int]
    max_resends: ClassVar[int] = 1

    def __init__(self, url: str) -> None:
        self.url = url

    @abstractmethod
    def _token(self) -> str: ...

    @abstractmethod
    def _error_in(self, method: str, path: str, answer: httpx.Response) -> ProviderError | None:
        """None for a success. If reading the body raises, as on a proxy's page, it is "not understood"."""

    def _is_repeatable(self, method: str, path: str) -> bool:
        return method in ("GET", "DELETE")

    def _resend_after(self, method: str, answer: httpx.Response) -> float | None:
        """The seconds to wait before the request is sent again, or None if this answer is final."""
        wait = answer.headers.get("Retry-After", "")
        if answer.status_code != 429 or method == "POST" or not wait.isdecimal():
            return None
        return int(wait) if int(wait) <= _LONGEST_PAUSE_SECONDS else None

    def call(self, method: str, path: str, **request: Any) -> httpx.Response:
        """The answer, if it is a success."""
        return self._checked(method, path, self._send(method, path, self._token(), **request))

    def read(self, model: type[Model], method: str, path: str, **request: Any) -> Model:
        return self._parsed(path, model, json_of(self.call(method, path, **request)))

    def delete(self, path: str, body: object = None, accept: Collection[int] = ()) -> None:
        """Succeeds if the thing is gone already, or if the refusal's status is in `accept`."""
        with accepting(404, *accept):
            self.call("DELETE", path, json=body)

    def _send(self, method: str, path: str, token: str | None, **request: Any) -> httpx.Response:
        def send() -> httpx.Response:
            answer = self._send_up_to_twice(method, path, token, **request)
            if (seconds := self._resend_after(method, answer)) is not None:
                raise _Resend(answer, seconds)
            return answer

        try:
            return retry(send, _Resend, [0] * self.max_resends, wait=lambda e, _: self._pause(e.seconds))
        except _Resend as last:
            return last.answer

    def _send_up_to_twice(self, method: str, path: str, token: str | None, **request: Any) -> httpx.Response:
        if self._is_repeatable(method, path):
            with contextlib.suppress(ProviderError):
                if not (answer := self._send_once(method, path, token, **request)).is_server_error:
                    return answer
        return self._send_once(method, path, token, **request)

    def _send_once(self, method: str, path: str, token: str | None, **request: Any) -> httpx.Response:
        import httpx

        url, headers = f"{self.url}{self.prefix}{path}", {"Authorization": f"Bearer {token}"} if token else {}
        try:
            return httpx.request(
                method, url, headers=headers, timeout=self.timeout_seconds, verify=tls(), **request
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ProviderError(f"cannot reach {self.vendor} at {self.url}: {error}") from None

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def _checked(self, method: str, path: str, answer: httpx.Response) -> httpx.Response:
        try:
            error = self._error_in(method, path, answer)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise self._not_understood(path, answer.status_code) from None
        if error:
            raise error
        return answer

    def _parsed(self, path: str, model: type[Model], body: object) -> Model:
        try:
            return model.model_validate(body)
        except ValueError:  # its message quotes the answer, which may hold secrets
            raise self._not_understood(path) from None

    def _not_understood(self, path: str, status: int | None = None) -> ProviderError:
        more = f" (status {status})" if status else ""
        return ProviderError(f"{self.vendor}'s answer for {self.prefix}{path} was not understood{more}")

    def _refused(
        self, method: str, path: str, status: int, message: str, hint: str | None, vendor_code: str = ""
    ) -> Refused:
        what = f"{self.vendor} answered {method} {self.prefix}{path} with {status}: {message}"
        return Refused(what, hint, status=status, message=message, vendor_code=vendor_code)


def json_of(answer: httpx.Response) -> Any:
    """The body, with fractions as Decimal so that prices stay exact. None if it is not JSON."""
    try:
        return answer.json(parse_float=Decimal)
    except ValueError:
        return None


def token_in(variable: str, noun: str) -> str | None:
    """A bearer token from the environment. `noun` is the vendor's word for it."""
    token = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]*", token):  # httpx would quote it in its own error
        raise UsageError(f"{variable} has characters that no {noun} has", "Copy it again, without quotes.")
    return token or None


def require_login(find: Callable[[], T | None], missing: UsageError) -> T:
    """The credential that `find` returns. One that is missing or malformed is a NoLogin."""
    try:
        if credential := find():
            return credential
        raise missing
    except UsageError as error:
        raise NoLogin(error.what, error.hint) from None


@functools.cache
def tls() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()  # loading the certificates takes longer than a request
