"""GitHub's Markdown around text that anybody may have written.

A backslash does not stop GitHub from linking `@name` or `#1`. Only code does, so such text is always code.
"""

import re
from collections.abc import Iterable, Sequence

# A word that can be no markup, address, emoji, issue (`GH-1`) or commit (`abc1234`).
_INERT = re.compile(r"\$?[0-9]+(\.[0-9]+)?%?|[A-Za-z0-9]+([-'][A-Za-z]+)*|[0-9]{4}(-[0-9]{2}){2}|\+")
_COMMIT = re.compile(r"\b[0-9a-fA-F]{7,}\b")
_WORD = re.compile(r"`([^`]+)`([,.;:?)]*)(?= |$)|[^ ]+")


def visible(text: str, limit: int) -> str:
    """The text on one line, with control, direction and zero-width characters written as escapes."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[: limit + 1])
    return shown if len(shown) <= limit else f"{shown[:limit]}…"


def code(text: str, limit: int = 200) -> str:
    shown = visible(text, limit) or " "
    fence = _fence(shown, 1)
    pad = " " if shown.strip() and {shown[0], shown[-1]} & {"`", " "} else ""
    return f"{fence}{pad}{shown}{pad}{fence}"


def prose(text: str, limit: int = 600) -> str:
    """Escapes one of our sentences, which may quote a user. Any word that could be markup becomes code."""

    def word(found: re.Match[str]) -> str:
        if found[1]:
            return code(found[1], limit) + found[2]
        opened = "(" if found[0].startswith("(") else ""
        bare = found[0].removeprefix(opened).rstrip(",.;:?)")
        is_list_marker = found.start() == 0 and re.fullmatch(r"[0-9]+[.)]|\+", found[0])
        if _INERT.fullmatch(bare) and not _COMMIT.search(bare) and not is_list_marker:
            return found[0]
        return opened + code(bare, limit) + found[0][len(opened + bare) :] if bare else code(found[0], limit)

    return _WORD.sub(word, visible(" ".join(text.split()), limit))


def fenced(text: str, language: str = "", width: int = 200) -> str:
    body = "\n".join(visible(line.expandtabs(4), width) for line in text.split("\n"))
    fence = _fence(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already, each on one line."""

    def line(cells: Sequence[str]) -> str:
        # Parsers disagree about a backslash before an escaped bar, so none is left there.
        escaped = (cell.replace("\\|", "\\x5c|").replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join([line(head), f"|{'---|' * len(head)}", *map(line, rows)])


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
