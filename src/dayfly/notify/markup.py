"""One JSON body for Slack, which reads `text`, and Discord, which reads `content`. Both ignore other keys."""

import html
import re
from collections.abc import Mapping, Sequence

_MOST_CHARACTERS = 2000  # Discord refuses more. Slack takes 40,000
_SUPPRESS_EMBEDS = 4  # Discord's flag
# After the first character of a mention, like @here or <@U1>, or of a link with a label.
_ACTIVE = re.compile(r"(?<!\w)@(?=\S)|@(?=everyone|here|channel)|<(?=[!@#]|\w+:)|\](?=\()")


def inert(text: str) -> str:
    """One line that pings nobody and disguises no link, also where a receiver passes it on."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return _ACTIVE.sub("\\g<0>\N{ZERO WIDTH SPACE}", line)


def code(text: str, most: int = 300) -> str:
    """For all text that is not our own. A code span has no formatting, and Slack has no other escape."""
    line = inert(text).replace("`", "'")
    return f"`{line if len(line) <= most else line[: most - 1] + '…'}`" if line else ""


def body(
    head: Sequence[str], details: Sequence[str], foot: Sequence[str], fields: Mapping[str, object]
) -> dict[str, object]:
    """If the message is too long, it loses its last details."""
    lines = [line for line in (*head, *details, *foot) if line]
    # A character beyond the first 65,536 may count twice.
    if len("\n".join(lines).encode("utf-16-le")) > 2 * _MOST_CHARACTERS:
        return body(head, details[:-1], foot, fields) if details else body(head, (), foot[:-1], fields)
    message = "\n".join(lines)
    return {
        "text": html.escape(message, quote=False),
        "unfurl_links": False,
        "content": message,
        "allowed_mentions": {"parse": []},
        "flags": _SUPPRESS_EMBEDS,
        **{key: _inert_value(value) for key, value in fields.items()},
    }


def _inert_value(value: object) -> object:
    if isinstance(value, dict):
        return {inert(key): _inert_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_inert_value, value))
    return inert(value) if isinstance(value, str) else value
