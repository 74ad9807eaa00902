"""The live view and the refresh. Which zone sells what comes from moto's copy of AWS's own lists."""

import math
from decimal import Decimal

import pytest

from dayfly.components.aws.provider import PROVIDER
from dayfly.errors import ProviderError, UsageError
from dayfly.market import catalog
from dayfly.market.gpus import GpuRequest
from dayfly.market.listing import Wanted, today
from dayfly.spec.load import load
from dayfly.spec.model import Location
from dayfly.stacks.prepare import plan
from tests.clouds.aws.wire import Call

US, OHIO = "us-east-1", "us-east-2"


def wanted(gpu="L4:1", regions=(US,), **more):
    return Wanted(gpus=(GpuRequest.parse(gpu),) if gpu else (), regions=regions, **more)


def rows(answer):
    return {(row.instance_type, row.region, row.market): row for row in answer.listings}


def deny(aws, action):
    denial = {"Effect": "Deny", "Action": action, "Resource": "*"}
    aws.launcher_policy = {"Statement": [*aws.launcher_policy["Statement"], denial]}


def test_a_spot_offer_has_the_newest_linux_price_of_each_zone_and_a_score(aws):
    aws.market.set_spot("us-east-1b", "g6.xlarge", "0.9", hours_ago=30)
    aws.market.set_spot("us-east-1b", "g6.xlarge", "0.7", hours_ago=3)
    aws.market.set_spot("us-east-1b", "g6.xlarge", "0.5", hours_ago=0.1)
    aws.market.set_spot("us-east-1c", "g6.xlarge", "0.8")
    aws.market.set_spot("us-east-1c", "g6.xlarge", "0.1", hours_ago=1, product="Windows")
    aws.market.set_spot("us-east-1-dfw-2a", "g6.xlarge", "0.2")
    answer = PROVIDER.live_prices().stock(wanted())
    spot, on_demand = (rows(answer)["g6.xlarge", US, market] for market in ("spot", "on-demand"))
    by_zone = {zone[-1]: str(usd) for zone, usd in spot.zones}
    assert by_zone == {"a": "0.3988", "b": "0.5", "c": "0.8"}
    assert (spot.status, spot.usd_hour, spot.as_of) == ("OFFERED", Decimal("0.5"), today())
    assert (spot.signal, on_demand.signal, answer.notes) == ("spot 9/10", None, ())
    assert (on_demand.status, on_demand.as_of) == ("OFFERED", "2026-07-20")


def test_what_is_not_sold_or_has_no_spot_price_is_unavailable(aws):
    aws.market.changes.clear()
    nothing = "<Response><instanceTypeOfferingSet/></Response>"
    aws.server.fault(
        "*", "", 200, nothing, when=lambda r: b"Offerings" in r.body and Call.parse(r).region == OHIO
    )
    found = rows(PROVIDER.live_prices().stock(wanted(regions=(US, OHIO))))
    assert {key[1:]: row.status for key, row in found.items() if key[0] == "g6.xlarge"} == {
        (US, "on-demand"): "OFFERED",
        (US, "spot"): "UNAVAILABLE",
        (OHIO, "on-demand"): "UNAVAILABLE",
        (OHIO, "spot"): "UNAVAILABLE",
    }
    assert not any(row.signal for row in found.values())


def test_a_spot_offer_that_the_catalog_lacks_is_shown_with_the_way_to_use_it(aws):
    aws.market.set_spot("us-east-1a", "g6.2xlarge", "0.45")
    answer = PROVIDER.live_prices().stock(wanted())
    assert rows(answer)["g6.2xlarge", US, "spot"].usd_hour == Decimal("0.45")
    assert "--refresh" in answer.notes[0]


def test_a_machine_that_is_sold_but_has_no_known_price_is_not_passed_over_in_silence(aws):
    answer = PROVIDER.live_prices().stock(
        wanted("RTX PRO 6000:1", regions=("us-west-2",), markets=("on-demand",))
    )
    assert (answer.listings, "--refresh" in answer.notes[0]) == ((), True)


def test_other_filters_do_not_use_up_the_days_scores(aws):
    aws.market.max_configurations = 1
    for region, signal in ((US, "spot 9/10"), (OHIO, "spot 5/10")):
        answer = PROVIDER.live_prices().stock(wanted(regions=(region,), max_usd_hour=Decimal(len(signal))))
        assert rows(answer)["g6.xlarge", region, "spot"].signal == signal
    PROVIDER.live_prices().stock(wanted("H100:8", markets=("on-demand",)))
    assert len(aws.seen("GetSpotPlacementScores")) == 2


def test_a_view_of_everything_asks_for_few_scores_and_says_so(aws):
    answer = PROVIDER.live_prices().stock(wanted(gpu=None))
    assert len(aws.market.configurations) == 6
    assert rows(answer)["g6.xlarge", US, "spot"].signal
    assert "name a `--gpu`" in " ".join(answer.notes)


def test_a_score_for_a_single_type_comes_with_a_warning(aws):
    aws.market.set_spot("us-east-1a", "p5.48xlarge", "24")
    answer = PROVIDER.live_prices().stock(wanted("H100:8"))
    row = rows(answer)["p5.48xlarge", US, "spot"]
    assert (row.signal, row.usd_hour, row.usd_gpu_hour) == ("spot 3/10", 24, 3)
    assert "H100:8 run low" in answer.notes[0]


@pytest.mark.parametrize("code", ["UnauthorizedOperation", "MaxConfigLimitExceeded"])
def test_a_refused_score_loses_only_the_signal(aws, code):
    if code == "UnauthorizedOperation":
        deny(aws, "ec2:GetSpotPlacementScores")
    aws.market.max_configurations = 0
    answer = PROVIDER.live_prices().stock(wanted())
    row = rows(answer)["g6.xlarge", US, "spot"]
    assert (row.status, row.signal, row.as_of) == ("OFFERED", None, today())
    assert code in answer.notes[0]


@pytest.mark.parametrize("price", ["0.000000", "NaN", ""])
def test_a_spot_price_that_cannot_be_right_leaves_the_catalogs(aws, price):
    aws.market.set_spot("us-east-1b", "g6.xlarge", price)
    answer = PROVIDER.live_prices().stock(wanted())
    row = rows(answer)["g6.xlarge", US, "spot"]
    assert (row.status, row.usd_hour, row.as_of) == ("OFFERED", Decimal("0.3988"), None)
    assert "the catalog's spot prices for us-east-1" in answer.notes[0]


def test_a_region_that_fails_is_a_note_and_not_unavailable(aws):
    aws.server.fault("*", "", 200, "<html/>", times=math.inf, when=lambda r: Call.parse(r).region == OHIO)
    answer = PROVIDER.live_prices().stock(wanted(regions=(US, OHIO)))
    assert {(row.region, row.status) for row in answer.listings} == {(US, "OFFERED"), (OHIO, None)}
    assert [note.partition(":")[0] for note in answer.notes] == ["only the catalog for us-east-2"]
    for ask in (PROVIDER.live_prices().stock, PROVIDER.live_prices().prices):
        with pytest.raises(ProviderError, match="could not be understood"):
            ask(wanted(regions=(OHIO,)))


def test_wrong_credentials_cost_one_request_and_missing_ones_none(aws, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UsageError, match="InvalidClientTokenId"):
        PROVIDER.live_prices().stock(Wanted())
    assert PROVIDER.has_credentials()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(UsageError, match="aws sso login"):
        PROVIDER.live_prices().prices(Wanted())
    assert (PROVIDER.has_credentials(), len(aws.calls)) == (False, 1)


def test_a_refresh_prices_whole_linux_machines_that_can_be_launched(aws):
    aws.market.on_demand += [(US, "g5g.xlarge", "0.42"), ("eu-west-1", "p6-b200.48xlarge", "120")]
    answer = PROVIDER.live_prices().prices(wanted(gpu=None, regions=(US, "eu-west-1")))
    usd = {key: row.usd_hour for key, row in rows(answer).items()}
    assert usd["p5.48xlarge", US, "on-demand"] == Decimal("55.04")
    assert usd["g6.xlarge", US, "on-demand"] == Decimal("0.8048")
    assert usd["g6.xlarge", US, "spot"] == Decimal("0.3988")
    assert {key[0] for key in usd} <= {row.instance_type for row in catalog.listings("aws")}
    assert {(row.region, row.as_of, row.status) for row in answer.listings} == {(US, today(), None)}
    assert (answer.notes, aws.denied, aws.seen("GetSpotPlacementScores")) == ((), [], [])


def test_after_a_refresh_a_job_can_use_what_the_shipped_catalog_lacks(aws, job):
    aws.market.set_spot("us-east-1a", "g6.2xlarge", "0.35")
    catalog.update("aws", PROVIDER.live_prices().prices(wanted()).listings)
    offer = plan.make_plan(load(job | {"market": "spot", "regions": [US]})).offers[0]
    assert (offer.instance_type, offer.rates["compute"]) == ("g6.2xlarge", Decimal("0.35"))


def test_a_type_with_no_price_or_two_is_not_refreshed(aws):
    aws.market.on_demand += [(US, "g6.xlarge", "0.5"), (US, "g6.4xlarge", "0")]
    answer = PROVIDER.live_prices().prices(wanted(markets=("on-demand",)))
    assert [row.instance_type for row in answer.listings] == ["g6.2xlarge"]


def test_without_the_right_to_the_price_list_spot_is_still_refreshed(aws):
    deny(aws, "pricing:GetProducts")
    answer = PROVIDER.live_prices().prices(wanted())
    assert list(rows(answer)) == [("g6.xlarge", US, "spot")]
    assert "old on-demand prices stay" in answer.notes[0] and "pricing:GetProducts" in answer.notes[0]


def test_only_its_own_buckets_charge_for_a_download():
    buckets = [Location(url="s3://data", region=US), Location(url="s3://data", region="ap-northeast-1")]
    buckets += [Location(url="s3://data", endpoint="https://example.com"), Location(url="gs://data")]
    assert [str(PROVIDER.storage().download_usd_gb(bucket)) for bucket in buckets] == [
        "0.09",
        "0.114",
        "0",
        "0",
    ]
