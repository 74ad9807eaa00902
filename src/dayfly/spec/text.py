"""Reads the small files that people write, and forgives the ways in which they spell keys."""

import re
from pathlib import Path

from dayfly.errors import UsageError
from dayfly.spec.encoding import decode
from dayfly.typos import nearest

MAX_BYTES = 2**20
MAX_ENV_BYTES = 100_000  # Linux starts no program that has a variable over 128 KB
CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
KeyPath = tuple[str | int, ...]


def read_text(path: Path, wanted: str, if_missing: str | None = None) -> str:
    """The text of a small file that a person wrote. `wanted` is the hint that says what kind of file."""
    text = decode(read_bytes(path, wanted, if_missing), str(path))
    # Text pasted from a web page brings zero-width spaces, and DOS ends a file with Ctrl-Z.
    return re.sub("(?m)^[\ufeff\u200b]+", "", text).rstrip("\x1a")


def read_bytes(path: Path, wanted: str, if_missing: str | None = None) -> bytes:
    name = str(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UsageError("no such file", nearest_file(path) or if_missing or wanted, name) from None
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", wanted, name) from None
    if len(data) > MAX_BYTES:
        raise UsageError("the file is over the limit of 1 MB", "Move long scripts and data to files.", name)
    return data


def storable(text: str, where: str) -> str:
    """Refuses what no environment variable or UTF-8 file can hold."""
    try:
        whole = text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        whole = "\0"
    if "\0" in whole:
        raise UsageError("a value holds a NUL or half of a Unicode character", "Remove it.", where)
    return whole


def nearest_file(missing: Path) -> str | None:
    try:
        near = nearest(missing.name, sorted(entry.name for entry in missing.parent.iterdir()))
    except OSError:
        return None
    return near and f"Did you mean `{near}`?"


def folded(key: object) -> str:
    """A key as the models spell it: `Max-Steps` and `max steps` are `max_steps`."""
    return "_".join(str(key).lower().replace("-", " ").replace("\u200b", "").split())


def key_path(dotted: str) -> tuple[str, ...]:
    """The keys of `Limits.Budget`, folded. The names of variables, tags and inputs are the user's own."""
    first, dot, rest = dotted.partition(".")
    keys = [folded(first)]
    if dot:
        keys += [rest] if keys[0] == "tags" else rest.split(".")
    own = 2 if keys[0] in ("env", "tags", "inputs") else 1
    return (*keys[:own], *map(folded, keys[own:]))


def paste_hint(text: str, line: int) -> str | None:
    """A hint, if a syntax error at this line (from 1) comes from pasting out of a web page or a chat."""
    near = "".join(text.splitlines()[max(line - 2, 0) : line])
    if "```" in near:
        return "Remove the ``` lines: they are Markdown, not part of the file."
    if "\xa0" in near:
        return "There is a non-breaking space there. Type a plain one."
    if any(quote in near for quote in CURLY_QUOTES):
        return "There are curly quotes there. Type straight ones."
    return None
