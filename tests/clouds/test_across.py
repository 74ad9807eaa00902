"""One job over several providers: which is chosen, and how a run moves from one to the next."""

import json
import uuid
from dataclasses import replace
from decimal import Decimal

import pytest

import dayfly.stacks
from dayfly.cli.main import main
from dayfly.cli.views.plan import plan_text, recovery_text
from dayfly.components.verda import api as verda_api
from dayfly.errors import NoOfferError, StillBillingError, UsageError
from dayfly.market.cost import format_usd
from dayfly.record.formats import Heartbeat, now
from dayfly.record.run_record import HEARTBEAT, RUN, RunRecord, attempt_key
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.reporter import Clock
from dayfly.stacks.runs.loop import Lifecycle
from tests.clouds.aws.emulator import Aws
from tests.clouds.kit.guests import NoBoot
from tests.clouds.kit.inprocess import Stack, StepFailed
from tests.clouds.runpod.emulator import RunPod
from tests.clouds.verda.emulator import Verda
from tests.harness import Rehearsal


@pytest.fixture(scope="module")
def store(minio):
    return minio.new_bucket(), *minio.new_user("*")


@pytest.fixture
def verda(monkeypatch):
    with Verda(NoBoot(), clock=lambda: Clock().now().timestamp()) as cloud:
        for name, value in cloud.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(verda_api, "pause", lambda seconds: Clock().sleep(seconds))
        yield cloud


@pytest.fixture
def runpod(monkeypatch):
    with RunPod(NoBoot(), clock=lambda: Clock().now().timestamp()) as cloud:
        monkeypatch.setenv("RUNPOD_API_BASE_URL", cloud.url)
        monkeypatch.setenv("RUNPOD_API_KEY", cloud.new_key())
        yield cloud


@pytest.fixture
def job(verda, runpod, minio, store, workdir, monkeypatch):
    monkeypatch.setenv("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", store[1])
    monkeypatch.setenv("DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY", store[2])
    storage = {
        "url": f"s3://{store[0]}/{uuid.uuid4().hex}",
        "endpoint": minio.endpoint,
        "region": "us-east-1",
    }
    return {"provider": "any", "gpu": "H100", "storage": storage, "run": "true", "limits": {"queue": "0s"}}


@pytest.fixture
def aws(minio):
    with Aws(minio, NoBoot()) as cloud:
        yield cloud


def set_prices(verda, usd):
    verda.shop.prices = dict.fromkeys(verda.shop.prices, Decimal(usd))


@pytest.mark.parametrize(("verda_usd", "chosen"), [("0.5", "verda"), ("50", "runpod")])
def test_any_takes_the_cheapest_that_has_credentials(job, verda, aws, verda_usd, chosen):
    set_prices(verda, verda_usd)
    plan = make_plan(load(job))
    assert {offer.provider for offer in plan.offers} == {chosen}
    assert [note.split()[0] for note in plan.notes if "no credentials" in note] == [
        "digitalocean",
        "gcp",
        "vast",
    ]


def test_the_preview_shows_the_choice_and_the_next_few_with_what_each_would_cost(job, aws, workdir, capsys):
    spec = job | {"limits": {"price": 99}, "estimate": {"duration": "2h"}}
    (workdir / "job.json").write_text(json.dumps(spec))
    with pytest.raises(SystemExit, match="0"):
        main(["preview", "job.json", "--json"])
    shown = json.loads(capsys.readouterr().out)
    costs = [Decimal(offer["estimate_usd"]) for offer in (shown["offer"], *shown["fallbacks"])]
    assert costs == sorted(costs) and {"verda", "runpod"} <= {one["provider"] for one in shown["fallbacks"]}
    with pytest.raises(SystemExit, match="0"):
        main(["preview", "job.json"])
    text = capsys.readouterr().out
    first, *others = map(format_usd, costs[:4])
    assert f"${first} all in, for 2h" in text and all(f"${usd} all in" in text for usd in others)


def test_inputs_in_an_amazon_bucket_cost_their_way_out_to_another_cloud(job, aws, minio):
    bucket = minio.new_bucket()
    minio.client().put_object(Bucket=bucket, Key="set", Body=bytes(2**24))
    spec = job | {"provider": "verda", "storage": {"url": f"s3://{bucket}/runs", "region": "us-east-1"}}
    offer = make_plan(load(spec | {"inputs": {"data": f"s3://{bucket}/set"}})).offers[0]
    assert offer.staging_usd == Decimal("0.0014")  # a 64th of a GB at $0.09


def test_any_says_why_no_provider_can_run_the_job(job, aws):
    with pytest.raises(
        NoOfferError, match="aws costs at least.*no credentials for gcp.*verda costs at least"
    ):
        make_plan(load(job | {"limits": {"price": "0.01"}}))
    with pytest.raises(UsageError, match="placement: cheapest"):
        make_plan(load(job | {"provider": ["any", "aws"]}))
    with pytest.raises(UsageError, match="a rented machine cannot reach a folder"):
        make_plan(load(job | {"storage": "here"}))


def test_a_preview_says_what_its_figures_leave_out(job):
    plan = make_plan(load(job | {"provider": "verda"}))
    old = plan.offers[0].model_copy(update={"egress_usd_gb": Decimal(1), "price_date": "2020-01-01"})
    for offer, warns in ((plan.offers[0], False), (old, True)):
        text = plan_text(replace(plan, offers=(offer,)))
        assert ["GB sent to" in text, "stale" in text, "stale" in recovery_text([offer], 60)] == [warns] * 3


def test_a_preview_says_when_the_budget_cannot_pay_for_the_estimate(job):
    for budget, is_cut in ((2, True), (200, False)):
        spec = job | {"provider": "verda", "limits": {"budget": budget}, "estimate": {"outputs": "1GB"}}
        plan = make_plan(load(spec))
        dear = plan.offers[0].model_copy(update={"egress_usd_gb": Decimal(3)})
        assert ("the budget is too small" in plan_text(replace(plan, offers=(dear,)))) == is_cut


def test_a_provider_with_wrong_credentials_is_passed_over_with_a_note(job, monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", "expired")
    plan = make_plan(load(job | {"provider": ["runpod", "verda"]})).preflight()
    assert {offer.provider for offer in plan.offers} == {"verda"}
    assert [note.split(":")[0] for note in plan.notes] == ["runpod is passed over"]


@pytest.mark.parametrize("trouble", ["capacity_unavailable", "credentials_rejected"])
@pytest.mark.slow
def test_a_reclaimed_run_goes_on_at_the_next_provider(
    job, verda, runpod, monkeypatch, skipping_clock, trouble
):
    run = Rehearsal(job | {"provider": ["verda", "runpod"], "market": "spot-or-on-demand"})
    run.launch()
    run.record.write(attempt_key(1, HEARTBEAT), Heartbeat(at=now(), phase="running"))
    verda.instances.evict(verda.instances.last)
    with monkeypatch.context() as patch:
        if trouble == "capacity_unavailable":
            verda.shop.stock.clear()
        else:
            patch.delenv("DAYFLY_MACHINE_VERDA_CLIENT_SECRET")
        receipt = run.launch()
    assert [(line.provider, line.reason) for line in receipt.attempts] == [
        ("verda", "provider_reclaimed"),
        ("runpod", None),
    ]
    assert {passed.reason for passed in receipt.passed_over} == {trouble}
    assert run.destroy().leftovers == () and not verda.everything() and not runpod.meter.billing()


NEEDED = "DAYFLY_MACHINE_VERDA_CLIENT_ID and DAYFLY_MACHINE_VERDA_CLIENT_SECRET"


@pytest.fixture
def unattended(job, monkeypatch):
    """A job on Verda, whose machine gets no credential to end its bill."""
    for name in NEEDED.split(" and "):
        monkeypatch.delenv(name)
    return job | {"provider": "verda", "market": "spot"}


def exit_of(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(arguments))
    return ended.value.code


@pytest.mark.parametrize("command", ["run", "up", "sweep --grid env.A=1,2", "bench", "bench --detach"])
def test_no_command_starts_a_machine_that_cannot_end_its_bill(unattended, verda, workdir, capsys, command):
    (workdir / "job.json").write_text(json.dumps(unattended))
    assert exit_of(*command.split(), "job.json", "--yes") == 2
    said = capsys.readouterr().err
    assert f"Set {NEEDED}" in said and "--allow-unattended" in said and not verda.everything()


def test_check_fails_where_a_launch_would_be_refused(unattended, workdir, capsys):
    (workdir / "job.json").write_text(json.dumps(unattended))
    assert exit_of("check", "job.json") and f"Set {NEEDED}" in capsys.readouterr().out


@pytest.mark.slow
def test_python_and_pulumi_start_such_a_machine_only_if_allowed(unattended, verda, skipping_clock):
    with pytest.raises(UsageError, match=NEEDED):
        dayfly.stacks.run(unattended)
    with pytest.raises(StepFailed, match=NEEDED):
        Stack().up(lambda: dayfly.stacks.TrainingJob("job", unattended))
    assert not verda.everything()
    stack = Stack()
    stack.up(lambda: dayfly.stacks.TrainingJob("job", unattended, wait=False, allow_unattended=True))
    assert verda.meter.billing()
    stack.destroy()


@pytest.mark.parametrize("allowed", [False, True])
def test_such_a_provider_is_a_fallback_only_if_allowed(unattended, allowed):
    job = unattended | {"provider": ["runpod", "verda"], "market": "on-demand"}
    plan = make_plan(load(job)).preflight(allowed)
    assert ("verda" in plan.first_offers, plan.cost.worst_case_usd == "unbounded") == (allowed, allowed)
    assert any(NEEDED in note for note in plan.notes) != allowed
    assert f"without {NEEDED}, verda is used only" in plan_text(make_plan(load(job)))


@pytest.mark.slow
def test_a_relaunch_needs_the_consent_of_the_launch_or_its_own(unattended, verda, skipping_clock):
    run = Rehearsal(unattended, allow_unattended=True)

    def evict():
        run.record.write(attempt_key(run.request.attempt_id, HEARTBEAT), Heartbeat(at=now(), phase="running"))
        verda.instances.evict(verda.instances.last)

    run.launch()
    evict()
    assert len(run.launch().attempts) == 2
    evict()
    run.record.write(RUN, run.record.run.model_copy(update={"allow_unattended": False}))  # as format 1 has it
    record = RunRecord(run.record.store, run.record.run_id)
    with pytest.raises(StillBillingError, match=NEEDED):
        Lifecycle(record, run.heard, run.engine).launch()
    assert len(record.requests()) == 2 and not verda.meter.billing()
    assert len(Lifecycle(record, run.heard, run.engine, allow_unattended=True).launch().attempts) == 3
    assert run.destroy().leftovers == ()
