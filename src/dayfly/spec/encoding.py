"""Turns the bytes of a user's file into text. Specs, env files and datasets are all read through here."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from dayfly.errors import UsageError

WINDOWS_1252 = "cp1252"
_ACCEPTED = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", WINDOWS_1252)
# chardet must know the rivals too, or it takes them for Windows-1252. Files in them are refused.
_RIVALS = (
    "big5hkscs",
    "cp932",
    "cp949",
    "gb18030",
    "cp1250",
    "cp1251",
    "cp1253",
    "cp1254",
    "cp1255",
    "koi8-r",
    "mac-roman",
)
# A few words fit several code pages, so Windows-1252 need only come this close to the best guess.
# Any lower, and whole datasets in Windows-1250 or Windows-1254 pass for it.
_CLOSE_ENOUGH = 0.35
_SAMPLE_BYTES = _PIECE_CHARACTERS = 2**16
_UNDECODED = re.compile("[\udc80-\udcff]")
# Any bytes decode as Windows-1252, so UTF-8 that is mixed into such a file would pass as garbage.
_CLEARLY_UTF8 = re.compile(
    rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\x83]|\xf0\x9f|(?:[\xc6-\xef][\x80-\xbf]+){2}|\xef\xbb\xbf"
)


def detect(file: BinaryIO) -> str:
    """The encoding in which to read the file. Where no accepted one fits, it is UTF-8, which then fails."""
    sample = _sample(file)
    if not sample:
        return "utf-8"
    import chardet  # slow to import, and the agent does not have it

    guesses = chardet.detect_all(
        sample, ignore_threshold=True, compat_names=False, include_encodings=_ACCEPTED + _RIVALS
    )
    least = guesses[0]["confidence"] * _CLOSE_ENOUGH
    likely = {guess["encoding"] for guess in guesses if guess["confidence"] >= least}
    return next((name for name in _ACCEPTED if name in likely), "utf-8")


def _sample(file: BinaryIO) -> bytes:
    """The first lines that are not ASCII. The others say nothing of the encoding, and mislead."""
    start = file.read(_SAMPLE_BYTES)
    if b"\0" in start:  # UTF-16 and UTF-32 cannot be cut at newlines
        return start
    block = start
    while block and block.isascii():
        block = file.read(_SAMPLE_BYTES)
    rest = file.readline(_SAMPLE_BYTES)
    lines = b"".join(line + b"\n" for line in (block + rest).splitlines() if not line.isascii())
    # A long line may be cut inside a character, which chardet forgives only at the very end.
    return lines.rstrip() if len(rest) == _SAMPLE_BYTES else lines


def pieces(file: BinaryIO, encoding: str, name: str) -> Iterator[tuple[str, int]]:
    """Each line with its number, and a long line in several pieces. Every line end becomes a newline."""
    line, starts_line = 0, True
    try:
        with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
            while piece := text.readline(_PIECE_CHARACTERS):
                if starts_line:
                    line += 1
                    piece = piece.lstrip("\ufeff")  # files that were joined keep their byte order marks
                if "\0" in piece or not piece.isascii():
                    _check(piece, encoding, f"{name}:{line}")
                starts_line = piece.endswith("\n")
                yield piece, line
    except UnicodeError:
        raise _not_unicode(f"{name}:{max(line, 1)}") from None


def decode(data: bytes, name: str) -> str:
    """The text of a small file, with Unix line ends: a carriage return would break the scripts in it."""
    encoding = detect(io.BytesIO(data))
    return "".join(piece for piece, _ in pieces(io.BytesIO(data), encoding, name))


def _check(piece: str, encoding: str, where: str) -> None:
    if _UNDECODED.search(piece):
        raise _not_unicode(where)
    if encoding == WINDOWS_1252 and _CLEARLY_UTF8.search(piece.encode(WINDOWS_1252)):
        what = "the file mixes encodings: this line has UTF-8, and other text is Windows-1252"
        raise UsageError(what, "Save the whole file as UTF-8.", where)
    if "\0" in piece:
        what = "there is a NUL here: the file is not text, is damaged, or mixes encodings"
        hint = "Type the line again, and save the file as UTF-8. PowerShell's `>>` adds UTF-16 to a file."
        raise UsageError(what, hint, where)


def _not_unicode(where: str) -> UsageError:
    what = "this is not UTF-8 or UTF-16 text, and does not read as Windows-1252"
    return UsageError(what, "Save the file as UTF-8.", where)
