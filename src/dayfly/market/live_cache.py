"""A short cache of the providers' live answers, which spares their rate limits."""

import contextlib
import hashlib
import os
import time
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from dayfly.home import home, write_private
from dayfly.market.listing import Answer, Wanted

SECONDS = 60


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
    """The cache key includes the environment, since that chooses the account and the endpoint."""
    question = repr((wanted, sorted(os.environ.items()))).encode()
    return home() / "stock" / f"{provider}-{hashlib.sha256(question).hexdigest()[:16]}.json"
