import itertools
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.cli.views import compare
from dayfly.errors import UsageError
from dayfly.report.compare import scores
from dayfly.report.compare.build import unit_costs
from dayfly.report.compare.model import TITLES
from dayfly.report.pages import comparison
from dayfly.spec.load import load
from dayfly.spec.model import JobSpec
from dayfly.spec.questionnaire import weights_of
from dayfly.stacks.attempts.bench_result import digests
from dayfly.stacks.prepare import past_runs
from dayfly.stacks.prepare.validate import validate_job
from tests.compare.evidence import canary, compared, example, result, spot
from tests.plan.test_decide import at
from tests.report.runs import attempt, receipt

TWO = [result("aws", 100), result("gcp", 50, hourly=4)]
YES, NO = ({"compliance": {"soc2": answer}} for answer in ("yes", "no"))


def scores_of(found, criterion):
    return {
        row.machine.provider: one.value
        for row in found.rows
        for one in row.scores
        if one.criterion == criterion
    }


def noted(found, text):
    return any(text in note for note in found.notes)


@pytest.mark.parametrize("baseline", [None, "50", "GCP", "gcp t, L4:1"])
def test_ten_dollars_at_twice_the_baseline_is_0_0833(baseline):
    found = compared(TWO, baseline=baseline, samples_per_epoch=6000)
    costs = found.rows[0].costs
    assert (str(costs.baseline_minute), str(costs.million_samples), costs.epoch) == (
        "0.0833",
        "1666.6667",
        10,
    )
    assert (costs.rework_share, costs.baseline_minute_with_rework) == (None, None)
    assert noted(found, "Rework is unknown")
    assert noted(found, "cheapest per sample is gcp")


@pytest.mark.parametrize("baseline", ["0", "-1", "nan", "inf", "verda", "1,000"])
def test_a_baseline_must_be_a_speed_or_a_row(baseline):
    with pytest.raises(UsageError, match="--baseline"):
        compared(TWO, baseline=baseline)


def test_rework_raises_the_costs_of_its_own_market_only():
    found = compared(
        [result("aws", 100, market="spot"), result("aws", 100)], [canary()], samples_per_epoch=6000
    )
    assert {row.machine.market: row.costs.epoch for row in found.rows} == {
        "on-demand": 10,
        "spot": Decimal("10.2048"),
    }
    assert (found.fallback, noted(found, "no fallback")) == (None, True)


@pytest.mark.parametrize(("minutes", "share"), [(5, None), (24 * 60, 0)])
def test_a_few_quiet_minutes_do_not_make_rework_zero(minutes, share):
    found = compared([result("aws", 100, market="spot")], [receipt(attempt(0, minutes, spot(), began=1))])
    assert (found.rows[0].costs.rework_share, noted(found, "Rework is unknown")) == (share, share is None)


def test_small_costs_keep_their_digits():
    assert f"{unit_costs(Decimal('0.5'), 6e9, 6e9, None, None).million_samples:f}" == "0.00000139"


def test_all_six_scores_and_their_total():
    answers = {
        "compliance": {"soc2": "yes", "hipaa": "no"},
        "integration": {"slurm": "yes"},
        "contract": {"sla": "no"},
    }
    runs = [canary(), receipt(attempt(0, 0, spot(hourly=8)))]
    (row,) = compared([result("aws", 100, market="spot")], runs, {"aws": answers}).rows
    expected = [5, 1.9145, 5, 2.5, 5, 5 * 0.75 * 2930 / 2990 / 2]
    assert [one.value for one in row.scores] == pytest.approx(expected, abs=1e-4)
    assert row.total == row.total_range[0] == row.total_range[1] == pytest.approx(3.8166, abs=1e-4)
    assert row.scores[1].formula == "5 x exp(-24 x 2 failures / 50 instance-hours)"


def test_a_few_quiet_minutes_earn_no_score():
    (row,) = compared([result("aws", 100, market="spot")], [receipt(attempt(0, 5, spot()))]).rows
    assert [one.value for one in row.scores] == [5, None, None, None, None, None]
    assert row.total_range == (2, 5)


@pytest.mark.parametrize("answers", [{"aws": NO}, {"gcp": YES}])
def test_a_score_that_one_lacks_is_in_nobodys_total(answers):
    found = compared(TWO, answers=answers)
    assert [row.total for row in found.rows] == [5, 2.5]
    assert list(scores_of(found, "compliance").values()).count(None) == 1
    assert noted(found, "40% of the weights")
    assert noted(found, "another could come first")


def test_a_choice_on_throughput_alone_says_so_and_names_the_row_that_lacks_evidence():
    found = compared([result("aws", 100, market="spot"), result("gcp", 50)], [canary()])
    assert noted(found, "counts reliability, regional availability, cost predictability, as")
    assert noted(found, "missing only for: gcp t, L4:1.")
    assert "\nChosen on  throughput alone (40% of the weights)" in compare.text(found)
    assert "on throughput alone" in comparison.page(found, at(0))
    assert compared(TWO, weights=scores.weights(weights_of(["throughput=100"]))).basis is None


def test_leaving_a_question_open_does_not_beat_answering_no():
    found = compared(TWO, answers={"aws": {"compliance": {"soc2": "yes", "hipaa": "no"}}, "gcp": YES})
    assert scores_of(found, "compliance") == {"aws": 2.5, "gcp": None}


def test_weights_change_the_primary():
    answers = {"aws": NO, "gcp": YES}
    heavy = scores.weights(weights_of(["compliance=50"]))
    assert compared(TWO, answers=answers).primary.startswith("aws")
    assert compared(TWO, answers=answers, weights=heavy).primary.startswith("gcp")


def test_nothing_is_chosen_on_unknowns_alone():
    found = compared(TWO, weights=scores.weights(weights_of(["compliance=100"])))
    assert (found.primary, found.spec, found.rows[0].total) == (None, None, None)


@pytest.mark.parametrize("flag", ["throughput=70", "Throughput = 70%", "throughput=0.7"])
def test_the_other_weights_divide_the_rest(flag):
    assert list(scores.weights(weights_of([flag])).values()) == [0.7, 0.1, 0.05, 0.05, 0.05, 0.05]


@given(st.lists(st.dictionaries(st.sampled_from(list(TITLES)), st.sampled_from([0, 5, 50, 100])), max_size=2))
def test_weights_add_up_to_one_or_are_refused(changes):
    try:
        given = [weights_of(f"{name}={value}" for name, value in one.items()) for one in changes]
    except UsageError as error:
        assert "add up to" in error.what or "all weights are 0" in error.what
    else:
        assert sum(scores.weights(*given).values()) == pytest.approx(1)


def test_only_like_workloads_are_compared():
    others = [
        result("verda", 900, day=1, settings={"batch": "512"}),
        result("vast", 900, day=2, workload="job:mine"),
        result("runpod", 900, more={"status": "failed", "reason": "job_failed"}),
    ]
    found = compared([*TWO, *others])
    assert set(scores_of(found, "throughput")) == {"aws", "gcp"}
    for why in ("(ran with another batch)", "(did not run this workload)", "(its run ended as job_failed)"):
        assert noted(found, why)
    assert compared([*TWO, *others], workload="mine").primary.startswith("vast")


def benched(provider, per_minute, day=0, **spec):
    more = {"job": digests(JobSpec.model_validate(spec))}
    return result(provider, per_minute, day=day, workload="job:mine", more=more)


def test_a_job_with_another_env_or_command_is_other_work():
    job = {"run": "train", "env": {"WIDTH": "512", "DEPTH": "8"}}
    found = compared(
        [
            benched("aws", 100, **job),
            benched("gcp", 50, **job | {"env": {"DEPTH": "8", "WIDTH": "512"}}),
            benched("gcp", 900, day=1, **job | {"env": {"WIDTH": "64"}}),
            benched("verda", 900, **job | {"run": "train --small"}),
        ]
    )
    assert scores_of(found, "throughput") == {"aws": 5, "gcp": 2.5}
    assert noted(found, "gcp-900-1 (ran with another env)") and noted(found, "(ran with another run)")
    assert "WIDTH" not in found.model_dump_json()


@pytest.mark.parametrize(("change", "rows"), [({"micro_batch_size": 1}, 2), ({"lora_rank": 256}, 1)])
def test_a_recipe_may_be_fitted_to_each_machine(change, rows):
    recipe = {"kind": "sft", "model": "a/b", "dataset": "c/d"}
    results = [benched("aws", 100, recipe=recipe), benched("gcp", 50, recipe=recipe | change)]
    assert len(compared(results).rows) == rows


def test_speed_is_the_median_of_recent_results_with_the_newest_software():
    old = [result("aws", 10, day=day, more={"software": {"torch": "2.0"}}) for day in range(4)]
    new = [result("aws", speed, hourly=day, day=day) for day, speed in ((5, 100), (6, 120), (7, 30))]
    found = compared([*new, *old, result("gcp", 1, more={"software": {"torch": "2.0"}})])
    row = found.rows[0]
    assert (row.samples_per_minute, row.machine.hourly_usd) == (pytest.approx(100), 7)
    assert [point.counted for point in row.history] == [False] * 4 + [True] * 3
    assert noted(found, "torch 2.0 and 2.9.0")


@pytest.mark.parametrize(("workload", "is_noted"), [("job:mine", True), ("mlp", False)])
def test_a_job_that_was_benched_at_two_commits_is_pointed_out(workload, is_noted):
    results = [result(name, 1, workload=workload, more={"commit": name}) for name in ("aws", "gcp")]
    assert noted(compared(results), "code differs") is is_noted


def test_two_hosts_are_two_rows():
    hosts = [result("ssh", 1, region=host, instance_type="ssh", gpu=None) for host in ("a", "b")]
    assert [row.label for row in compared(hosts).rows] == ["ssh, a", "ssh, b"]


MACHINES = [
    {"provider": "aws", "market": "spot"},
    {"provider": "aws", "nodes": 2},
    {"provider": "gcp", "market": "flex-start"},
    {"provider": "runpod"},
    {"provider": "verda", "gpu": "RTX PRO 6000", "gpu_count": 8},
    {"provider": "vast", "market": "spot"},
    {"provider": "local", "instance_type": "local", "gpu": None},
    {"provider": "ssh", "instance_type": "ssh", "gpu": None, "region": "me@box"},
]


def test_the_spec_lines_load_and_ask_for_what_was_measured(workdir):
    def loaded(lines, machine):
        (workdir / "job.yaml").write_text(f"{lines}\nrun: x\n")
        validate_job(job := load("job.yaml"))
        assert machine.provider in job.spec.provider
        assert (machine.nodes, machine.market in job.spec.markets) == (job.spec.nodes, True)
        assert job.spec.gpu == ((f"{machine.gpu}:{machine.gpu_count}",) if machine.gpu else ())
        return job.spec

    hosts = past_runs.host_options(one["provider"] for one in MACHINES)
    for first, second in itertools.permutations(MACHINES, 2):
        found = compared([result(per_minute=2, **first), result(per_minute=1, **second)], host_options=hosts)
        best, other = (row.machine for row in found.rows)
        assert loaded(found.spec, best).provider[0] == best.provider
        if found.fallback:
            loaded(found.spec.split("instead:")[-1].replace("# ", ""), other)


def test_a_slower_provider_that_never_failed_is_the_better_fallback():
    assert example().spec == "provider: [aws, gcp]\ngpu: L4:1\nmarket: spot"
