"""Volumes that hold outputs, and the CPU Droplet that reads them."""

import math
from decimal import Decimal

import httpx
import pytest

from dayfly.components.digitalocean.provider import PROVIDER
from dayfly.errors import EngineError, NoOfferError, StillBillingError, UsageError
from dayfly.plan.receipt import exit_code
from dayfly.record.formats import Heartbeat
from dayfly.record.run_record import HEARTBEAT, attempt_key
from dayfly.stacks.prepare.providers import job_request
from dayfly.stacks.reporter import Clock
from tests.clouds.digitalocean import scopes
from tests.clouds.digitalocean.droplets import READ
from tests.clouds.digitalocean.test_machine import unpacked
from tests.clouds.kept_disks import report_unsaved
from tests.clouds.rig.lint import check_user_data
from tests.harness import wait_for

pytestmark = pytest.mark.slow


def at_work(run):
    run.launch()
    beat = Heartbeat(at=Clock().now(), phase="running", holds_files=True)
    run.record.write(attempt_key(1, HEARTBEAT), beat)
    return run


def kept_by_itself(cloud, run, mark="keep"):
    """Its store is down, so it leaves no result."""
    at_work(run)
    tag = f"{run.request.name}:{mark}:yes"
    cloud.tags.live[tag] = {"name": tag}
    cloud.droplets.destroy(cloud.droplets.only())
    return run


def assert_kept(cloud, receipt):
    (leftover,) = receipt.leftovers
    assert (receipt.reason, exit_code(receipt), leftover.kept) == ("upload_failed", 5, True)
    assert cloud.meter.billing() == [f"volume {leftover.id}"]
    assert leftover.daily_usd == Decimal("2.5714")  # 720 GB at $0.10 for 28 days


def recovery_offers(run):
    offers = PROVIDER.recovery_offers(job_request(run.plan.spec, "digitalocean"), run.record.requests()[0])
    return sorted(offers, key=lambda offer: offer.hourly_usd)


def test_outputs_outlive_the_gpu_with_nobody_watching_and_a_cpu_droplet_stores_them(
    cloud, booter, spaces, rehearse, monkeypatch, impatient_agent
):
    cloud.booter = booter
    key = cloud.spaces_keys.issue("doomed", [{"bucket": spaces[0], "permission": "readwrite"}])
    with monkeypatch.context() as first:
        first.setenv("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", key["access_key"])
        first.setenv("DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY", key["secret_key"])
        run = rehearse(run='until [ -e /go ]; do sleep 0.1; done; echo weights >"$DAYFLY_OUTPUT_DIR/model"')
        run.launch()
    wait_for(lambda: (beat := run.record.read_attempt(run.request).heartbeat) and beat.holds_files)
    admin = {"Authorization": f"Bearer {cloud.api.new_token()}"}
    httpx.delete(f"{cloud.url}/v2/spaces/keys/{key['access_key']}", headers=admin).raise_for_status()
    outage = cloud.fault("POST", "/tags$", 503, times=2)
    booter.guests[0].run("touch /go")

    wait_for(lambda: not cloud.droplets.live)
    assert (outage.hits, run.record.read_attempt(run.request).result) == (2, None)
    assert_kept(cloud, run.watch())

    receipt = run.recover()
    assert (receipt.status, receipt.leftovers, cloud.contents()) == ("succeeded", (), {})
    assert run.record.store.get(run.record.key(attempt_key(1, "artifacts/model"))) == b"weights\n"
    helper = cloud.droplets.ever[1]
    assert helper.request["size"] == "s-2vcpu-2gb"
    check_user_data(helper.user_data)
    (recovery,) = (item.usd for item in receipt.cost.items if item.kind == "recovery")
    assert recovery == Decimal("0.01")  # the least that a Droplet costs


@pytest.mark.usefixtures("skipping_clock")
class TestWithoutBooting:
    def test_only_discard_deletes_a_kept_volume(self, cloud, rehearse):
        run = kept_by_itself(cloud, rehearse())
        assert_kept(cloud, run.watch())
        Clock().sleep(3 * 86400)
        assert_kept(cloud, run.destroy())
        assert [line.verdict for line in run.reap()] == ["kept"]
        with pytest.raises(EngineError, match="not removed"):
            run.engine.destroy()
        assert_kept(cloud, run.destroy())
        receipt = run.destroy(discard=True)
        assert (receipt.leftovers, cloud.contents()) == ((), {})
        assert abs(receipt.cost.total_usd - cloud.meter.total()) < Decimal("0.1") < 7 < receipt.cost.total_usd

    @pytest.mark.parametrize("ending", ["reports", "hangs", "powers off"])
    def test_the_launcher_keeps_the_volume_of_a_droplet_that_could_not(self, cloud, rehearse, ending):
        run = at_work(rehearse())
        if ending == "reports":
            report_unsaved(run)
        elif ending == "powers off":
            cloud.droplets.only().guest.poweroff()
        assert_kept(cloud, run.destroy())

    def test_a_droplet_that_is_reclaimed_while_it_uploads_leaves_its_outputs(self, cloud, rehearse):
        run = kept_by_itself(cloud, rehearse(gpu="MI350X", market="spot"), "saving")
        assert_kept(cloud, run.destroy())

    def test_a_recovery_gives_up_after_three_unknown_errors_and_leaves_only_the_volume(self, cloud, rehearse):
        run = kept_by_itself(cloud, rehearse())
        fault = cloud.fault("POST", "/droplets$", 500, "Server was unable to respond", times=math.inf)
        with pytest.raises(StillBillingError, match="unable to respond"):
            run.recover()
        assert fault.hits == 3
        assert_kept(cloud, run.destroy())

    def test_a_droplet_stays_until_its_volume_is_safe(self, cloud, rehearse):
        report_unsaved(run := at_work(rehearse()))
        refusal = cloud.fault("POST", "/tags$", 500, times=math.inf)
        assert (exit_code(run.watch()), len(cloud.meter.billing())) == (5, 2)
        refusal.clear()
        assert_kept(cloud, run.destroy())

    def test_a_tag_that_cannot_be_read_does_not_cost_the_volume(self, cloud, rehearse):
        run = kept_by_itself(cloud, rehearse())
        outage = cloud.fault("GET", "/tags/", 500, times=math.inf)
        assert exit_code(run.destroy()) == 5
        outage.clear()
        assert_kept(cloud, run.destroy())

    def test_with_no_record_reap_keeps_it_by_its_tags_until_told_to_discard(self, cloud, rehearse):
        run = at_work(rehearse(limits={"duration": "1h"}))
        cloud.droplets.only().guest.poweroff()
        run.record.store.delete_under(f"runs/{run.record.run_id}")
        Clock().sleep(7200)
        for _ in range(2):
            (line,) = run.reap()
            assert (line.verdict, line.run_id) == ("kept", run.record.run_id)
            assert (cloud.meter.billing(), line.hourly_usd) == ([f"volume {line.id}"], Decimal("0.1071"))
        run.reap(discard=True)
        assert cloud.contents() == {}

    def test_a_failed_recovery_is_found_and_removed_and_keeps_the_volume(self, cloud, rehearse):
        run = kept_by_itself(cloud, rehearse())
        (volume,) = cloud.volumes.live
        cloud.droplets.sold_out = {("s-2vcpu-2gb", "ams3")}
        surveys = []

        def lose_it(text):
            if text == "the machine is booting":
                surveys.append(PROVIDER.inventory().find_all(run.record.store.installation, []))
                cloud.droplets.ever[1].guest.poweroff()

        run.heard.busy = lose_it
        with pytest.raises(StillBillingError, match="still kept"):
            run.recover()
        assert [one.offer.instance_type for one in surveys[0]] == ["s-3vcpu-3gb", "volume"]
        helper = cloud.droplets.ever[1]
        assert [helper.request[key] for key in ("size", "image", "region", "volumes")] == [
            "s-3vcpu-3gb",
            "ubuntu-24-04-x64",
            "ams3",
            [volume],
        ]
        assert volume not in unpacked(helper.user_data)  # so it has no way to delete it
        assert_kept(cloud, run.destroy())
        assert (run.destroy(discard=True).leftovers, cloud.contents()) == ((), {})

    def test_a_region_with_no_cpu_plans_recovers_on_a_gpu(self, cloud, rehearse):
        run = kept_by_itself(cloud, rehearse())
        for size in cloud.sizes.values():
            size["regions"] = size["regions"] if "gpu_info" in size else ["fra1"]
        assert recovery_offers(run)[0].instance_type == "gpu-h100x1-80gb"
        cloud.sizes.clear()
        with pytest.raises(NoOfferError, match="(?s)ams3.*--from"):
            recovery_offers(run)

    def test_a_recovery_droplet_ends_itself_only_with_a_token_that_works(self, cloud, rehearse, monkeypatch):
        run = kept_by_itself(cloud, rehearse())
        assert recovery_offers(run)[0].ends_itself
        del cloud.api.tokens[cloud.machine_token]
        with pytest.raises(UsageError, match="MACHINE_DIGITALOCEAN_TOKEN is wrong"):
            recovery_offers(run)
        monkeypatch.delenv("DAYFLY_MACHINE_DIGITALOCEAN_TOKEN")
        assert not recovery_offers(run)[0].ends_itself

    def test_a_run_from_before_every_job_had_a_volume_goes_on_and_ends_with_its_old_tokens(
        self, cloud, rehearse, monkeypatch
    ):
        def without_volume(job, offers=PROVIDER.offers):
            return [one.model_copy(update={"rates": {"compute": Decimal("4.41")}}) for one in offers(job)]

        monkeypatch.setattr(PROVIDER, "offers", without_volume)
        run = at_work(rehearse())
        cloud.api.tokens[cloud.token] = {one for one in scopes.LAUNCHER if "block_storage" not in one}
        cloud.api.tokens[cloud.machine_token] = {"account:read", "droplet:delete", *READ.split()}
        cloud.droplets.destroy(cloud.droplets.only())
        assert len(run.launch().attempts) == 2
        run.record.write(attempt_key(2, HEARTBEAT), Heartbeat(at=Clock().now(), phase="saving"))
        report_unsaved(run)
        assert (run.destroy().leftovers, run.reap(), cloud.contents()) == ((), [], {})
