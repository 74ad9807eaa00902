"""What a policy refuses and what it narrows, on every way to a machine."""

import contextlib
import json
from decimal import Decimal
from pathlib import Path

import pytest

import dayfly.stacks
from dayfly.cli.main import main
from dayfly.errors import NoOfferError
from dayfly.plan.decide import after_ends
from dayfly.plan.policy import PolicyError
from dayfly.record.run_record import RunState
from dayfly.spec.load import load
from dayfly.spec.policy import NAME
from dayfly.stacks import TrainingJob
from dayfly.stacks.commands import resume
from dayfly.stacks.commands.sweep.plan import plan_sweep
from dayfly.stacks.prepare.plan import check_policy, make_plan, review_plan
from tests.clouds.kit.inprocess import Stack
from tests.harness import Rehearsal

pytestmark = pytest.mark.usefixtures("workdir")
KEY = "arn:aws:kms:eu-north-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab"
STORE = {"url": "s3://records", "region": "eu-north-1"}
CLOUD = {"provider": "aws", "gpu": "L4", "storage": STORE, "run": "true"}
LOCAL = {"provider": "local", "run": "true", "limits": {"duration": "1h"}, "options": {"local": {"rate": 2}}}


@contextlib.contextmanager
def refused_by(rule, naming=""):
    with pytest.raises(PolicyError) as caught:
        yield
    assert rule in {breach.rule for breach in caught.value.breaches} and caught.value.exit_code == 2
    assert naming in str(caught.value)


def rules(file=NAME, **given):
    Path(file).write_text(json.dumps(given))


def reviewed(**changes):
    return review_plan(load(CLOUD | changes), offline=True)


@pytest.mark.parametrize(
    ("rule", "allowed", "bad", "value", "good"),
    [
        ("providers", ["aws"], {"provider": ["aws", "verda"]}, "the provider is verda", {}),
        ("regions", ["eu-north-1"], {"regions": ["us-east-1"]}, "has us-east-1", {"regions": "eu-north-1"}),
        ("regions", ["eu-north-1"], {"storage": STORE | {"region": "us-east-1"}}, "is in us-east-1", {}),
        ("regions", ["eu-north-1"], {"provider": "digitalocean", "gpu": "L40S"}, "in tor1", {}),
        ("gpus", ["L4", "A100"], {"gpu": ["L4", "H100"]}, "has H100:1", {"gpu": "A100-40GB:8"}),
        ("gpus", ["L4:4"], {"gpu": "L4:8"}, "has L4:8", {"gpu": "L4:4"}),
        ("gpus", ["L4", "MI300X"], {"gpu": "48GB+"}, "(1x L40S)", {"gpu": "24GB+"}),
        ("max_price", 1, {"limits": {"price": "1.01"}}, "limits.price is $1.01", {"limits": {"price": 1}}),
        ("max_price", 0.81, {}, "costs $0.8208 an hour", {"market": "spot"}),
        ("max_budget", 5, {"limits": {"budget": 6}}, "limits.budget is $6", {"limits": {"budget": 5}}),
        ("max_budget", 5, {}, "with no limits.budget the worst case is $2", {"limits": {"duration": "4h"}}),
        ("max_duration", "6h", {}, "limits.duration is 1d by default", {"limits": {"duration": "6h"}}),
        ("require_tags", ["team"], {"tags": {"team": " "}}, "`team` has no value", {"tags": {"team": "ml"}}),
        ("require_self_teardown", True, {"provider": "verda", "gpu": "H100"}, "on verda cannot end", {}),
    ],
)
def test_each_rule_names_itself_and_the_value_and_lets_a_good_job_pass(rule, allowed, bad, value, good):
    rules(**{rule: allowed})
    plan = reviewed(**bad)
    (breach,) = plan.breaches
    assert (breach.rule, breach.file) == (rule, f"{NAME}:1") and value in breach.value
    assert plan.cost.hourly_usd > 0
    with refused_by(rule):
        plan.preflight()
    assert reviewed(**good).breaches == ()


def test_a_customer_key_is_wanted_for_both_the_bucket_and_the_volume():
    rules(require_customer_key=True)
    volume = {"regions": "eu-north-1", "options": {"aws": {"KMS_KEY": KEY}}}
    bucket = {"storage": STORE | {"kms_key": KEY}}
    assert [one.hint for one in reviewed(**volume).breaches] == ["Set `storage.kms_key`."]
    assert [one.hint for one in reviewed(**bucket).breaches] == ["Set `options.aws.kms_key`."]
    assert "verda takes no customer key" in reviewed(**bucket, provider="verda", gpu="H100").breaches[0].value
    plan = reviewed(**volume, **bucket, provider="any")
    assert (plan.breaches, list(plan.found)) == ((), ["aws"])


def test_what_a_job_leaves_open_is_narrowed_for_every_fallback():
    wide = {"provider": "any", "gpu": "24GB+", "limits": {"price": 6}}
    assert len({(one.provider, one.region, one.gpu) for one in reviewed(**wide).offers}) > 4
    rules(providers=["aws", "verda"], regions=["EU-NORTH-1", "fin-02"], gpus=["L4", "H100"])
    plan = reviewed(**wide)
    assert {(one.provider, one.region, one.gpu) for offers in plan.found.values() for one in offers} == {
        ("aws", "eu-north-1", "L4"),
        ("verda", "FIN-02", "H100"),
    }
    assert (plan.breaches, plan.spec.regions) == ((), ())


def test_a_fallback_in_breach_is_passed_over_aloud_and_no_offer_at_all_is_no_breach():
    rules(require_self_teardown=True)
    plan = reviewed(provider=["verda", "aws"], gpu="H100")
    assert {one.provider for one in plan.offers} == {"aws"} and "require_self_teardown" in plan.notes[0]
    with pytest.raises(NoOfferError):
        reviewed(gpu="RTX 3090")


def test_two_policies_that_share_no_region_allow_none(workdir):
    rules(regions=["eu-north-1"])
    rules(workdir.parent / NAME, regions=["us-east-1"])
    assert any(one.value.startswith("the offer is") for one in reviewed().breaches)


def test_a_store_is_where_its_address_says_and_never_where_a_default_does(minio, monkeypatch):
    rules(regions=["us-east-1", "fra1"])
    spaces = {"url": "s3://b", "endpoint": "https://nyc3.digitaloceanspaces.com", "region": "us-east-1"}
    with refused_by("regions", "nyc3"):
        check_policy(load(LOCAL | {"storage": spaces}))
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    silent = {"url": f"s3://{minio.new_bucket()}", "endpoint": minio.endpoint}
    with refused_by("regions", "not known"):
        make_plan(load(LOCAL | {"storage": silent}))
    notes = make_plan(load(LOCAL | {"storage": silent | {"region": "fra1"}})).notes
    assert "on trust" in notes[0] and "your own machine" in notes[1]


@pytest.mark.parametrize(
    "command", ["run -y", "up -y", "preview", "validate", "check", "sweep -y --grid env.A=1,2"]
)
def test_a_command_exits_2_and_creates_nothing(command, workdir, home, capsys):
    (workdir / "job.json").write_text(json.dumps(LOCAL))
    rules(max_duration="2h")
    rules("strict.yaml", max_duration="30m")
    with pytest.raises(SystemExit) as caught:
        main([*command.split(), "job.json", "--policy", "strict.yaml"])
    assert caught.value.code == 2 and not home.exists()
    assert "limits.duration is 1h, against `max_duration: 30m` (strict.yaml:1)" in capsys.readouterr().err


def test_the_python_api_refuses_too(home):
    rules("strict.yaml", max_price=0)
    with refused_by("max_price", "$2.00"):
        dayfly.stacks.run(LOCAL, policy="strict.yaml")
    assert not home.exists()


def test_a_sweep_is_judged_at_every_point_and_as_a_whole():
    rules(max_price=3, max_budget=5)
    with refused_by("max_price", "options.local.rate=4"):
        plan_sweep(LOCAL, ["options.local.rate=1,4"])
    assert plan_sweep(LOCAL, ["env.A=1,2"]).points[1].plan.policies
    with refused_by("max_budget", "$6.00"):
        plan_sweep(LOCAL, ["env.A=1,2,3"])
    with refused_by("max_budget", "--budget"):
        plan_sweep(LOCAL, ["env.A=1,2"], budget=Decimal(6))
    assert plan_sweep(LOCAL, ["env.A=1,2,3"], {"limits.duration": "9h"}, budget=Decimal(5)).budget == 5


def test_a_run_with_no_budget_of_its_own_is_held_to_the_policys():
    rules(max_budget=2)
    run = Rehearsal(LOCAL).record.run
    assert after_ends(RunState(run)).seconds == 3600
    dearer = run.offers[0].model_copy(update={"rates": {"compute": Decimal(4)}})
    launch = after_ends(RunState(run.model_copy(update={"offers": (dearer,)})))
    assert (launch.seconds, launch.limit) == (1800, "budget_exceeded")


@pytest.mark.slow
def test_a_resumed_run_is_bound_by_the_recorded_policy_and_by_todays(workdir):
    rules(max_price=3)
    old = Rehearsal(LOCAL | {"run": "echo 1 >$DAYFLY_CHECKPOINT_DIR/step-1; sleep 0.1; exit 1"})
    assert old.watch().reason == "job_failed"
    (workdir / NAME).unlink()
    dearer = {"options.local.rate": 4}
    with refused_by("max_price", "--policy"):
        resume.plan_resume(old.record, dearer)
    rules("looser.yaml", max_price=4)
    assert resume.plan_resume(old.record, dearer, "looser.yaml").cost.hourly_usd == 4
    rules(require_tags=["team"])
    with refused_by("require_tags"):
        resume.plan_resume(old.record, {})
    assert len(resume.plan_resume(old.record, {"tags.team": "ml"}).policies) == 2


def test_a_new_rule_stops_the_components_next_run_but_not_its_open_one(workdir, tmp_path, home):
    stack, file = Stack(name="demo"), tmp_path / "rules.yaml"

    def program():
        TrainingJob("job", LOCAL | {"run": "sleep 600"}, wait=False, policy=file)

    rules(file, max_price=2)
    stack.up(program)
    frozen = json.loads((home / "storage/runs/demo-job/run.json").read_text())
    assert frozen["policies"][0]["rules"]["max_price"] == "2"
    rules(file, max_price=1)
    stack.up(program)
    stack.destroy()
    with pytest.raises(Exception, match="max_price: 1"):
        stack.up(program)
    assert [path.name for path in home.glob("storage/runs/*")] == ["demo-job"]
