"""Runs with chosen times, and their receipts as dayfly would write them."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

from dayfly.market.offer import Offer
from dayfly.plan.receipt import receipt_of
from dayfly.record.formats import Activity, AttemptRequest, End, Heartbeat, MachineInfo
from dayfly.record.run_record import Attempt
from tests.plan.test_decide import RECORD, at, new_run


def offer(hourly=6, provider="aws", **more):
    fields = {"gpu": "L4", "gpu_count": 1, "rates": {"compute": Decimal(hourly)}} | more
    return Offer(provider=provider, region="r", instance_type="t", **fields)


def attempt(start, end, machine=None, status="succeeded", removed=None, idle=0, unsaved_idle=0, **moments):
    """Times are minutes into 2026; `moments` are `began`, `ended` and `saved`. No status: it still runs."""
    request = AttemptRequest(
        attempt_id=1,
        number=1,
        offer=machine or offer(),
        name="m",
        created_at=at(start),
        start_by=at(start),
        work_seconds=10**7,
        life_seconds=10**7,
        limit="budget_exceeded",
    )
    activity = Activity(
        **{f"{name}_at": at(minute) for name, minute in ({"began": start} | moments).items()},
        idle_seconds=idle and idle * 60,
        unsaved_idle_seconds=unsaved_idle * 60,
    )
    note = MachineInfo(instance_id="i", started_at=at(start))
    over = status and End(status=status, machine=note, ended_at=at(end), removed_at=at(removed or end))
    return Attempt(request, note, Heartbeat(at=at(end), phase="running", activity=activity), end=over)


def receipt(*attempts, recoveries=(), **changes):
    state = replace(new_run(duration="366d"), attempts=attempts, recoveries=recoveries)
    now = max(one.request.created_at if one.heartbeat is None else one.heartbeat.at for one in attempts)
    made = receipt_of(RECORD, state, now)
    return made.model_copy(
        update={"created_at": attempts[0].request.created_at - timedelta(seconds=5)} | changes
    )


def unreported(made):
    """The receipt, as it would be if no machine had reported how it used its time."""
    unknown = dict.fromkeys(("boot_seconds", "idle_seconds", "redone_seconds"))
    return made.model_copy(update={"usage": tuple(one.model_copy(update=unknown) for one in made.usage)})
