"""A stopped instance as a kept volume, and how a recovery gets a copy of it."""

import math
from decimal import Decimal

import pytest

from dayfly.errors import StillBillingError
from dayfly.record.formats import Heartbeat, Result
from dayfly.record.run_record import HEARTBEAT, RESULT, attempt_key
from dayfly.stacks.commands.recover import Recovery
from dayfly.stacks.reporter import Clock
from tests.clouds.kept_containers import (
    KeptContainer,
    assert_kept,
    kept_run,
    report,
    start_recovery_and_go_away,
)

pytestmark = pytest.mark.usefixtures("skipping_clock")


class TestVast(KeptContainer):
    pass


@pytest.mark.parametrize("told_by", ["its heartbeat", "its label"])
def test_an_instance_that_is_outbid_while_it_uploads_is_kept(cloud, rehearse, told_by):
    run = rehearse(market="spot")
    run.launch()
    report(run, phase="saving" if told_by == "its heartbeat" else "running")
    if told_by == "its label":
        cloud.only().body["label"] += ":saving"
    cloud.outbid(cloud.only())
    assert_kept(cloud, run.watch())


def test_an_instance_that_is_outbid_in_its_job_is_replaced(cloud, rehearse):
    run = rehearse(market="spot")
    run.launch()
    report(run, phase="saving", can_resume=True)
    cloud.outbid(cloud.only())
    first, _ = run.launch().attempts
    assert (first.reason, list(cloud.live)) == ("provider_reclaimed", [cloud.ever[1].id])


def test_a_recovery_stays_in_the_jobs_regions_and_its_price_has_the_copy(cloud, rehearse):
    run = kept_run(rehearse, regions=["US"], market="spot")
    cloud.only().disk_usage = 10
    offers = Recovery(run.lifecycle()).offers()
    assert {(offer.region, offer.market, offer.gpu_count) for offer in offers} == {("US", "on-demand", 1)}
    assert offers[0].staging_usd == 10 * (Decimal(str(cloud.only().ask["inet_up_cost"])) + Decimal("0.02"))


def test_the_price_of_a_copy_is_only_an_upper_bound_on_the_receipt(cloud, rehearse):
    run = kept_run(rehearse)
    start_recovery_and_go_away(run)
    recovery = run.record.requests()[-1]
    run.record.write(attempt_key(recovery.attempt_id, HEARTBEAT), Heartbeat(at=Clock().now(), phase="saving"))
    done = Result(status="succeeded", finished_at=Clock().now())
    run.record.write(attempt_key(recovery.attempt_id, RESULT), done)
    least, most = run.destroy(discard=True).cost.bounds
    assert least <= cloud.meter.total() + Decimal("0.001") < recovery.offer.staging_usd < most


@pytest.mark.parametrize("fault", ["the copy is refused", "the host is broken"])
def test_a_recovery_that_fails_goes_and_never_starts_the_kept_instance(cloud, rehearse, fault):
    run = kept_run(rehearse)
    if fault == "the copy is refused":
        cloud.server.fault("PUT", "/copy_direct/", 400, {"error": "invalid_args"}, times=math.inf)
    else:
        cloud.before_rent = lambda ask: ask.update(fails=("offline", None))
    with pytest.raises(StillBillingError, match="not recovered"):
        run.recover()
    assert (len(cloud.ever), len(cloud.ever[0].guests)) == (4, 1)
    assert_kept(cloud, run.destroy())
