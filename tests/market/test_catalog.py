import csv
import json
import os
import re
from collections import defaultdict
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

import pytest

from dayfly.errors import UsageError
from dayfly.market import catalog, freshness
from dayfly.market.gpus import GPUS
from dayfly.market.listing import today
from tests.tools import ROOT

LISTED = ["aws", "digitalocean", "gcp", "runpod", "verda"]


def fresh(provider="verda", index=0, **changes):
    return replace(catalog.shipped(provider)[index], **{"as_of": today()} | changes)


def test_the_shipped_file_agrees_with_the_gpu_table_and_has_no_price_of_vast():
    rows = list(csv.DictReader((ROOT / "src/dayfly/market/prices.csv").read_text().splitlines()))
    assert sorted({row["provider"] for row in rows}) == LISTED
    assert all(0.9 < int(row["gpu_memory_gib"]) / GPUS[row["gpu"]].vram_gb < 1.1 for row in rows)


@pytest.mark.parametrize("provider", LISTED)
def test_shipped_prices_are_for_the_whole_machine(provider):
    """A price for one GPU in a row of eight, or the reverse, would be far from its neighbours'."""
    rows, each = catalog.shipped(provider), defaultdict(list)
    assert len({row.key for row in rows}) == len(rows) and all(row.is_sound and row.source for row in rows)
    for row in rows:
        if row.market == "on-demand":
            each[row.gpu, row.gpu_count].append(row.usd_gpu_hour)
    for (gpu, _), prices in each.items():
        least = min(min(others) for (other, _), others in each.items() if other == gpu)
        assert min(prices) < 3 * least, gpu


def test_a_refreshed_price_replaces_its_row_and_leaves_the_others():
    shipped = catalog.shipped("verda")
    first, added = fresh(usd_hour=Decimal("1.25")), fresh(region="NEW-01")
    catalog.update("verda", [replace(first, status="AVAILABLE", signal="qty 1")])
    catalog.update("verda", [added])
    assert catalog.listings("verda") == (first, *shipped[1:], added)
    assert catalog.listings("aws") == catalog.shipped("aws")


def test_a_younger_shipped_price_wins():
    catalog.update("verda", [fresh(usd_hour=Decimal(1), as_of="2020-01-01")])
    assert catalog.listings("verda") == catalog.shipped("verda")


def test_a_price_with_a_region_replaces_one_without():
    (unplaced,) = (row for row in catalog.shipped("digitalocean") if row.gpu == "L40S")
    placed = replace(unplaced, region="tor1", as_of=today())
    catalog.update("digitalocean", [placed])
    assert [row for row in catalog.listings("digitalocean") if row.gpu == "L40S"] == [placed]


def test_a_write_that_fails_leaves_the_old_prices_whole(monkeypatch):
    catalog.update("verda", [fresh(usd_hour=Decimal(1))])

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(UsageError, match="cannot write .*No space left"):
        catalog.update("verda", [fresh(usd_hour=Decimal(2))])
    assert catalog.listings("verda")[0].usd_hour == 1
    assert list(catalog.path("verda").parent.iterdir()) == [catalog.path("verda")]


@pytest.mark.parametrize(
    "damage",
    [
        *(b"", b"\xff\x00", b"[]", b'{"format": 2, "listings": []}'),
        *({"usd_hour": price} for price in ("0", "-1", "NaN", "cheap")),
        *({"gpu": "Z9"}, {"gpu_count": 0}, {"provider": "aws"}, {"market": "free"}, {"as_of": "today"}),
    ],
)
def test_a_damaged_file_is_an_error_except_to_a_teardown(damage):
    catalog.update("verda", [fresh()])
    file = catalog.path("verda")
    if isinstance(damage, dict):
        written = json.loads(file.read_text())
        written["listings"][0] |= damage
        damage = json.dumps(written).encode()
    file.write_bytes(damage)
    with pytest.raises(UsageError, match="are damaged") as refused:
        catalog.listings("verda")
    assert refused.value.where == str(file) and "--refresh --provider verda" in refused.value.hint
    assert catalog.readable_listings("verda") == catalog.shipped("verda")


def test_a_price_is_stale_after_thirty_days_or_without_a_date():
    def aged(days):
        return freshness.flag((date.fromisoformat(today()) - timedelta(days)).isoformat())

    assert (aged(0), aged(30), aged(31)) == (None, None, "stale: 31 days old")
    assert freshness.flag(None) == "price date unknown"


def test_a_price_from_an_undated_source_has_no_date():
    assert [
        row for name in LISTED for row in catalog.shipped(name) if row.as_of and "undated" in row.source
    ] == []


# Sizes that their vendor sells in fewer regions than the rest of their family.
SOLD_IN_FEWER = {"p5.4xlarge", "a2-megagpu-16g"}


@pytest.mark.parametrize("provider", LISTED)
def test_where_one_size_of_a_family_has_a_price_all_have(provider):
    families = defaultdict(lambda: defaultdict(set))
    for row in catalog.shipped(provider):
        if row.region and row.instance_type not in SOLD_IN_FEWER:
            family = re.sub(r"\.\d*xlarge|-\d+g?$|x\d+-\d+gb", "", row.instance_type)
            families[row.gpu if provider == "verda" else family][row.instance_type].add(row.region)
    holes = {
        size: missing
        for sizes in families.values()
        for size, regions in sizes.items()
        if (missing := set().union(*sizes.values()) - regions)
    }
    assert holes == {}


@pytest.mark.parametrize("provider", LISTED)
def test_no_spot_price_is_over_the_same_machines_on_demand_price(provider):
    usd = {row.key: row.usd_hour for row in catalog.shipped(provider)}
    over = [key for key in usd if round(usd[key], 3) > round(usd.get((*key[:-1], "on-demand"), usd[key]), 3)]
    assert over == []
