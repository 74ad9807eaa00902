"""Chooses the runs that `dayfly ls` lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import get_args

from dayfly.components import registry
from dayfly.errors import UsageError, suggest
from dayfly.record.formats import Receipt, Status
from dayfly.record.store import Store
from dayfly.stacks import history
from dayfly.stacks.reporter import Reporter

_OPEN = "open"


@dataclass(frozen=True)
class Filter:
    """A run must have all of the tags, and one of the values of each other field that is set."""

    statuses: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    tags: tuple[tuple[str, str | None], ...] = ()  # None: any value
    providers: tuple[str, ...] = ()
    since: datetime | None = None

    @classmethod
    def parse(
        cls,
        statuses: Sequence[str],
        names: Sequence[str],
        tags: Sequence[str],
        providers: Sequence[str],
        since: datetime | None,
    ) -> "Filter":
        return cls(
            _choices("status", statuses, (_OPEN, *get_args(Status))),
            tuple(name.lower() for name in names),
            tuple(map(_tag, tags)),
            _choices("provider", providers, registry.NAMES),
            since,
        )

    def accepts(self, run: Receipt, is_open: bool) -> bool:
        if self.statuses and run.status not in self.statuses and not (is_open and _OPEN in self.statuses):
            return False
        if self.names and not (self._has_name(run.name.lower()) or self._has_name(run.run_id.lower())):
            return False
        if self.providers and not any(attempt.provider in self.providers for attempt in run.attempts):
            return False
        if self.since and run.created_at < self.since:
            return False
        return all(key in run.tags and value in (None, run.tags[key]) for key, value in self.tags)

    def _has_name(self, name: str) -> bool:
        return name in self.names or any(fnmatchcase(name, pattern) for pattern in self.names)


@dataclass(frozen=True)
class Listed:
    receipts: list[Receipt]
    more: int  # those that match, and that the limit left out
    more_open: int


def list_runs(
    stores: list[Store], reporter: Reporter, wanted: Filter, limit: int | None, keep_open: bool
) -> Listed:
    """With `keep_open`, open runs are listed even if they are past the limit."""
    if limit and wanted == Filter():
        found = history.read_newest(stores, reporter, limit)
    else:  # only its receipt says whether a run matches
        found = history.read(stores, reporter)
    runs = [(receipt, record in found.open) for record, receipt in found.runs]
    matching = [(receipt, is_open) for receipt, is_open in runs if wanted.accepts(receipt, is_open)]
    shown = [receipt for receipt, _ in matching[:limit]]
    older_open = [receipt for receipt, is_open in matching[len(shown) :] if is_open]
    if keep_open:
        shown += older_open
    return Listed(shown, len(matching) + found.unread - len(shown), 0 if keep_open else len(older_open))


def _choices(kind: str, given: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    for word in given:
        if word.lower() not in known:
            raise UsageError(f"`{word}` is not a {kind}", suggest(word, known), f"--{kind}")
    return tuple(word.lower() for word in given)


def _tag(text: str) -> tuple[str, str | None]:
    key, has_value, value = text.partition("=")
    if not key.strip():
        raise UsageError(f"`{text}` names no tag", "Write it like `team` or `team=vision`.", "--tag")
    return key.strip(), value.strip() if has_value else None
