"""The rows of CSV and its relatives, and of Parquet."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from dayfly.data.cells import TableRow
from dayfly.data.json_rows import Records
from dayfly.data.lines import MAX_ROW_CHARACTERS, TextFile, too_long
from dayfly.errors import UsageError, install_hint
from dayfly.spec.text import folded

HEAD_LINES = 50
_DELIMITERS = ",\t;|"
_SEPARATOR = re.compile(r'\s*"?sep=(.)', re.IGNORECASE)
_LOST_CELLS = {"#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#ERROR!"}
_QUOTING = 'Put a cell that holds the separator, a quote or a line break in "quotes", and double its own.'


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    cells: Sequence[str]
    known: int  # how many of its names make up a row

    @property
    def is_padded(self) -> bool:
        return any(cell != cell.strip() for cell in self.cells)


def header_in(head: Sequence[str], known: Callable[[list[str]], int]) -> Header:
    """The first line that looks most like a header. A title and notes may stand above it."""
    stated = _SEPARATOR.match(head[0]) if head else None
    found = [Header(1, ",", (), 0)]
    for number, line in enumerate(head, 1):
        for delimiter in stated[1] if stated else _DELIMITERS:
            cells = next(csv.reader([line[:4096]], delimiter=delimiter), [])
            found.append(Header(number, delimiter, cells, known([_name(cell) for cell in cells])))
    return max(found, key=lambda one: (one.known, not one.known and len(one.cells)))


def csv_records(text: TextFile, header: Header) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    names, is_padded = [_name(cell) for cell in header.cells], header.is_padded
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise UsageError(f"two columns are named `{twice}`", "Rename one.", text.at(header.line))
    width = max(place for place, name in enumerate(names, 1) if name)
    lines = itertools.islice(text.lines(), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=is_padded, strict=True)
    while True:
        where = text.at(header.line + reader.line_num + 1)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(where) from None
            raise UsageError("the quotes of this row do not match", _QUOTING, where) from None
        if cells is None:
            return
        if "".join(cells[width:]).strip():
            raise UsageError(f"the row has {len(cells)} cells, and the header {width}", _QUOTING, where)
        if lost := _LOST_CELLS.intersection(cells):
            hint = "A spreadsheet took its text for a formula. Type it again in a cell formatted as text."
            raise UsageError(f"a cell holds {min(lost)}", hint, where)
        is_header = sum(map(len, cells)) < 4096 and list(map(_name, cells[:width])) == names[:width]
        if "".join(cells).strip() and not is_header:  # joined files repeat it
            pairs = itertools.zip_longest(names, map(str.strip, cells) if is_padded else cells, fillvalue="")
            named = (
                (name or f"column_{place}", cell)
                for place, (name, cell) in enumerate(pairs, 1)
                if name or cell
            )
            yield TableRow(named), where


def parquet_records(path: Path, name: str, read: Collection[str]) -> Records:
    """`read` names the columns that rows are made from."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UsageError("reading Parquet needs pyarrow", install_hint("data"), name) from None
    numbers = itertools.count(1)
    try:
        # With a buffer, a row group is read a page at a time.
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            schema = file.schema_arrow
            nested = [one.name for one in schema if one.type.num_fields and folded(one.name) in read]
            # One image can take megabytes, and the file's own sizes do not show a repeated one.
            has_files = any("binary" in str(one.type) for one in schema)
            for batch in file.iter_batches(batch_size=1 if has_files else 128, use_threads=False):
                for fields in batch.to_pylist():
                    fields |= {column: _without_nulls(fields[column]) for column in nested}
                    yield fields, f"{name}:row {next(numbers)}"
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        what = f"the Parquet file is damaged or cut off: {str(error).strip().splitlines()[0][:200]}"
        raise UsageError(what, "Get a whole copy.", name) from None


def _without_nulls(value: object) -> object:
    """In Parquet, a struct has the keys of all other rows too, such as the arguments of other tools."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _name(cell: str) -> str:
    return folded(cell.strip().strip('"'))
