"""The policy pack, and plain Pulumi under a policy."""

import json
import subprocess

import pytest

from dayfly.record.formats import Owner
from dayfly.spec.load import load
from dayfly.spec.policy import NAME
from dayfly.stacks.policy_pack import violations
from dayfly.stacks.prepare.plan import review_plan
from dayfly.stacks.resources import RunRequest
from tests.harness import dayfly


def test_the_pack_judges_every_fallback_and_never_passes_for_want_of_rules(workdir):
    job = {"gpu": "L4", "storage": {"url": "s3://b", "region": "us-east-1"}, "run": "true"}
    plan = review_plan(load(job), offline=True)
    owner = Owner(project="p", stack="s", name="job")
    request = RunRequest(spec=plan.spec, offers=plan.offers, owner=owner).model_dump_json()
    assert plan.offers[0].hourly_usd < 0.83 and violations(request, {"max_price": 5.0}) == []
    (dearer,) = violations(request, {"max_price": 0.83})
    assert "against `max_price: 0.83` (--policy-pack-config)" in dearer
    assert "the worst case is" in violations(request, {"max_budget": 1})[0]
    assert "Did you mean `max_price`?" in violations(request, {"max_prise": 5})[0]
    assert "no rules" in violations(request, {})[0]
    (workdir / NAME).write_text("require_tags: [team]")
    assert "require_tags" in violations(request, {"max_price": 5})[0]


@pytest.mark.engine
@pytest.mark.slow
def test_the_engine_refuses_by_the_program_and_by_the_pack_and_then_trains(
    workdir, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")

    def pulumi(*arguments, passes=True):
        done = subprocess.run(
            ["pulumi", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert (done.returncode == 0) == passes, done.stdout + done.stderr
        return done.stdout + done.stderr

    dayfly("init")
    up, pack = ("up", "--yes", "--skip-preview"), ("--policy-pack", dayfly("policy-pack").stdout.strip())
    (workdir / NAME).write_text("providers: [aws]")
    (workdir / "loose.yaml").write_text("max_price: 100")
    pulumi("stack", "init", "demo")
    refusal = "the provider is local, against `providers: [aws]`"
    assert refusal in pulumi(*up, passes=False)

    pulumi("config", "set", "policy", "loose.yaml")
    said = pulumi(*up, *pack, passes=False)
    assert refusal in said and "mandatory" in said and not home.exists()

    (workdir / NAME).write_text("providers: [local]")
    (config := tmp_path / "config.json").write_text(json.dumps({"training-job": {"max_duration": "1s"}}))
    said = pulumi("preview", *pack, "--policy-pack-config", config, passes=False)
    assert "against `max_duration: 1s` (--policy-pack-config)" in said

    pulumi(*up, *pack)
    assert pulumi("stack", "output", "status").strip() == "succeeded"
    (workdir / NAME).write_text("not a policy")
    pulumi("destroy", "--yes", "--skip-preview")
    assert (home / "storage/runs/demo/closed.json").exists()
