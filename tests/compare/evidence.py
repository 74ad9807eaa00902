"""Model-written bench results and runs, with round figures."""

from dataclasses import replace
from decimal import Decimal

from dayfly.record.bench import BenchResult, Machine, Repeats, Workload
from dayfly.record.formats import End
from dayfly.report import reliability
from dayfly.report.compare import build
from dayfly.spec.questionnaire import Answers
from tests.plan.test_decide import at
from tests.report.runs import attempt, offer, receipt

DAY = 24 * 60


def result(provider, per_minute, hourly=10, day=0, workload="mlp", settings=None, more=None, **machine):
    rate = Repeats(values=[per_minute / 60 * share for share in (0.99, 1, 1.01)])
    fields = {"region": "r", "instance_type": "t", "market": "on-demand", "gpu": "L4", "gpu_count": 1}
    made = BenchResult(
        run_id=f"{provider}-{per_minute}-{day}",
        bench=f"bench-{day}",
        at=at(day * DAY),
        status="succeeded",
        usd=Decimal(1),
        machine=Machine(provider=provider, hourly_usd=Decimal(hourly), **fields | machine),
        software={"torch": "2.9.0"},
        workloads=[Workload(name=workload, settings=settings or {"batch": "64"}, samples_per_second=rate)],
    )
    return made.model_copy(update=more or {})


def spot(provider="aws", hourly=6, **more):
    return offer(hourly, provider, market="spot", **more)


def ended(start, end, machine, reason="provider_reclaimed", **moments):
    one = attempt(start, end, machine, status="interrupted", **moments)
    return replace(one, end=one.end.model_copy(update={"reason": reason}))


def refused(minute, machine, reason="capacity_unavailable"):
    end = End(status="refused", reason=reason, machine=None, ended_at=at(minute), removed_at=at(minute))
    return replace(attempt(minute, minute, machine), machine=None, heartbeat=None, end=end)


def canary(provider="aws", hourly=6):
    """50 hours and 2 reclaims. Each loses 20 minutes of work, then 5 of waiting and 10 of boot."""
    machine = spot(provider, hourly)
    return receipt(
        ended(0, 1000, machine, began=10, saved=980),
        ended(1005, 2005, machine, began=1015, saved=1985),
        attempt(2010, 3010, machine, began=2020),
    )


def compared(results, receipts=(), answers=None, **wishes):
    answers = {name: Answers.model_validate(given) for name, given in (answers or {}).items()}
    past = reliability.reliability(receipts)
    return build.compare(results, receipts, past, build.Options(answers=answers, **wishes))


def example():
    results = [
        result(provider, speed + day * step, hourly, day, market="spot")
        for provider, speed, step, hourly in (
            ("aws", 9000, 40, 6),
            ("verda", 8000, -90, 3),
            ("gcp", 5000, 10, 4),
        )
        for day in range(6)
    ]
    answers = {"aws": {"compliance": {"soc2": "yes", "hipaa": "no"}}}
    runs = [canary("aws"), canary("verda", 3), receipt(attempt(0, 3000, spot("gcp", 4)))]
    return compared(results, runs, answers, samples_per_epoch=50_000)
