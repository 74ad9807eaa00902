"""Keeps `ls` and `cost` fast with thousands of receipts."""

import contextlib
import gc
import json
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dayfly.cli.terminal import say

if TYPE_CHECKING:
    from pydantic import BaseModel


@contextlib.contextmanager
def without_gc() -> Iterator[None]:
    """Receipts hold no cycles, and the garbage collector would take as long as reading them does."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def write_json(items: Sequence["BaseModel"]) -> None:
    """A list with one item a line, in ASCII like every other document."""
    say("[", nl=bool(items))
    for start in range(0, len(items), 500):
        text = ",\n".join(item.model_dump_json() for item in items[start : start + 500])
        text = re.sub("[\x7f-\U0010ffff]", lambda found: json.dumps(found[0])[1:-1], text)
        say((f"{text}," if start + 500 < len(items) else text).encode())
    say("]")
