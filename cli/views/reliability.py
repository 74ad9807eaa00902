"""Reclaims, recoveries and launches as text."""

from dayfly.cli.views.show import counted, table
from dayfly.market.cost import format_usd
from dayfly.report.reliability import Checkpointing, Launches, MarketReliability, Reliability
from dayfly.spec.units import format_duration

UNKNOWN = "unknown"


def number(value: float) -> str:
    """Three digits or more, and no exponent."""
    return f"{value:,.0f}" if value >= 100 or not value else f"{value:#.3g}" if value >= 0.001 else "<0.001"


def text(report: Reliability) -> str:
    parts = [f"{one.provider}, {one.market}\n{table(_rows(one), '  ')}" for one in report.markets]
    if report.launches:
        head = ("PROVIDER", "REGION", "MARKET", "LAUNCHED", "SUCCESS (95% INTERVAL)")
        parts.append(table([head, *map(_launch_row, report.launches)]))
    if not parts:
        return "No run has asked for a machine yet."
    return f"Reliability, from {counted(report.runs, 'run')}\n" + "\n\n".join(parts)


def _rows(one: MarketReliability) -> list[tuple[str, str]]:
    rate, rework = one.reclaims_per_1000_hours, one.rework
    reclaims = failure = recovery = redone = UNKNOWN
    if rate and one.mttf_at_least_hours:
        reclaims = (
            f"{one.reclaims:,} in {number(one.instance_hours)} instance-hours: {number(rate.value)} per 1,000"
            f" (95% interval {number(rate.low)} to {number(rate.high)})"
        )
        mttf = one.mttf_hours
        mean = f"{_rounded(mttf * 3600)}, over {one.failures:,}" if mttf else "none failed"
        failure = f"{mean}; by the interval at least {_rounded(one.mttf_at_least_hours * 3600)}"
    if one.mttr_seconds is not None:
        recovery = f"{_rounded(one.mttr_seconds)}, over {one.recoveries:,}"
    if rework:
        whole, lost, restarts = map(format_usd, (rework.usd, rework.redone_usd, rework.restart_usd))
        redone = f"${whole} (lost work ${lost} + restarts ${restarts})"
        redone += "" if rework.share is None else f", {rework.share:.1%} on top of the work that was kept"
        if rework.unknown_attempts:
            redone += f"; unknown for {rework.unknown_attempts:,} of the attempts"
    return [
        ("reclaims", reclaims),
        ("mean time to failure", failure),
        ("mean time to recover", recovery),
        ("rework", redone),
        ("checkpoint every", _interval(one.checkpoint) if one.checkpoint else UNKNOWN),
    ]


def _interval(advice: Checkpointing) -> str:
    cautious = _rounded(advice.cautious_seconds)
    every = f"{cautious} to be safe until one has failed"
    if advice.seconds:
        every = f"{_rounded(advice.seconds)} ({cautious} to be safe)"
    hint = "; `compare --save-time` takes yours" if advice.save_is == "supposed" else ""
    return f"{every}, if a save takes {advice.save_seconds:.4g}s ({advice.save_is}){hint}"


def _rounded(seconds: float) -> str:
    if 0 < seconds < 1:
        return "<1s"
    step = next((step for least, step in ((86400, 3600), (600, 60)) if seconds >= least), 1)
    return format_duration(round(seconds / step) * step)


def _launch_row(one: Launches) -> tuple[str, ...]:
    share = f"{one.success.value:.0%} ({one.success.low:.0%} to {one.success.high:.0%})"
    return one.provider, one.region, one.market, f"{one.succeeded:,} of {one.tried:,}", share
