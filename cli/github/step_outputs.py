"""What a command tells GitHub Actions: step outputs and the step summary. Elsewhere it does nothing."""

import contextlib
import json
import os
import re
import secrets
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dayfly.cli.github import escape
from dayfly.cli.terminal import printable, say

if TYPE_CHECKING:
    from dayfly.record.formats import Receipt

_SUMMARY_BYTES = 2**20  # the runner drops a step's summary if it is any larger


def is_running() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


@contextlib.contextmanager
def step() -> Iterator[None]:
    """Wraps a whole command: escapes its output, and reports its exit code."""
    with escape.streams() if is_running() else contextlib.nullcontext():
        try:
            yield
        except SystemExit as ending:
            outputs({"exit-code": ending.code})
            raise


def outputs(values: Mapping[str, object]) -> None:
    end = f"dayfly-{secrets.token_hex(16)}"  # random, so that no value can end its entry and forge another
    texts = {name: "" if value is None else printable(str(value)) for name, value in values.items()}
    _append("GITHUB_OUTPUT", "".join(f"{name}<<{end}\n{text}\n{end}\n" for name, text in texts.items()))


def summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", f"{markdown.rstrip()}\n\n", _SUMMARY_BYTES)


def report(title: str, text: str) -> None:
    """Adds a section to the step summary. `text` is untrusted, so it goes in a code block."""
    if is_running():
        shown = printable(text[:100_000])
        if len(text) > 100_000:
            shown += "\n... the log has the rest"
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shown))])
        summary(f"### {title}\n\n{fence}text\n{shown}\n{fence}")


def receipt(receipt: "Receipt", text: str) -> None:
    from dayfly.market.cost import format_range, format_usd

    ends = receipt.cost_range
    amount = format_range(ends, " to $") if ends else format_usd(receipt.cost.total_usd)
    warning = ", and something may still be billing" if receipt.leftovers else ""
    report(f"dayfly: {receipt.status}, ${amount}{warning}", text)
    values = {
        "run-id": receipt.run_id,
        "status": receipt.status,
        "reason": receipt.reason,
        "cost-usd": receipt.cost.total_usd,
        "metrics": json.dumps(receipt.metrics),
        "leftovers": len(receipt.leftovers),
        "record": receipt.record,
    }
    outputs(values)


def _append(variable: str, text: str, limit: int = sys.maxsize) -> None:
    """A failure here must change neither a teardown nor an exit code."""
    if not (is_running() and (name := os.environ.get(variable))):
        return
    data = text.encode(errors="replace")
    try:
        with Path(name).open("ab") as file:
            if file.tell() + len(data) > limit:
                say("dayfly: the step summary is full; the log has the rest", err=True)
            else:
                file.write(data)
    except OSError as error:
        say(f"dayfly: cannot write {variable}: {error.strerror}", err=True)
