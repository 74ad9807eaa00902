"""A comparison as text."""

from decimal import Decimal

from dayfly.cli.views import reliability
from dayfly.cli.views.reliability import UNKNOWN, number
from dayfly.cli.views.show import table, titled_table
from dayfly.market.cost import format_usd, usd
from dayfly.report.compare.model import TITLES, Comparison, Row
from dayfly.report.cost.showback import NOTICE


def text(found: Comparison) -> str:
    past = reliability.text(found.reliability)
    notes = "\n".join(" ".join(note.splitlines()) for note in found.notes)
    if not found.rows:
        return f"{past}\n\n{notes}"
    chosen = [("Primary", found.primary or "none"), ("Fallback", found.fallback or "none")]
    verdict = table([("Chosen on", found.basis), *chosen] if found.basis else chosen)
    figures = [*map(_formulas, found.rows), _costs(found), _matrix(found)]
    parts = [past, *figures, f"{notes}\n{NOTICE}".strip(), verdict, found.spec]
    return "\n\n".join(filter(None, parts))


def _formulas(row: Row) -> str:
    scores = [(TITLES[one.criterion], _score(one.value), one.formula) for one in row.scores]
    return f"{table([(row.label,)])}\n{table(scores, '  ')}"


def _costs(found: Comparison) -> str:
    assert found.baseline
    settings = ", ".join(f"{name} {value}" for name, value in found.settings.items())
    base, epoch = found.baseline, found.samples_per_epoch
    speed = f"{number(base.samples_per_minute)} samples a minute"
    about = [
        ("Workload", f"{found.workload} ({settings})" if settings else f"{found.workload}"),
        ("Baseline", f"{speed}, of {base.label}" if base.label else speed),
        ("Epoch", f"{epoch:,} samples" if epoch else "unknown; give --epoch-samples"),
    ]
    return f"{table(about)}\n{titled_table([_cost_row(row) for row in found.rows])}"


def _cost_row(row: Row) -> dict[str, str]:
    costs, spread = row.costs, "" if row.spread is None else f" +-{row.spread:.1%}"
    return {
        "MACHINE": row.label,
        "MEASURED": f"{row.history[-1].at:%Y-%m-%d}",
        "USD/H": _money(usd(row.machine.hourly_usd)),
        "SAMPLES/MIN": number(row.samples_per_minute) + spread,
        "USD/BASELINE-MIN": _money(costs.baseline_minute),
        "REWORK": UNKNOWN if costs.rework_share is None else f"+{costs.rework_share:.1%}",
        "USD/MILLION": _money(costs.million_samples),
        "USD/EPOCH": _money(costs.epoch),
    }


def _matrix(found: Comparison) -> str:
    shares = (f"{round(100 * found.weights[name], 1):g}%" for name in TITLES)
    lines = [("SCORES", *map(str.upper, TITLES), "TOTAL", "OVER ALL SIX"), ("weight", *shares, "", "")]
    for row in found.rows:
        span = " to ".join(dict.fromkeys(map(_score, row.total_range)))
        lines.append((row.label, *(_score(one.value) for one in row.scores), _score(row.total), span))
    return table(lines)


def _score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}"


def _money(amount: Decimal | None) -> str:
    return UNKNOWN if amount is None else format_usd(amount)
