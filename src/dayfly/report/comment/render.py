"""Renders the pull request comment. All text is treated as untrusted, and must already be scrubbed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from dayfly.market.cost import Rounding, format_usd, usd
from dayfly.report.comment.markdown import code, fenced, prose, table

MARKER = "<!-- dayfly-preview -->"
MAX_BYTES = 60_000  # GitHub takes 65,536 characters
_TABLE_BYTES, _LAST_LINE_BYTES = 25_000, 500
_MOST_LINES, _FEWEST_LINES = 60, 6
Amount = Decimal | Literal["unbounded", "unknown"]


@dataclass(frozen=True)
class Figures:
    hourly: Amount = "unknown"
    worst: Amount = "unknown"


NOTHING = Figures(Decimal(0), Decimal(0))


@dataclass
class Entry:
    """One job. Sentences may have `code` in them."""

    name: str
    state: Literal["", "new", "changed", "unchanged", "deleted"] = ""
    offer: str = ""
    now: Figures = Figures()
    before: Figures | None = None
    verdict: str = ""  # a word or two for the table
    policy: str = ""
    problems: Sequence[str] = ()  # errors and breaches
    facts: Sequence[tuple[str, str]] = ()
    resources: Counter[str] | None = None
    resources_before: Counter[str] | None = None
    changes: Sequence[str] = ()
    unknown: Sequence[str] = ()
    notes: Sequence[str] = ()


def render(entries: Sequence[Entry], remarks: Sequence[str] = ()) -> str:
    """Lists jobs with problems first and unchanged ones last, since a long comment is cut at its end."""
    entries = sorted(entries, key=lambda entry: (not entry.problems, entry.state == "unchanged"))
    parts = [f"{MARKER}\n## dayfly preview", _headline(entries), *map(prose, remarks), _overview(entries)]
    room = MAX_BYTES - _LAST_LINE_BYTES - sum(map(_size, parts))
    for done, entry in enumerate(entries):
        forms = (_section(entry, most) for most in (_MOST_LINES, _FEWEST_LINES))
        if not (section := next((form for form in forms if _size(form) <= room), None)):
            rest = _jobs(len(entries) - done)
            parts.append(f"The details of {rest} do not fit in a comment. `dayfly preview JOB` has them.")
            break
        parts.append(section)
        room -= _size(section)
    return "\n\n".join(parts)


def _headline(entries: Sequence[Entry]) -> str:
    stopped = sum(bool(entry.problems) for entry in entries)
    which = "The job" if len(entries) == 1 else f"{stopped:,} of {_jobs(len(entries))}"
    said = [f"**{which} did not pass.**"] if stopped else []
    priced = [entry for entry in entries if entry.now.worst != "unknown"]
    if priced:
        olds = [entry.before for entry in priced if entry.before]
        now, before = _worst([entry.now for entry in priced]), _worst(olds) if olds else None
        whose = "Worst case" if len(entries) == 1 else f"Worst case of {_jobs(len(priced))} together"
        said.append(f"{whose}: {_amount(now, before, 'up')}.")
    if unpriced := len(entries) - len(priced):
        said.append(f"There is no price for {_jobs(unpriced)}.")
    return " ".join(said)


def _worst(figures: Sequence[Figures]) -> Amount:
    amounts = [one.worst for one in figures]
    words = sorted(amount for amount in amounts if isinstance(amount, str))
    return words[0] if words else sum(map(Decimal, amounts), Decimal(0))


def _overview(entries: Sequence[Entry]) -> str:
    rows, room = list[tuple[str, ...]](), _TABLE_BYTES
    for entry in entries:
        now, before = entry.now, entry.before
        row = (
            f"{code(entry.name)} {entry.state}".strip(),
            code(entry.offer) if entry.offer else "",
            _amount(now.hourly, before.hourly if before else None, "nearest"),
            _amount(now.worst, before.worst if before else None, "up"),
            f"**{prose(entry.verdict)}**" if entry.problems and entry.verdict else prose(entry.verdict),
        )
        if (room := room - _size(table(row, []))) < 0:
            rows.append((f"and {len(entries) - len(rows):,} more", "", "", "", ""))
            break
        rows.append(row)
    return table(("job", "offer", "an hour", "worst case", "verdict"), rows)


def _amount(now: Amount, before: Amount | None, rounding: Rounding) -> str:
    if before is None or (isinstance(now, str) and now == before):
        return _usd(now, rounding)
    if isinstance(now, str) or isinstance(before, str):
        return f"{_usd(now, rounding)} (was {_usd(before, rounding)})"
    sign = "+" if now > before else "-"
    change = sign + _usd(abs(now - before), "nearest") if now != before else "no change"
    return f"{_usd(now, rounding)} ({change})"


def _usd(amount: Amount, rounding: Rounding) -> str:
    if isinstance(amount, str):
        return "**unbounded**" if amount == "unbounded" else amount
    return f"${format_usd(usd(amount).normalize(), rounding)}"


def _section(entry: Entry, most: int) -> str:
    parts = [f"### {code(entry.name)}", _list("Why it did not pass", entry.problems, most)]
    facts = [*entry.facts, ("policy", entry.policy)] if entry.policy else list(entry.facts)
    if most == _FEWEST_LINES or len(facts) > _MOST_LINES:
        facts = _first_of_each(facts)
    if facts:
        parts.append(table(("", ""), [(prose(label), prose(text)) for label, text in facts]))
    if entry.changes:
        parts += ["**Changes to the spec**", _diff(entry.changes, most)]
    if entry.resources is not None:
        parts += ["**Resources**, from `pulumi preview`", _diff(_resource_lines(entry), _MOST_LINES)]
    parts.append(_list("Not known here", entry.unknown, most))
    if entry.notes:
        parts.append(f"<details><summary>Notes</summary>\n\n{_list('', entry.notes, most)}\n\n</details>")
    return "\n\n".join(filter(None, parts))


def _first_of_each(facts: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    kept, seen, counts = [], Counter[str](), Counter(label for label, _ in facts)
    for label, text in facts:
        seen[label] += 1
        if seen[label] <= _FEWEST_LINES:
            kept.append((label, text))
        elif seen[label] == _FEWEST_LINES + 1:
            kept.append((label, f"and {counts[label] - _FEWEST_LINES} more"))
    return kept


def _resource_lines(entry: Entry) -> list[str]:
    """Lists the resources that a run creates. If there is a base, a sign shows how each differs from it."""
    now, before = entry.resources or Counter(), entry.resources_before or Counter()
    signed = (("+", now - before), ("-", before - now), (" ", now & before))
    counts = ((sign, kind, count) for sign, kinds in signed for kind, count in sorted(kinds.items()))
    return [f"{sign} {kind} x{count}" if count > 1 else f"{sign} {kind}" for sign, kind, count in counts]


def _diff(lines: Sequence[str], most: int) -> str:
    shown = [line.replace("\n", "\\n") for line in lines[:most]]
    if len(lines) > most:
        shown.append(f"! and {len(lines) - most:,} more lines")
    return fenced("\n".join(shown), "diff", width=300)


def _list(title: str, items: Sequence[str], most: int) -> str:
    lines = [f"- {prose(item)}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"- and {len(items) - most:,} more")
    return (f"**{title}**\n\n" if title and items else "") + "\n".join(lines)


def _jobs(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"


def _size(part: str) -> int:
    return len(part.encode()) + 2
