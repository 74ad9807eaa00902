"""The page of one run."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from dayfly.record.curves import AttemptCurve
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.samples import MachineSamples
from dayfly.report.pages import metrics
from dayfly.report.pages.render import render
from dayfly.report.pages.timeline import Timeline, attempts_of

_HEADLINES = ("eval_reward", "reward", "eval_loss", "loss")


def page(
    receipt: Receipt,
    curves: Sequence[AttemptCurve],
    samples: Sequence[MachineSamples],
    budget: Decimal | None,
    now: datetime,
) -> str:
    attempts = attempts_of(receipt, now)
    timeline = Timeline(receipt, attempts)
    objective, others = metrics.charts(curves)
    newest = {one.curve.name: one.curve for one in curves}
    broken = {name for name, curve in newest.items() if len(curve.means) - 1 in curve.broken}
    lost = [one.usage.redone_seconds if one.usage else None for one in attempts]
    return render(
        "run",
        receipt=receipt,
        is_final=receipt.status in FINAL,
        attempts=attempts,
        lost_seconds=None if None in lost else sum(filter(None, lost)),
        lane=timeline.attempts(),
        timeline=[*timeline.gpus(samples), timeline.cost(budget)],
        objective=objective,
        others=others,
        headline=next((name for name in _HEADLINES if name in receipt.metrics or name in newest), None),
        diverged=sorted(broken - set(receipt.metrics)),
        budget=budget,
        now=now,
    )
