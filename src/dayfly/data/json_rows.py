"""The objects in JSON Lines, a JSON array or `{"data": [...]}`, with only one of them in memory."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import ijson
from ijson.backends import python as backend  # the C backend silently turns half of an emoji into `?`

from dayfly.data.lines import MAX_ROW_CHARACTERS, TextFile, too_long
from dayfly.errors import UsageError
from dayfly.spec.text import folded, paste_hint

_WRAPPER_KEYS = ("data", "rows", "records", "examples", "instances", "items", "train", "dataset")
# Python writes NaN, Infinity and -Infinity. ijson splits each into its first character and this many tokens.
_NOT_FINITE = {"N": 2, "I": 1, "-": 2}
_SYNTAX = 'Keys and text take double quotes; inside them, write \\" and \\n. JSON has no comments.'
_ONE_A_LINE = "Write one whole JSON object on each line."
Records = Iterator[tuple[object, str]]
_Event = tuple[str, Any]
_START_LIST, _END_LIST = ("start_array", None), ("end_array", None)
_START_OBJECT, _END_OBJECT = ("start_map", None), ("end_map", None)


class _TooLongError(Exception):
    """A value does not end within the limit for a row."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs) and (twice := [key for key, value in pairs if fields[key] != value]):
        raise UsageError(f"`{twice[0][:40]}` is given twice", "Keep one.")
    return fields


def records(text: TextFile) -> Records:
    if _is_wrapper(text):
        return _streamed(_Reader(text, text.pieces()), is_wrapper=True)
    return _json_lines(text)


def _json_lines(text: TextFile) -> Records:
    """The standard library is several times faster, so ijson takes over only where a line is not one row."""
    pieces, decoder = text.pieces(), json.JSONDecoder(object_pairs_hook=_object)
    for piece in pieces:
        try:
            row = decoder.decode(piece)
        except (ValueError, RecursionError, UsageError):
            row = None
        if isinstance(row, dict):
            yield row, text.at(text.line)
        elif piece.strip():
            yield from _streamed(_Reader(text, itertools.chain([piece], pieces)))


def _streamed(reader: "_Reader", is_wrapper: bool = False) -> Records:
    try:
        for event in reader.events:
            if event == _START_LIST:
                yield from reader.rows_of_list()
            elif is_wrapper:
                is_wrapper = False
                yield from reader.rows_of_wrapper()
            else:
                yield reader.row(event)
    except _TooLongError:
        raise too_long(reader.text.at(reader.row_line)) from None


def _is_wrapper(text: TextFile) -> bool:
    """Whether the file starts with an object that holds the rows, rather than with the first row."""
    reader = _Reader(text, text.pieces())
    try:
        if next(reader.events, None) != _START_OBJECT:
            return False
        row, _ = reader.row(_START_OBJECT)
        lists = (item for key, item in row.items() if folded(key) in _WRAPPER_KEYS and isinstance(item, list))
        has_rows = any(isinstance(first, dict) for item in lists for first in item[:1])
        return has_rows and next(reader.events, None) is None
    except _TooLongError:
        return True


class _Reader:
    """Builds rows from ijson's events, and knows the line and the size of each."""

    def __init__(self, text: TextFile, pieces: Iterable[str]) -> None:
        self.text, self.pieces, self.events = text, pieces, self._events()
        self.row_line, self.row_size = max(text.line, 1), 0

    def rows_of_list(self) -> Records:
        return map(self.row, self._until(_END_LIST))

    def rows_of_wrapper(self) -> Records:
        start, found = self.text.at(self.text.line), None
        for _, key in self._until(_END_OBJECT):
            event = next(self.events)
            if event != _START_LIST or folded(key) not in _WRAPPER_KEYS:
                self.row(event)
            elif found:
                where = self.text.at(self.text.line)
                raise UsageError(f"both `{found}` and `{key}` could be the rows", "Keep one.", where)
            else:
                found = key
                yield from self.rows_of_list()
        if not found:
            raise too_long(start)

    def row(self, event: _Event) -> tuple[Any, str]:
        """The value that starts with this event, and its place."""
        self.row_line = self.text.line
        try:
            value, where = self._value(event), self.text.at(self.row_line)
        except RecursionError:
            raise self._invalid("a value is nested too deeply", _SYNTAX, self.row_line) from None
        self.row_size = 0
        return value, where

    def _until(self, end: _Event) -> Iterator[_Event]:
        return iter(self.events.__next__, end)

    def _value(self, event: _Event) -> Any:
        if event == _START_LIST:
            return [self._value(item) for item in self._until(_END_LIST)]
        if event != _START_OBJECT:
            return event[1]
        pairs = [(key, self._value(next(self.events))) for _, key in self._until(_END_OBJECT)]
        try:
            return _object(pairs)
        except UsageError as error:
            raise UsageError(error.what, error.hint, self.text.at(self.row_line)) from None

    def _events(self) -> Iterator[_Event]:
        """Standing between ijson's lexer and parser, this lets NaN and a comma after the last row pass."""
        events, tokens = ijson.sendable_list(), self._tokens()
        parser = backend.parse_value(events, multivalue=True, use_float=True)
        token, brackets, has_comma = "", "", False  # the brackets that are open
        try:
            for token in tokens:
                if has_comma and brackets and token not in ("]", "}"):
                    parser.send((0, ","))
                has_comma = token == ","
                if token in _NOT_FINITE:
                    number = json.loads(token + "".join(itertools.islice(tokens, _NOT_FINITE[token])))
                    parser.send((0, "null"))
                    events[-1] = ("number", number)
                elif not has_comma:
                    parser.send((0, token))
                    if token in ("[", "{"):
                        brackets += token
                    elif token in ("]", "}"):
                        brackets = brackets[:-1]
                yield from events
                events.clear()
        except ijson.IncompleteJSONError:
            brackets += '"'
        except (ijson.JSONError, ValueError):
            # A row that lacks its end is noticed only on the next line.
            if token == brackets == "{" and self.row_line < self.text.line:
                raise self._invalid("the row does not end", _ONE_A_LINE, self.row_line) from None
            hint = paste_hint(token * 3, 1) or _SYNTAX
            line = self.text.line - token.count("\n")
            raise self._invalid(f"unexpected {token[:20]!r}", hint, line) from None
        if brackets:
            raise self._invalid("the file ends too early", "Get a whole copy.", self.text.line)

    def _tokens(self) -> Iterator[str]:
        found = ijson.sendable_list()
        lexer = backend.Lexer(found)
        # The lexer frees its buffer only when a part ends outside a string, as one does at the end of a row.
        parts = (part for piece in self.pieces for part in re.findall(r"[^}]+\}?|\}", piece))
        try:
            for part in itertools.chain(parts, "\n"):
                if self.row_size > MAX_ROW_CHARACTERS:
                    raise _TooLongError
                self.row_size += len(part)
                lexer.send(part)
                yield from (token for _, token in found)
                found.clear()
            lexer.close()
        finally:
            with contextlib.suppress(ijson.IncompleteJSONError):  # the caller stopped inside a string
                lexer.close()

    def _invalid(self, what: str, hint: str, line: int) -> UsageError:
        return UsageError(f"not valid JSON: {what}", hint, self.text.at(line))
