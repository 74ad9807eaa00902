from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from dayfly.record.formats import Leftover, Sizes
from dayfly.report.cost import storage
from dayfly.report.cost.daily import pieces
from dayfly.report.cost.showback import showback
from dayfly.spec.model import Location
from tests.plan.test_decide import at
from tests.report.runs import attempt, offer, receipt, unreported

DAY = 24 * 60
SPOT = offer(market="spot", gpu_count=8, on_demand_usd=Decimal(15))


def figures(line, *names):
    return [getattr(line, name) for name in names]


def waste(*receipts):
    return figures(showback(receipts).total, "boot_usd", "idle_usd", "redone_usd")


def test_a_reclaimed_run_accounts_for_every_minute():
    lost = attempt(0, 60, SPOT, "interrupted", began=10, saved=35, idle=10, unsaved_idle=5)
    run = receipt(lost, attempt(100, 160, SPOT, began=110, ended=150, saved=120))
    total = showback([run]).total
    assert waste(run) == [2, 2, 2] and total.partial == ()
    assert figures(total, "usd", "gpu_hours", "productive_hours", "effective_hourly_usd") == [12, 16, 1, 12]
    assert total.spot_saved_usd == 18


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (attempt(0, 60, status="interrupted", began=10), [1, 0, 5]),
        (attempt(0, 60, status="interrupted", began=10, saved=50, ended=50), [1, 1, 0]),
        (attempt(0, 60, status=None, began=10), [1, 0, 0]),
        (replace(attempt(0, 60, status="interrupted"), heartbeat=None), [6, 0, 0]),
        (attempt(0, 60, began=10, idle=None), [1, None, 0]),
        (attempt(0, 60, offer(gpu=None, gpu_count=0), began=10, idle=None), [1, 0, 0]),
    ],
    ids=["never saved", "saved on notice", "still running", "never booted", "silent GPUs", "no GPU"],
)
def test_boot_idleness_and_redone_work(one, expected):
    assert waste(receipt(one)) == expected


def test_what_is_unknown_is_never_zero():
    silent, new = unreported(receipt(attempt(0, 60))), receipt(attempt(0, 60, began=30))
    alone = showback([silent]).total
    assert figures(alone, "usd", "gpu_hours") == [6, 1]
    assert set(
        alone.model_dump(exclude={"usd", "gpu_hours", "spot_saved_usd", "runs", "partial"}).values()
    ) == {None}
    mixed = showback([silent, new]).total
    assert figures(mixed, "usd", "boot_usd", "idle_usd", "effective_hourly_usd") == [12, 3, None, 12]
    assert mixed.partial == ("boot_usd", "effective_hourly_usd", "productive_hours")
    assert showback([new, receipt(attempt(0, 60, offer(market="spot")))]).total.spot_saved_usd is None


def test_a_run_is_split_over_days_and_providers_and_cut_at_since():
    first = attempt(DAY - 30, DAY + 60, status="interrupted", began=DAY - 20)
    run = receipt(first, attempt(DAY + 60, DAY + 120, offer(2, "gcp")), tags={"team": "a"})

    def spend(by, since=None):
        return {line.group: line.usd for line in showback([run], by, since).groups}

    assert spend("day") == {"2026-01-01": 3, "2026-01-02": 8}
    assert spend("provider") == {"aws": 9, "gcp": 2}
    assert spend("provider", at(DAY + 30)) == {"aws": 3, "gcp": 2}
    assert (spend("tag:team"), spend("tag:other"), spend("day", at(2 * DAY))) == ({"a": 11}, {None: 11}, {})
    assert [line.boot_usd for line in showback([run], "day").groups] == [1, 0]


def test_a_kept_volume_and_its_helper_cost_money_but_do_no_work():
    recovery = attempt(DAY, DAY + 60, offer(1, gpu=None, gpu_count=0))
    recovery = replace(recovery, request=recovery.request.model_copy(update={"recovers": 1}))
    kept = attempt(0, 60, offer(rates={"compute": Decimal(5), "volume": Decimal(1)}), removed=DAY + 60)
    report = showback([receipt(kept, recoveries=(recovery,))], "day")
    assert [figures(line, "usd", "gpu_hours") for line in report.groups] == [[29, 1], [2, 0]]
    assert report.total.effective_hourly_usd == 31


@st.composite
def runs(draw):
    attempts, minute, minutes = [], draw(st.integers(0, 3 * DAY)), st.integers(0, 2 * DAY)
    prices = st.decimals(0, 99, places=5)
    for _ in range(draw(st.integers(1, 3))):
        machine = offer(
            provider=draw(st.sampled_from("ab")),
            gpu=draw(st.sampled_from(["L4", "T4"])),
            rates={"compute": draw(prices), "volume": draw(prices)},
            minimum_seconds=draw(st.sampled_from([0, 600])),
            market="spot",
            on_demand_usd=draw(prices),
        )
        # A machine may report any time at all.
        said = {name: minute + draw(minutes) - 60 for name in ("began", "ended", "saved")}
        start, minute = minute, minute + draw(minutes)
        attempts.append(
            attempt(start, minute, machine, "interrupted", minute + draw(minutes), draw(minutes), **said)
        )
    made = receipt(*attempts, tags=draw(st.sampled_from([{}, {"k": "v"}])))
    return unreported(made) if draw(st.booleans()) else made


@seed(6)
@settings(max_examples=40, deadline=None)
@given(st.lists(runs(), max_size=3), st.integers(0, 6 * DAY))
def test_groups_add_up_to_the_total_and_that_to_the_receipts(receipts, cut):
    spent = sum(one.cost.total_usd for one in receipts)
    for by in ("provider", "gpu", "day", "tag:k"):
        whole, later = showback(receipts, by), showback(receipts, by, at(cut))
        assert whole.total.usd == spent >= later.total.usd
        assert later.total.usd == sum(piece.figures.usd for one in receipts for piece in pieces(one, at(cut)))
        for report in (whole, later):
            for name in ("usd", "boot_usd", "idle_usd", "redone_usd", "spot_saved_usd"):
                parts = [getattr(line, name) or 0 for line in report.groups]
                assert sum(parts) == (getattr(report.total, name) or 0)
                assert name == "spot_saved_usd" or min(parts, default=0) >= 0
    for used in (used for one in receipts for used in one.usage if used.boot_seconds is not None):
        lost = used.boot_seconds + used.idle_seconds + used.redone_seconds
        assert lost <= (used.ended_at - used.started_at).total_seconds()


@pytest.mark.parametrize(
    ("prices", "flagged"),
    [([2, 0, 1, 3, 7], True), ([2, 1, 3, 6], False), ([2, 2, 50], False), (["0.1"] * 3 + ["0.9"], False)],
)
def test_only_spend_far_above_enough_history_is_flagged(prices, flagged):
    found = [
        receipt(attempt(day * DAY, day * DAY + 60, offer(price)), run_id=str(day))
        for day, price in enumerate(prices)
    ]
    flags = showback(found[::-1], since=at((len(prices) - 1) * DAY)).flags
    expected = [("day", "2026-01-05", 7, 2), ("run", "4", 7, 2)] * flagged
    assert [(flag.kind, flag.id, flag.usd, flag.usual_usd) for flag in flags] == expected
    found[-1] = found[-1].model_copy(update={"name": "another job"})
    assert [flag.kind for flag in showback(found).flags] == ["day"] * flagged


@pytest.mark.parametrize(
    ("place", "monthly"),
    [
        ({"url": "s3://b"}, Decimal("2.3")),
        ({"url": "gs://b"}, 2),
        ({"url": "s3://b", "endpoint": "https://nyc3.digitaloceanspaces.com"}, 2),
        ({"url": "s3://b", "endpoint": "https://store.example"}, None),
        ({"url": "/folder"}, None),
    ],
)
def test_what_is_kept_has_a_monthly_price_where_the_store_is_known(place, monthly):
    volume = Leftover(provider="aws", kind="volume", id="v", why="", kept=True, daily_usd=Decimal(24))
    sizes = Sizes(checkpoints=100 * 2**30, artifacts=0, inputs=0)
    run = receipt(attempt(0, 1), stored_bytes=sizes, leftovers=(volume,))
    lines = storage.kept([(run, storage.store_price(Location(**place)))])
    assert [line.monthly_usd for line in lines] == [monthly, 0, 0, 730]


def test_runs_whose_sizes_were_never_measured_are_not_counted_as_keeping_nothing():
    old = receipt(attempt(0, 1)), Decimal(1)
    new = receipt(attempt(0, 1), stored_bytes=Sizes(checkpoints=5, artifacts=0, inputs=0)), Decimal(1)
    assert figures(storage.kept([old])[0], "runs", "bytes", "monthly_usd") == [None] * 3
    assert figures(storage.kept([old, new])[0], "runs", "partial") == [1, ("runs", "bytes", "monthly_usd")]
