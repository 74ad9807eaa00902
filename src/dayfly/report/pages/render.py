"""Fills a page's template. Every value is escaped, and a missing one is shown as missing."""

import functools
import math
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal

import jinja2
from markupsafe import Markup

from dayfly.market.cost import Rounding, format_usd, usd
from dayfly.report.comment.markdown import visible
from dayfly.spec.units import format_bytes, format_duration

_MISSING = Markup('<span class="missing">unknown</span>')


def render(page: str, **values: object) -> str:
    return _environment().get_template(f"{page}.html.j2").render(values)


def number(value: float) -> str:
    """Four significant digits, or all those before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def money(amount: Decimal, rounding: Rounding = "nearest") -> str:
    return f"${format_usd(amount, rounding)}"


def duration(seconds: float) -> str:
    """Formats a duration. From one hour up, it is rounded to minutes."""
    return format_duration(round(seconds / 60) * 60 if seconds >= 3600 else round(seconds))


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _shown(value: object) -> object:
    """Writes control and direction characters as escapes, so that one name cannot imitate another."""
    if value is None:
        return _MISSING
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return "\n".join(visible(line, 10 * len(line)) for line in value.expandtabs(4).split("\n"))


def _if_known(form: Callable[..., object], value: object) -> object:
    return None if value is None or (isinstance(value, float) and not math.isfinite(value)) else form(value)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dayfly.report.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    forms: dict[str, Callable[..., object]] = {
        "number": number,
        "money": money,
        "money_down": functools.partial(money, rounding="down"),
        "money_up": functools.partial(money, rounding="up"),
        "rounded": usd,
        "moment": moment,
        "duration": duration,
        "bytes": format_bytes,
        "percent": "{:.0f}%".format,
        "share": lambda share: f"{share:.1%}".replace(".0%", "%"),
        "score": "{:.2f}".format,
    }
    environment.filters |= {name: functools.partial(_if_known, form) for name, form in forms.items()}
    return environment
