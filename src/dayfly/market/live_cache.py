"""A short cache of the providers' live answers, which spares their rate limits."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from dayfly.home import home, write_private
from dayfly.market.listing import Answer, Wanted

SECONDS = 60
T = TypeVar("T")
_in_memory: dict[Hashable, tuple[float, Any]] = {}


def recent(ask: Callable[..., T], *question: Hashable) -> T:
    """For plans, of which a sweep makes one a trial. A preview writes no file, so this is kept in memory."""
    key = ask, question, _environment()
    if key not in _in_memory or time.monotonic() - _in_memory[key][0] >= SECONDS:
        _in_memory[key] = time.monotonic(), ask(*question)
    answer: T = _in_memory[key][1]
    return answer


def recall(provider: str, wanted: Wanted) -> Answer | None:
    file = _path(provider, wanted)
    with contextlib.suppress(OSError, ValueError):
        if 0 <= (age := time.time() - file.stat().st_mtime) < SECONDS:
            answer = TypeAdapter(Answer).validate_json(file.read_bytes())
            return replace(answer, notes=(*answer.notes, f"as it answered {age:.0f} s ago"))
    return None


def remember(provider: str, wanted: Wanted, answer: Answer) -> None:
    file = _path(provider, wanted)
    with contextlib.suppress(OSError):  # a read-only home only makes the next look slower
        write_private(file, TypeAdapter(Answer).dump_json(answer).decode())
        for other in file.parent.iterdir():
            if time.time() - other.stat().st_mtime > SECONDS:
                other.unlink()


def _path(provider: str, wanted: Wanted) -> Path:
    question = repr((wanted, _environment())).encode()
    return home() / "stock" / f"{provider}-{hashlib.sha256(question).hexdigest()[:16]}.json"


def _environment() -> tuple[tuple[str, str], ...]:
    """It is part of every key, since it chooses the account and the endpoint."""
    return tuple(sorted(os.environ.items()))
