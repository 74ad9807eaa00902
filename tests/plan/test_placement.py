from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from dayfly.market.offer import Offer
from dayfly.plan import ranking
from dayfly.spec.model import JobSpec


def offer(provider, compute, volume="0", **more):
    rates = {"compute": Decimal(compute), "volume": Decimal(volume)}
    return Offer(**{"provider": provider, "region": "r", "instance_type": "t", "rates": rates} | more)


def order(*offers, **spec):
    spec = JobSpec(**{"run": "x", "provider": "any", "limits": {"price": 99}} | spec)
    return "".join(one.provider for one in ranking.in_order(spec, [[one] for one in offers]))


def test_a_dear_volume_outweighs_a_cheap_gpu():
    assert order(offer("a", "1", "0.5"), offer("b", "1.2")) == "ba"


def test_a_short_job_avoids_billing_by_the_hour():
    offers = offer("a", "1", increment_seconds=3600), offer("b", "2")
    assert order(*offers, estimate={"duration": "10m"}) == "ba"
    assert order(*offers, estimate={"duration": "50m"}) == "ab"


def test_moving_inputs_and_outputs_counts_for_more_the_shorter_the_job():
    near = offer("b", "2")
    for far in (offer("a", "1", staging_usd=9), offer("a", "1", egress_usd_gb=Decimal("0.09"))):
        assert order(far, near, estimate={"duration": "8h", "outputs": "100GB"}) == "ba"
        assert order(far, near, estimate={"duration": "10h", "outputs": "100GB"}) == "ab"


def test_a_budget_bounds_the_length_that_offers_are_compared_for():
    far, near = offer("a", "1", staging_usd=3), offer("b", "2")
    assert (order(far, near), order(far, near, limits={"price": 9, "budget": 2})) == ("ab", "ba")


def test_a_list_keeps_its_order_unless_the_cheapest_is_asked_for_and_keeps_its_dear_fallback_either_way():
    offers, listed = (offer("a", "5"), offer("b", "1")), {"provider": ["a", "b"], "limits": {}}
    assert (order(*offers, **listed), order(*offers, **listed, placement="cheapest")) == ("ab", "ba")
    assert order(*offers, limits={}) == "b"


def test_spot_goes_before_on_demand_across_providers_unless_it_costs_more():
    offers = offer("a", "1.1"), offer("b", "1.1", market="spot"), offer("c", "1.2", market="spot")
    assert order(*offers, market="spot-or-on-demand") == "bac"
    assert ranking.costly_spot(offers[:2], offers) == []
    (note,) = ranking.costly_spot(offers, offers)
    assert note.startswith("a spot fallback") and "c t in r, spot costs $1.20 an hour" in note


def test_the_same_gpus_beside_the_store_stay_a_fallback_at_any_price():
    far = [offer("a", "1", region=str(n), gpu="L4", egress_usd_gb=Decimal("0.02")) for n in range(20)]
    near, other = offer("a", "3", gpu="L4"), offer("a", "2", gpu="H100")
    chosen = ranking.ranked(JobSpec(run="x"), [*far, near, other])
    assert chosen == [*far[: ranking.MAX_OFFERS - 1], near]


usd = st.decimals(0, 50, places=4)


@given(st.lists(st.tuples(usd, usd, usd, st.sampled_from([1, 60, 3600])), min_size=1), st.integers(1, 999))
def test_no_offer_costs_less_all_in_than_the_one_that_is_chosen(prices, minutes):
    offers = [offer("a", c, v, staging_usd=s, increment_seconds=step) for c, v, s, step in prices]
    spec = JobSpec(run="x", provider="any", estimate={"duration": f"{minutes}m"})
    costs = [ranking.all_in(spec, one, minutes * 60) for one in ranking.in_order(spec, [offers])]
    assert costs == sorted(costs)
    assert costs[0] == min(ranking.all_in(spec, one, minutes * 60) for one in offers)
