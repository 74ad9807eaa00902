"""The estimate, the worst case and the budget, against runs that spend all that they are allowed to."""

import random
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from dayfly.market import cost
from dayfly.market.cost import GB
from dayfly.market.offer import Offer
from dayfly.plan import ranking
from dayfly.plan.budget import Backlog, Balance, limit_for, time_to_save
from dayfly.plan.decide import Launch, after_ends
from dayfly.plan.policy import of_cost
from dayfly.plan.receipt import receipt_of
from dayfly.plan.total_cost import cost_of, worst_case
from dayfly.record.formats import End, Heartbeat
from dayfly.record.run_record import Attempt
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy
from tests.plan.test_decide import RECORD, at, last, launched, new_run


def offer(compute="1", **more):
    rates = {"compute": Decimal(compute), "volume": Decimal("0.010958"), "ipv4": Decimal("0.005")}
    named = {
        "provider": "p",
        "region": "r",
        "instance_type": "t",
        "gpu": "L4",
        "gpu_count": 1,
        "disk_gb": 100,
    }
    return Offer(**named | more, rates=rates)


FAR = offer(egress_usd_gb=Decimal("0.09"), ingress_usd_gb=Decimal("0.02"))


def run_of(offers, **fields):
    state = new_run(tuple(offers))
    return replace(state, run=state.run.model_copy(update={"spec": JobSpec(run="x", **fields)}))


def random_run(rng):
    def usd(*choices):
        return Decimal(rng.choice(choices))

    nodes = rng.choice([1, 1, 3])
    offers = [
        offer(
            Decimal(rng.randint(1_000, 900_000)) / 10**5,
            region=str(number),
            egress_usd_gb=usd(0, "0.02", "0.12"),
            ingress_usd_gb=usd(0, 0, "0.09"),
            staging_usd=usd(0, "0.3701"),
            increment_seconds=rng.choice([1, 1, 600]),
            minimum_seconds=rng.choice([0, 60]),
        ).times(nodes)
        for number in range(rng.randint(1, 3))
    ]
    limits = {
        "duration": rng.choice(["30s", "100s", "11m", "1h", "24h"]),
        "budget": rng.choice([None, Decimal(rng.randint(5, 4_000)) / 100]),
        "price": rng.choice([None, 10 * nodes]),
        "attempts": rng.randint(1, 6),
    }
    estimate = {"outputs": rng.choice(["1GB", "40GB", "9TB"]), "duration": rng.choice([None, "10m", "48h"])}
    return run_of(offers, limits=limits, estimate=estimate, nodes=nodes)


def spent_to_the_limit(request, spec, rng, start):
    """A machine at the highest approved price, which sends whatever it can while its time is paid for."""
    balance = Balance(request, spec, bool(spec.limits.budget))
    lived = rng.choice([request.life_seconds, rng.randint(0, request.life_seconds)])
    if request.budget_usd is not None:
        for size in (2**power for power in range(46, 16, -1)):
            more = rng.choice([{"sent": balance.sent + size}, {"fetched": balance.fetched + size}])
            if replace(balance, **more).paid_seconds() >= max(lived, 1):
                balance = replace(balance, **more)
        lived = min(lived, balance.paid_seconds())
    beat = Heartbeat(at=start, phase="running", sent_bytes=balance.sent, fetched_bytes=balance.fetched)
    rates, ended_at = request.offer.at_most(request.max_hourly_usd).rates, start + timedelta(seconds=lived)
    machine = {"instance_id": "i", "started_at": start, "rates": rates}
    end = End(status="interrupted", machine=machine, ended_at=ended_at, removed_at=ended_at)
    return Attempt(request, heartbeat=beat, end=end)


@pytest.mark.parametrize("seeds", [range(0, 150), range(150, 300)])
def test_no_estimate_and_no_receipt_passes_the_worst_case_nor_that_the_budget(seeds):
    for seed in seeds:
        rng = random.Random(seed)
        state = random_run(rng)
        spec, offers = state.run.spec, state.run.offers
        worst, seconds = (
            cost_of(offers, spec, (), offers[0]).worst_case_usd,
            ranking.expected_seconds(spec, offers),
        )
        assert all(ranking.estimate(spec, one, seconds) <= worst for one in offers), seed
        assert worst <= (spec.limits.budget or worst), seed
        while True:  # each attempt finds capacity in another place
            state = replace(
                state, run=state.run.model_copy(update={"offers": rng.sample(offers, len(offers))})
            )
            if not isinstance(after_ends(state), Launch):
                break
            state = launched(state, 0)
            nodes = [spent_to_the_limit(one, spec, rng, at(0)) for one in state.attempts[-1].request.nodes]
            end = max((one.end for one in nodes), key=lambda end: end.ended_at)
            if len(nodes) > 1:
                machine = end.machine.model_copy(update={"rates": None})
                end = end.model_copy(update={"nodes": tuple(one.end for one in nodes), "machine": machine})
            state = last(state, heartbeat=nodes[0].heartbeat, end=end, nodes=nodes if len(nodes) > 1 else ())
        assert receipt_of(RECORD, state, at(10**5)).cost.total_usd <= worst, seed
        assert state.attempts or spec.limits.budget, seed


def test_where_traffic_is_free_the_worst_case_is_the_tighter_limit():
    free = Offer(provider="p", region="r", instance_type="t", gpu="L4", rates={"compute": Decimal(2)})

    def worst(one=free, **limits):
        return cost_of([one], JobSpec(run="x", limits={"duration": "3h"} | limits), (), one).worst_case_usd

    assert (worst(), worst(budget=5), worst(budget=50), worst(price=3)) == (6, 5, 6, 9)
    assert worst(free.model_copy(update={"staging_usd": Decimal(1)}), attempts=4) == 10
    assert worst(free.model_copy(update={"ends_itself": False}), budget=5) == "unbounded"
    assert after_ends(run_of([free], limits={"budget": 5})).budget_usd is None


def test_the_expected_outputs_raise_the_worst_case_and_a_budget_replaces_the_allowance():
    usual, large = (worst_case(JobSpec(run="x", estimate={"outputs": gb}), [FAR]) for gb in ("1GB", "1001GB"))
    assert large - usual == 90
    assert worst_case(JobSpec(run="x", limits={"budget": 5000}), [FAR]) == 5000


def test_a_policy_cuts_the_allowance_and_refuses_only_a_job_that_needs_more():
    spec, rules = JobSpec(run="x", limits={"duration": "4h"}), [Policy(file="p", rules={"max_budget": 5})]
    assert worst_case(spec, [FAR]) > 40 and worst_case(spec, [FAR], rules) == 5
    assert not of_cost(rules, spec, [FAR])
    state = run_of([FAR], limits={"duration": "4h"})
    launch = after_ends(replace(state, run=state.run.model_copy(update={"policies": rules})))
    assert (launch.seconds, launch.budget_usd) == (4 * 3600, 5)
    larger = JobSpec(run="x", limits={"duration": "4h"}, estimate={"outputs": "40GB"})
    assert "the worst case is $7.67" in of_cost(rules, larger, [FAR])[0].value


@pytest.mark.parametrize("paid", [60, 61, 75, 118, 119, 120, 121, 86_400])
def test_a_budget_pays_for_the_time_to_save_too(paid):
    assert time_to_save(limit_for(paid))[1] == paid


def trained(state, save_gb, output_gb=0):
    """A job that overwrites its checkpoint every 10 minutes, and writes another when it is stopped.

    Gives the times of its snapshots, whether the budget stopped it, and its bill.
    """
    request = launched(state, 0).attempts[0].request
    balance = Balance(request, state.run.spec, bool(state.run.spec.limits.budget))
    size, snapshots = save_gb * GB, [0]
    unsaved = outputs = 0
    for second in range(0, request.work_seconds, 20):
        unsaved = size if second and second % 600 == 0 else unsaved
        if second > request.work_seconds - 3600 and output_gb and not outputs:
            outputs, unsaved = output_gb * GB, unsaved + output_gb * GB
        backlog = Backlog(unsaved, min(unsaved, size) + outputs, outputs, size if second >= 600 else 0)
        balance = replace(balance, elapsed=second)
        if is_stopped := balance.is_out_of_time(balance.reserve_usd(backlog)):
            break
        if unsaved and balance.allows_snapshot(backlog):
            balance, unsaved = replace(balance, sent=balance.sent + unsaved), 0
            snapshots.append(second)
    sent = balance.sent + min(unsaved, size) + size + outputs
    return snapshots, is_stopped, sum(cost.charges(request.offer, second + 30, 0, sent).values())


@pytest.mark.parametrize("compute", ["0.3", "69"])
def test_an_ordinary_job_with_no_budget_keeps_every_save_and_is_never_stopped(compute):
    state = run_of([offer(compute, egress_usd_gb=Decimal("0.09"))])
    snapshots, is_stopped, bill = trained(state, save_gb=10, output_gb=80)
    assert set(range(0, 85_800, 600)) <= set(snapshots) and not is_stopped
    assert bill <= worst_case(state.run.spec, state.run.offers)


def test_with_no_budget_huge_saves_are_spaced_out_and_cost_the_job_no_time():
    state = run_of([offer("69", egress_usd_gb=Decimal("0.09"))])
    snapshots, is_stopped, bill = trained(state, save_gb=60)
    assert 20 < len(snapshots) < 40 and snapshots[-1] > 80_000 and not is_stopped
    assert bill <= worst_case(state.run.spec, state.run.offers)


def test_snapshots_take_a_quarter_of_a_tight_budget_and_the_last_save_is_paid_for():
    snapshots, is_stopped, bill = trained(run_of([FAR], limits={"budget": 20}), save_gb=5)
    assert is_stopped and 19 < bill <= 20
    assert 7 <= len(snapshots) - 1 <= 20 / 4 / 0.45 and snapshots[-1] > 10 * 3600
