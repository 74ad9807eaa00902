"""Today's prices in a plan, and the bid: what is shown, what EC2 is sent, and what is counted."""

import math
from decimal import Decimal

import pytest

from dayfly.cli.views.plan import plan_document, plan_text
from dayfly.errors import NoOfferError
from dayfly.market.listing import today
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan, review_plan
from dayfly.stacks.reporter import Clock

US = {"market": "spot", "regions": ["us-east-1"]}
OTHER_RATES = Decimal("0.08") * 100 / 730 + Decimal("0.005")


def bid_of(aws):
    return Decimal(aws.seen("RunInstances")[-1].params["InstanceMarketOptions.SpotOptions.MaxPrice"])


def test_a_plan_has_todays_prices_and_the_buckets_region_stays_a_fallback(aws, job):
    aws.market.set_spot("us-east-2a", "g6.xlarge", "0.2", hours_ago=1)
    offers = make_plan(load(job | {"market": "spot"})).offers
    assert [(one.region, str(one.rates["compute"]), one.price_date) for one in offers] == [
        ("us-east-2", "0.2", today()),
        ("us-east-1", "0.3988", today()),
    ]


def test_a_price_of_today_fills_a_hole_in_the_catalog(aws, job):
    aws.market.on_demand.append(("eu-west-2", "g7e.2xlarge", "4.5"))
    (offer,) = make_plan(load(job | {"gpu": "RTX PRO 6000", "regions": ["eu-west-2"]})).offers
    assert (offer.rates["compute"], offer.price_date) == (Decimal("4.5"), today())


def test_spot_that_ec2_does_not_sell_today_is_not_offered(aws, job):
    with pytest.raises(NoOfferError, match="no price for H100:1 in us-east-1"):
        make_plan(load(job | US | {"gpu": "H100"}))


def test_a_second_plan_and_an_offline_one_ask_nothing(aws, job):
    assert review_plan(load(job | US), offline=True).offers[0].price_date is None
    assert aws.calls == []
    first = make_plan(load(job | US))
    aws.calls.clear()
    assert (make_plan(load(job | US)).offers, aws.calls) == (first.offers, [])


@pytest.mark.parametrize("action", ["GetCallerIdentity", "DescribeSpotPriceHistory"])
def test_without_todays_price_the_plan_says_so_and_bids_up_to_on_demand(aws, job, action):
    aws.fail(action, "InternalError", 500, times=math.inf)
    plan = make_plan(load(job | US))
    assert "price date unknown" in plan_text(plan)
    assert round(plan.offers[0].bid_usd - OTHER_RATES, 4) == Decimal("0.8048")


def test_the_bid_covers_the_dearest_zone_and_is_shown_and_in_the_worst_case(aws, rehearse):
    aws.market.set_spot("us-east-1b", "g6.xlarge", "0.3")
    aws.market.set_spot("us-east-1c", "g6.xlarge", "0.6")
    run = rehearse(limits={"duration": "10h"}, **US)
    run.launch()
    assert (run.request.offer.rates["compute"], bid_of(aws)) == (Decimal("0.3988"), Decimal("0.75"))
    assert "up to $0.7660 an hour" in plan_text(run.plan)
    assert plan_document(run.plan)["offer"]["bid_usd"] == "0.7660"
    assert run.plan.cost.worst_case_usd == Decimal("7.6596")


@pytest.mark.parametrize(("price", "bid"), [("0.45", "0.434041"), ("9", "0.8048")])
def test_the_bid_is_what_the_price_limit_leaves_but_never_over_on_demand(aws, rehearse, price, bid):
    rehearse(limits={"price": price}, **US).launch()
    assert 0 <= Decimal(bid) - bid_of(aws) < Decimal("0.00001")


def test_a_policys_price_caps_the_bid(aws, rehearse, workdir, monkeypatch):
    (workdir / "policy.yaml").write_text("max_price: 0.45")
    monkeypatch.setenv("DAYFLY_POLICY", str(workdir / "policy.yaml"))
    rehearse(**US).launch()
    assert bid_of(aws) == Decimal("0.434041")


@pytest.mark.parametrize("limits", [{}, {"price": 9}])
def test_a_budget_that_binds_keeps_headroom_and_holds_at_the_bid(aws, rehearse, limits):
    run = rehearse(limits={"budget": 2} | limits, **US)
    run.launch()
    assert Decimal("1.2") < bid_of(aws) / Decimal("0.3988") < Decimal("1.3")
    assert Decimal("1.99") < (bid_of(aws) + OTHER_RATES) * run.request.life_seconds / 3600 <= 2
    assert f"up to ${bid_of(aws) + OTHER_RATES:.4f} an hour" in plan_text(run.plan)


def test_each_node_bids_its_share(aws, rehearse):
    rehearse(nodes=2, limits={"price": "0.9"}, **US).launch()
    assert (len(aws.vms), bid_of(aws)) == (2, Decimal("0.434041"))


def test_a_price_that_rose_since_the_plan_launches_and_is_on_the_receipt(aws, rehearse, skipping_clock):
    run = rehearse(**US)
    aws.market.set_spot("us-east-1a", "g6.xlarge", "0.48", hours_ago=0.1)
    run.launch()
    cost = run.destroy().cost
    assert cost.hourly_usd == round(Decimal("0.48") + OTHER_RATES, 4)


def test_a_price_over_the_bid_costs_nothing(aws, rehearse, skipping_clock):
    run = rehearse(limits={"queue": "0s"}, **US)
    aws.market.set_spot("us-east-1a", "g6.xlarge", "0.5", hours_ago=0.1)
    assert (run.watch().reason, aws.contents(), aws.meter.items) == ("price_limit", [], [])


def test_the_budget_holds_over_attempts_though_the_price_rose_to_the_bid(aws, rehearse, skipping_clock):
    run = rehearse(limits={"budget": 2}, **US)
    run.launch()
    Clock().sleep(2 * 3600)
    aws.reclaim(aws.vms[0])
    aws.vms[0].instance._reason = f"Service initiated ({Clock().now():%Y-%m-%d %H:%M:%S} GMT)"
    receipt = run.launch()
    hourly = bid_of(aws) + OTHER_RATES
    assert len(receipt.attempts) == 2 and hourly * (7200 + run.request.life_seconds) / 3600 < Decimal("2.001")
    assert receipt.cost.max_usd >= hourly * 2


def test_spot_that_is_dearer_than_on_demand_is_said_and_is_not_tried_first(aws, job):
    aws.market.set_spot("ap-northeast-1c", "p5.4xlarge", "8.6")
    spot = make_plan(load(job | {"gpu": "H100", "market": "spot"}))
    (note,) = (note for note in spot.notes if "on-demand" in note)
    assert "ap-northeast-1, spot" in note and "us-east-1, on-demand" in note
    either = make_plan(load(job | {"gpu": "H100", "market": "spot-or-on-demand"}))
    assert [one.market for one in either.offers[:4]] == ["on-demand"] * 3 + ["spot"]
