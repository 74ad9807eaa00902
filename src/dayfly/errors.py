"""Errors that are meant for users: what happened, where, and what to do."""

import os
import re
from collections.abc import Iterable
from typing import Literal, get_args

from dayfly.typos import nearest

# Why a provider gave no machine, in a way that makes another offer worth trying.
Refusal = Literal["capacity_unavailable", "quota_exceeded", "price_limit", "credentials_rejected"]
# `overtaken`: another command changed the run while the engine was at work.
ErrorCode = Literal[Refusal, "overtaken"]
SEND_CODES = "DAYFLY_SEND_ERROR_CODES"
"""dayfly sets this variable for an engine whose output it reads. People read that of a plain `pulumi up`."""


class DayflyError(Exception):
    exit_code = 1
    code: ErrorCode | None = None
    """For callers that act on the cause. They never match the text, which may be reworded."""

    def __init__(
        self, what: str, hint: str | None = None, where: str | None = None, *, code: ErrorCode | None = None
    ) -> None:
        super().__init__(what, hint, where)
        self.what, self.hint, self.where = what, hint, where
        self.code = code or self.code

    def __str__(self) -> str:
        first = f"{self.where}: {self.what}" if self.where else self.what
        return f"{first}\n{self.hint}" if self.hint else first


class UsageError(DayflyError):
    """A bad spec, command line or credential. Nothing was created."""

    exit_code = 2


class UnpricedError(UsageError):
    """Only the provider knows this price, and it may not be asked."""

    def __init__(self, provider: str, what: str, hint: str | None = None, where: str | None = None) -> None:
        super().__init__(what, hint or "Leave out --offline to ask it.", where)
        self.provider = provider


class NoOfferError(DayflyError):
    """Nothing that fits the job is for sale. Nothing was billed."""

    exit_code = 3


class StoreError(DayflyError):
    """The store failed or refused. Never means that an object is missing."""


class RecordError(DayflyError):
    """The store answered, but with something that is damaged or that this release cannot read."""


class ProviderError(DayflyError):
    """A provider failed, refused or gave an answer that we do not understand. Never means "gone"."""


class EngineError(DayflyError):
    """A Pulumi command failed."""


class StillBillingError(DayflyError):
    """We could not make sure that everything is removed."""

    exit_code = 5

    @classmethod
    def after(cls, error: BaseException, remedy: str) -> "StillBillingError":
        """For any error of a command that is responsible for a machine. `remedy` is the command to run."""
        known = error if isinstance(error, DayflyError) else DayflyError(repr(error))
        hint = f"{known.hint or ''} A machine may still bill: run `{remedy}` when you can.".strip()
        return cls(known.what, hint, known.where)


def write_code(error: DayflyError) -> str:
    """The error's text with its code, for the Pulumi engine, which passes on nothing but text."""
    if error.code and os.environ.get(SEND_CODES):
        return f"{error} [dayfly-code={error.code}]"
    return str(error)


def read_code(text: str) -> tuple[ErrorCode | None, str]:
    """The first code that `write_code` put in this text, and the text without any codes."""
    pattern = re.compile(r" ?\[dayfly-code=(\w+)\]")
    known: dict[str, ErrorCode] = {code: code for code in get_args(ErrorCode)}
    found = pattern.search(text)
    return known.get(found[1]) if found else None, pattern.sub("", text)


def suggest(word: str, known: Iterable[str], any_number: bool = False) -> str:
    """A hint that names the known word that was meant, or all of them."""
    names = list(dict.fromkeys(known))
    if meant := nearest(word, names, any_number):
        return f"Did you mean `{meant}`?"
    return f"Choose from: {', '.join(names)}." if names else "Remove it."


def install_hint(extra: str) -> str:
    return f'Install the `{extra}` extra: run `pip install ".[{extra}]"` in a clone of dayfly.'
