"""Requests to a live machine and its replies. They go through the record, sealed with the run's key.

Requests are numbered, since a machine may not list. A sealed object holds its own name, so that a copy of it
under another number, attempt or run is refused.
"""

import contextlib
import itertools
from datetime import datetime, timedelta
from typing import TypeVar

from pydantic import ConfigDict

from dayfly.errors import RecordError
from dayfly.record.formats import Stored
from dayfly.record.revisions import Revision
from dayfly.record.run_record import RunRecord, attempt_key

LEASE = timedelta(seconds=60)  # a request lapses this long after its sender's last sign of life
S = TypeVar("S", bound=Stored)


class Exec(Stored):
    argv: tuple[str, ...]
    node: int


class Retry(Stored):
    revision: Revision
    runs_setup: bool
    is_fresh: bool  # what the job has written is discarded


class Request(Stored):
    sender: str | None
    action: Exec | Retry


class Reply(Stored):
    """The last reply to a request has a `code` or an `error`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    stdout: bytes = b""
    stderr: bytes = b""
    code: int | None = None
    error: str | None = None


class Mailbox:
    def __init__(self, record: RunRecord, attempt_id: int, key: str) -> None:
        self.record, self._store, self._key = record, record.store, key
        self._folder = record.key(attempt_key(attempt_id, "requests"))

    def send(self, request: Request) -> int:
        """Returns the request's number. It has no effect until `renew` is called."""
        sent = sum(meta["path"].endswith(".request") for meta in self._store.objects(self._folder))
        names = ((number, self._name(number, "request")) for number in itertools.count(sent + 1))
        return next(number for number, name in names if self._store.claim(name, self._seal(name, request)))

    def request(self, number: int) -> Request | None:
        return self._open(self._name(number, "request"), Request)

    def renew(self, number: int) -> None:
        self._store.put(self._name(number, "lease"), b"")

    def withdraw(self, number: int) -> None:
        self._store.delete(self._name(number, "lease"))

    def is_wanted(self, number: int, now: datetime) -> bool:
        """`now` is by the store's clock."""
        renewed = self._store.modified(self._name(number, "lease"))
        return renewed is not None and now < renewed + LEASE

    def answer(self, number: int, index: int, reply: Reply) -> int:
        """Returns the bytes that were sent."""
        name = self._name(number, f"{index}.reply")
        self._store.put(name, sealed := self._seal(name, reply))
        return len(sealed)

    def is_unread(self, number: int, index: int) -> bool:
        return self._store.head(self._name(number, f"{index}.reply")) is not None

    def take_reply(self, number: int, index: int) -> Reply | None:
        if reply := self._open(name := self._name(number, f"{index}.reply"), Reply):
            self._store.delete(name)
        return reply

    def _name(self, number: int, kind: str) -> str:
        return f"{self._folder}/{number}.{kind}"

    def _seal(self, name: str, value: Stored) -> bytes:
        from cryptography.fernet import Fernet

        return Fernet(self._key).encrypt(f"{name}\0{value.model_dump_json()}".encode())

    def _open(self, name: str, model: type[S]) -> S | None:
        if (sealed := self._store.get(name)) is None:
            return None
        from cryptography.fernet import Fernet, InvalidToken

        with contextlib.suppress(InvalidToken, ValueError):
            made_for, _, text = Fernet(self._key).decrypt(sealed).decode().partition("\0")
            if made_for == name:
                return model.model_validate_json(text)
        raise RecordError("it was not made with the run's key", where=self._store.url(name))
