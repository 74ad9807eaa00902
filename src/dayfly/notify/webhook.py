"""Posts to a webhook within a time limit, whatever it does. No message here holds the address."""

import base64
import http.client
import json
import socket
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

SECONDS = 4.0  # for all tries together
_TRIES, _PAUSE_SECONDS = 3, 0.5
_USER_AGENT = "dayfly"  # Discord refuses urllib's own


@dataclass(frozen=True)
class Failure:
    why: str
    may_have_arrived: bool = False  # so posting it again could make it appear twice


def post(address: str, body: Mapping[str, object], seconds: float = SECONDS) -> Failure | None:
    """On a thread that can be abandoned: a socket's time-out bounds neither DNS nor an answer that drips."""
    delivery = _Delivery(address.strip(), json.dumps(body).encode(), time.monotonic() + seconds)
    thread = threading.Thread(target=delivery.run, daemon=True)
    thread.start()
    thread.join(seconds)
    return delivery.failure


class _Delivery:
    def __init__(self, address: str, data: bytes, deadline: float) -> None:
        self.address, self.data, self.deadline = address, data, deadline
        self.failure: Failure | None = Failure("it could not be reached in time")  # if the time ran out now

    def run(self) -> None:
        for _ in range(_TRIES):
            try:
                status, retry_after = self._send()
            except Exception as error:
                cause = getattr(error, "reason", None) if isinstance(error, urllib.error.URLError) else error
                if not isinstance(cause, TimeoutError):
                    self.failure = Failure(_described(cause))
                return
            if 200 <= status < 300:
                self.failure = None
                return
            redirect = ", and a redirect is not followed" if 300 <= status < 400 else ""
            self.failure = Failure(f"it answered with status {status}{redirect}")
            pause = _pause(retry_after)
            if (status != 429 and status < 500) or time.monotonic() + pause + _PAUSE_SECONDS > self.deadline:
                return
            time.sleep(pause)

    def _send(self) -> tuple[int, str]:
        """The answer's status and Retry-After. Its body is not read."""
        parts = urlsplit(self.address)
        login, _, host = parts.netloc.rpartition("@")
        headers = {"Content-Type": "application/json", "Content-Length": str(len(self.data))}
        headers["User-Agent"] = _USER_AGENT
        if login:
            headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        request = urllib.request.Request(parts._replace(netloc=host).geturl(), self._body(), headers)
        opener = urllib.request.build_opener(_EveryAnswer)
        with opener.open(request, timeout=max(self.deadline - time.monotonic(), 0.01)) as answer:
            return answer.status, answer.headers.get("Retry-After", "")

    def _body(self) -> Iterator[bytes]:
        """It is asked for once there is a connection."""
        if time.monotonic() > self.deadline:
            raise TimeoutError
        self.failure = Failure("it did not answer in time", may_have_arrived=True)
        yield self.data


class _EveryAnswer(urllib.request.HTTPErrorProcessor):
    """Follows no redirect, which urllib would do with a GET that posts nothing."""

    def http_response(
        self, request: urllib.request.Request, response: http.client.HTTPResponse
    ) -> http.client.HTTPResponse:
        return response

    https_response = http_response


def _pause(retry_after: str) -> float:
    try:
        return max(_PAUSE_SECONDS, float(retry_after))
    except ValueError:
        return _PAUSE_SECONDS


def _described(error: object) -> str:
    """In our own words, since the error's may hold the address."""
    if isinstance(error, socket.gaierror):
        return "its host was not found"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if isinstance(error, ConnectionRefusedError):
        return "it refused the connection"
    return f"the connection failed ({type(error).__name__})"
