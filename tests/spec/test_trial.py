from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayfly.errors import NoOfferError
from dayfly.plan.receipt import exit_code
from dayfly.spec import trial
from dayfly.spec.load import as_written, load
from dayfly.stacks.prepare.plan import review_plan
from tests.harness import Rehearsal

ON = {"trial.enabled": True}
RECIPE = {"kind": "sft", "model": "m", "dataset": "d"}


def test_a_trial_is_small_cheap_and_tagged():
    spec = as_written({"recipe": RECIPE, "tags": {"team": "a"}}, ON).spec
    assert (spec.recipe.max_steps, spec.recipe.max_rows, trial.cutoff(spec)) == (10, 64, None)
    assert (spec.limits.budget, spec.limits.duration, spec.limits.attempts) == (Decimal(1), 1200, 2)
    assert spec.tags == {"team": "a", "trial": "true"}


def test_its_settings_do_nothing_without_the_flag():
    spec = as_written({"run": "x", "trial": {"budget": 3}}).spec
    assert (spec.limits.budget, spec.tags, trial.variables(spec), trial.cutoff(spec)) == (None, {}, {}, None)


@settings(max_examples=30)
@given(st.lists(st.integers(2, 1000), min_size=9, max_size=9))
def test_it_never_loosens_anything(numbers):
    budget, seconds, attempts, steps, rows, *own = numbers
    job = {
        "limits": {"budget": budget, "duration": f"{seconds}s", "attempts": attempts, "price": 2},
        "recipe": RECIPE | {"max_steps": steps, "max_rows": rows},
        "trial": {"budget": own[0], "duration": f"{own[1]}s", "max_steps": own[2], "max_rows": own[3]},
    }
    spec = as_written(job, ON).spec
    got = spec.limits.budget, spec.limits.duration, spec.recipe.max_steps, spec.recipe.max_rows
    assert got == tuple(map(min, (budget, seconds, steps, rows), own))
    assert (spec.limits.attempts, spec.limits.price) == (2, 2) and trial.applied(spec) == spec


@pytest.mark.parametrize(("gpu", "warned"), [("L4", False), ("H100:8", True)])
def test_the_plan_warns_if_the_budget_would_not_boot_the_machine(workdir, gpu, warned):
    job = load({"run": "x", "gpu": gpu, "storage": {"url": "s3://b", "region": "us-east-1"}}, ON)
    plan = review_plan(job, offline=True)
    assert any("trial.budget" in note for note in plan.notes) == warned
    assert plan.cost.worst_case_usd <= 1


def test_a_budget_that_is_too_small_for_the_nodes_is_named_by_the_key_that_raises_it(workdir):
    job = {"run": "x", "gpu": "H100:8", "nodes": 2, "storage": {"url": "s3://b", "region": "us-east-1"}}
    for key, more in (("trial", {}), ("limits", {"limits.budget": 0.5})):
        with pytest.raises(NoOfferError, match=f"{key}.budget does not pay"):
            review_plan(load(job, ON | more), offline=True)
    plan = review_plan(load(job, ON | {"trial.budget": 5}), offline=True)
    assert "of these 2 nodes" in plan.notes[-1] and plan.cost.worst_case_usd <= 5


@pytest.mark.slow
def test_a_trial_that_runs_out_of_time_names_its_own_limit(workdir):
    job = {"provider": "local", "run": "sleep 600", "trial": {"enabled": True, "duration": "8s"}}
    receipt = Rehearsal(job).watch()
    assert (exit_code(receipt), receipt.detail) == (4, "trial.duration is reached")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "run", "code", "says"),
    [
        ("sleep 1.5", "sleep 600", 0, "the trial has passed: the job still ran after 1s"),
        ("true", "exit 3", 1, "exited with code 3"),
    ],
)
def test_a_script_passes_by_lasting_until_the_cutoff(workdir, setup, run, code, says):
    first = "echo $DAYFLY_TRIAL $DAYFLY_TRIAL_STEPS $DAYFLY_TRIAL_ROWS; touch $DAYFLY_OUTPUT_DIR/out"
    spec = {"provider": "local", "setup": setup, "run": [first, run]}
    job = Rehearsal(spec | {"trial": {"enabled": True, "cutoff": "1s"}})
    receipt = job.watch()
    assert exit_code(receipt) == code and says in receipt.detail and "1 10 64\n" in job.log()
    assert ([one.path for one in receipt.artifacts], receipt.tags) == (["out"], {"trial": "true"})
