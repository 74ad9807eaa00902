"""Detects a file's format from its content, since an input is staged under a name with no suffix."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

from dayfly.data import json_rows, tables
from dayfly.data.columns import SHAPES, Columns
from dayfly.data.json_rows import Records
from dayfly.data.lines import TextFile, opened
from dayfly.errors import UsageError
from dayfly.spec import encoding

_TEXT, _TABLE, _JSON = (".txt", ".text"), (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
SUFFIXES = (".parquet", *_JSON, *_TABLE, *_TEXT)
_UNSUPPORTED = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): ("a spreadsheet or a zip", "Save it as CSV (UTF-8), or unpack it."),
    (b"version https://git-lfs",): ("a Git LFS pointer, not the data", "Run `git lfs pull`."),
    (b"ARROW1", b"\xff\xff\xff\xff"): ("an Arrow file", "Save it as Parquet or JSON Lines."),
    (b"\x28\xb5\x2f\xfd", b"BZh9", b"\xfd7zXZ"): ("packed with something other than gzip", "Unpack it."),
    (b"<!DOCTYPE html", b"<!doctype html", b"<html"): ("a web page", "Download the raw file."),
    (b"{\\rtf",): ("rich text", "Save it as plain text."),
}
_LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def records(path: Path, name: str, suffix: str, columns: Columns, note: Callable[[str], None]) -> Records:
    """Each record with its place. Messages call the file `name`."""
    with opened(path) as file:
        start = file.read(64)
    for signatures, (kind, hint) in _UNSUPPORTED.items():
        if start.startswith(signatures):
            raise UsageError(f"this is {kind}", hint, name)
    if start.startswith(b"PAR1") or suffix == ".parquet":
        yield from tables.parquet_records(path, name, columns.names)
        return
    with opened(path) as file:
        text = TextFile(path, name, encoding.detect(file))
    yield from _of_text(text, suffix, columns)
    if text.encoding == encoding.WINDOWS_1252:
        note(f"{name} is not UTF-8, and was read as Windows-1252")


def _of_text(text: TextFile, suffix: str, columns: Columns) -> Records:
    head = list(itertools.islice(text.pieces(), tables.HEAD_LINES))
    joined = "".join(head)
    if _LOOKS_LIKE_JSON.match(joined) or suffix in _JSON:
        return json_rows.records(text)
    header = tables.header_in(head, columns.known)
    # Excel saves "Unicode text" as a .txt with tabs.
    if suffix in _TEXT and header.known < 2:
        lines = (line.rstrip() for line in text.lines() if line.strip())
        return (({"text": line}, text.at(text.line)) for line in lines)
    if header.known:
        if joined.lstrip().startswith("```"):
            raise UsageError("the table is in a Markdown fence", "Remove the ``` lines.", text.at(1))
        return tables.csv_records(text, header)
    if not joined.strip() or (suffix not in _TABLE and joined.lstrip().startswith(("{", "[", "```"))):
        return json_rows.records(text)
    cells = ", ".join(f"`{cell.strip()[:30]}`" for cell in header.cells[:8])
    hint = SHAPES
    if suffix not in _TABLE:
        hint += " For plain text with one row on each line, use a name that ends in .txt."
    raise UsageError(
        f"no header names the columns to read; this line has {cells}", hint, text.at(header.line)
    )
