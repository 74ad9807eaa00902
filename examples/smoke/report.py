"""What the smoke test found, as text that may be published."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from dayfly.report.scrub import MASK, Scrubber

Outcome = tuple[bool | None, str]  # whether it holds, if that can be told, and the evidence
_MARKS = {True: "ok", False: "FAIL", None: "?"}
_NAMING = "_(PROFILE|PROJECT|ACCOUNT|ROLE)"
# These are no credentials, but they name the user's account.
_ACCOUNT = re.compile(
    r"""(?x) (?<=://) [^\s'"`)]+ | arn:aws[^\s'"`)]* | (?<=projects/) [\w.:-]+ | [\w.+-]+@[\w.-]+
    | \b\d{12}\b | \b(?:\d{1,3}\.){3}\d{1,3}\b | (?<=account\ )\d+
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"""
)


class Report:
    def __init__(self, title: str) -> None:
        self.has_failed = False
        self.private = {value for name, value in os.environ.items() if re.search(_NAMING, name)}
        self._lines = [title]

    def say(self, text: str) -> None:
        self._lines.append(text)
        print(text, file=sys.stderr, flush=True)

    def add(self, claim: str, holds: bool | None, evidence: str = "") -> bool | None:
        self.has_failed |= holds is False
        evidence = evidence.strip().replace("\n", "\n       ")
        self.say(f"{_MARKS[holds]:<5}{claim}" + (f": {evidence}" if evidence else ""))
        return holds

    def check(self, claim: str, look: Callable[[], Outcome]) -> None:
        """Any error is a finding: it is what an answer of an unexpected form looks like."""
        try:
            self.add(claim, *look())
        except Exception as error:
            self.add(claim, False, f"{type(error).__name__}: {error}")

    def text(self) -> str:
        text = _ACCOUNT.sub(MASK, Scrubber(os.environ, (), Path.cwd()).text("\n".join(self._lines)))
        for name in sorted(filter(None, self.private), key=len, reverse=True):
            text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", MASK, text)
        return f"~~~text\n{text.replace('~~~', '~ ~')}\n~~~"
