"""Hides secrets in a stream, however they are spelled, and even if one is split between two chunks."""

import copy
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from dayfly.record.spellings import LONG_LINE, Pattern, patterns_of

_HEAD = 8  # how many characters the first, quick search looks at
_LINE_BREAK = re.compile(rb"\r?\n|\r\Z")


class Match(NamedTuple):
    start: int
    end: int
    secret: str | None  # None: the data ends in what may be the start of one


class Redactor:
    def __init__(self, secrets: Iterable[str], parts: bool = True) -> None:
        """With `parts`, a line of a secret or the password in a URL is also found alone."""
        self._secrets = {
            pattern: secret for secret in sorted(secrets) for pattern in patterns_of(secret, parts)
        }
        # By their first byte, and their first two.
        self._by_start: dict[bytes, list[tuple[Pattern, str]]] = {}
        for pattern, secret in self._secrets.items():
            starts = {b"".join(two)[:2] for two in itertools.product(*pattern[:2])}
            for start in starts | {start[:1] for start in starts}:
                self._by_start.setdefault(start, []).append((pattern, secret))
        self._singles = [item for item in self._secrets.items() if len(item[0]) == 1]
        self._candidates = _candidates(self._secrets) if self._secrets else None
        self._held = b""

    def for_new_stream(self) -> "Redactor":
        other = copy.copy(self)
        other._held = b""
        return other

    def feed(self, data: bytes) -> bytes:
        """Returns what is safe to pass on. Last bytes that may be the start of a secret are held back."""
        safe, self._held = self._redact(self._held + data, is_whole=False)
        return safe

    def flush(self) -> bytes:
        safe, self._held = self._redact(self._held)
        return safe

    def text(self, text: str, mask: str = "***") -> str:
        return self._redact(text.encode(errors="replace"), mask=mask.encode())[0].decode(errors="replace")

    def matches(self, data: bytes, is_whole: bool = True) -> Iterator[Match]:
        """From the left, and the longest at each place."""
        at = 0
        while self._candidates and (candidate := self._candidates.search(data, at)):
            start = candidate.start()
            longest = Match(start, start, None)
            for pattern, secret in self._by_start.get(data[start : start + 2], []) + self._singles:
                end, may_go_on = _match(pattern, data, start)
                if may_go_on and not is_whole:
                    yield Match(start, len(data), None)
                    return
                if end > longest.end:
                    longest = Match(start, end, secret)
            if longest.secret:
                yield longest
            at = max(longest.end, start + 1)

    def _redact(self, data: bytes, is_whole: bool = True, mask: bytes = b"***") -> tuple[bytes, bytes]:
        """What is safe, and what is undecided."""
        pieces, at = [], 0
        for start, end, secret in self.matches(data, is_whole):
            pieces.append(data[at:start])
            if secret is None:
                return mask.join(pieces), data[start:]
            at = end
        return mask.join([*pieces, data[at:]]), b""


def _match(pattern: Pattern, data: bytes, start: int) -> tuple[int, bool]:
    """Where the longest match ends, or 0, and whether more data could change that."""
    ends, may_go_on = {start}, False
    for number, spellings in enumerate(pattern):
        if number >= LONG_LINE:  # `base64` and terminals wrap long lines
            ends |= {found.end() for at in ends if (found := _LINE_BREAK.match(data, at))}
        reached = set()
        for at in ends:
            if data.startswith(spellings, at):
                reached |= {at + len(one) for one in spellings if data.startswith(one, at)}
            if len(data) - at < 64:
                rest = data[at:]
                may_go_on = may_go_on or any(one != rest and one.startswith(rest) for one in spellings)
        if not (ends := reached):
            return 0, may_go_on
    return max(ends), may_go_on


def _candidates(patterns: Collection[Pattern]) -> re.Pattern[bytes]:
    """Finds where a secret may start. Each position takes any secret's character, which keeps this small."""
    by_length: dict[int, list[Pattern]] = {}
    for pattern in patterns:
        by_length.setdefault(min(len(pattern), _HEAD), []).append(pattern)
    heads = b"|".join(
        b"".join(_any_of({one for pattern in group for one in pattern[at]}) for at in range(length))
        for length, group in by_length.items()
    )
    # With a set of bytes in front, `re` skips quickly to the next of them.
    first = _byte_set(one for pattern in patterns for one in pattern[0])
    return re.compile(b"%s(?<=(?=%s).)" % (first, heads), re.DOTALL)


def _any_of(spellings: set[bytes]) -> bytes:
    """One of them, or the end of the data, which may cut one short."""
    plain, longer = {one for one in spellings if len(one) == 1}, {one for one in spellings if len(one) > 1}
    choices = [_byte_set(plain)] if plain else []
    if longer:
        whole = b"|".join(map(re.escape, sorted(longer)))
        choices.append(b"(?=%s)(?:%s|.{1,%d}+\\Z)" % (_byte_set(longer), whole, max(map(len, longer))))
    return b"(?:%s|\\Z)" % b"|".join(choices)


def _byte_set(spellings: Iterable[bytes]) -> bytes:
    return b"[%s]" % b"".join(re.escape(first) for first in sorted({one[:1] for one in spellings}))
