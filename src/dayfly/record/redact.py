"""Hides secrets in a stream, even if one is split between two chunks."""

import base64
import json
import re
import urllib.parse
from collections.abc import Iterable

_LONG_LINE = 16  # shorter lines of a multi-line secret, such as `}`, are too common to hide


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret) if form}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms))) if forms else None
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Returns what is safe to pass on. Last bytes that may be the start of a secret are held back."""
        if self._pattern is None:
            return data
        data = self._held + data
        starts = range(max(len(data) - len(self._forms[0]) + 1, 0), len(data))
        unfinished = (at for at in starts if any(form.startswith(data[at:]) for form in self._forms))
        cut = next(unfinished, len(data))
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.end()
        self._held = data[cut:]
        return self._redact(data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._redact(held)

    def _redact(self, data: bytes) -> bytes:
        return self._pattern.sub(b"***", data) if self._pattern else data

    def text(self, text: str) -> str:
        return self._redact(text.encode(errors="replace")).decode(errors="replace")


def _forms(secret: str) -> set[bytes]:
    """The secret itself, and the encodings in which programs commonly print it."""
    raw = secret.encode(errors="surrogateescape")
    spelled = (json.dumps(secret)[1:-1], repr(secret)[1:-1], urllib.parse.quote(raw, safe=""))
    return {
        raw,
        raw.strip(),
        *(text.encode(errors="replace") for text in spelled),
        *(line.strip() for line in raw.splitlines() if len(line.strip()) >= _LONG_LINE),
        *(base64.b64encode(data).rstrip(b"=") for data in (raw, raw + b"\n") if len(raw) >= 8),
    }
