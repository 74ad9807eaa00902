"""Prints a command's result as text, JSON or CSV. Text is plain: no name or path is wrapped or styled."""

import codecs
import csv
import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from dayfly.cli.options import flags
from dayfly.cli.terminal import printable, say
from dayfly.stacks.reporter import Reporter


class Notes(Reporter):
    def note(self, text: str) -> None:
        say(f"dayfly: {printable(text)}", err=True)

    busy = note


def document(value: object) -> None:
    say(json.dumps(value, indent=2))


def answer(value: object, text: str | None) -> None:
    """Prints `value` with --json, and `text` without."""
    if flags.json:
        document(value)
    elif text:
        say(printable(text))


def table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    cells = [[" ".join(printable(cell).splitlines()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def titled_table(rows: Sequence[Mapping[str, str]]) -> str:
    """A table whose header is the keys of its rows."""
    return table([list(rows[0]), *(list(row.values()) for row in rows)])


def write_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Give numbers as numbers, or a minus sign is taken for a formula. None is an empty cell."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in (header, *rows))
    say(text.getvalue(), nl=False)


def _csv_cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula is quoted."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | Decimal):
        return f"{value:f}" if isinstance(value, Decimal) else str(value)
    text = " ".join(printable(str(value)).splitlines())
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def log(chunks: Iterable[bytes]) -> None:
    """A pipe or a file gets the exact bytes. A terminal gets them without control characters."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for chunk in chunks:
        shown = "\r".join(map(printable, decoder.decode(chunk).split("\r"))) if sys.stdout.isatty() else chunk
        if not say(shown, nl=False):
            return


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"
