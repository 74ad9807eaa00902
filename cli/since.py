"""The `--since` flag."""

import contextlib
from datetime import UTC, datetime, timedelta

import click

from dayfly.errors import UsageError


def _parse(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    from dayfly.record.formats import now
    from dayfly.spec.units import parse_duration

    with contextlib.suppress(ValueError):
        return now() - timedelta(seconds=parse_duration(text))
    with contextlib.suppress(ValueError, OverflowError):
        at = datetime.fromisoformat(text).replace(microsecond=0)
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    hint = "Write it like `2026-03-01`, `2026-03-01T08:00` or `7d` (up to `366d`)."
    raise UsageError(f"`--since {text}` is not a date or a duration", hint)


since_option = click.option(
    "--since", metavar="WHEN", callback=_parse, help="A date or time, in UTC, or a duration like 7d."
)
