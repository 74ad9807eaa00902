"""Dollars as people read them."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayfly.market.cost import format_excess, format_range, format_usd


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        ("1652.4761", "1,652.48"),
        ("1.0000", "1.00"),
        ("5", "5.00"),
        ("2E+1", "20.00"),
        ("0.99996", "1.00"),
        ("0.5", "0.50"),
        ("0.80481", "0.8048"),
        ("0.0004", "0.0004"),
        ("0.000001234", "0.00000123"),
        ("-12.345", "-12.35"),
    ],
)
def test_cents_from_a_dollar_up_and_more_digits_below(amount, shown):
    assert format_usd(Decimal(amount)) == shown


@settings(derandomize=True, max_examples=60)
@given(st.decimals(0, 2, places=7) | st.decimals(0, 5000, places=4))
def test_a_range_still_holds_the_amount_and_no_cost_is_shown_as_nothing(amount):
    low, high = map(Decimal, format_range((amount, amount), " ").replace(",", "").split())
    assert low <= amount <= high <= low + Decimal("0.01")
    assert bool(low) == bool(amount)


def test_a_price_just_over_its_limit_does_not_look_equal_to_it():
    assert format_excess(Decimal("2.0041"), Decimal("2.0032")) == ("2.0041", "2.0032")
    assert format_excess(Decimal("2.5041"), Decimal("2")) == ("2.51", "2.00")
