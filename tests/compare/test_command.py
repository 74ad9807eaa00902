"""`compare` and `placement: measured`, on a real store."""

from decimal import Decimal
from pathlib import Path

import pytest

from dayfly.plan import ranking
from dayfly.plan.speeds import Speeds, speeds_of
from dayfly.record import bench, stores
from dayfly.record.run_record import RECEIPT, RUN, RunRecord
from dayfly.record.store import Store
from dayfly.report.compare.model import Comparison
from dayfly.report.reliability import reliability
from dayfly.spec.model import JobSpec
from tests.cli.test_commands import cli as cli
from tests.compare.evidence import canary, refused, result, spot
from tests.plan.test_decide import new_run
from tests.report.runs import attempt, offer, receipt

pytestmark = pytest.mark.usefixtures("workdir")
FILE = Path("dayfly-providers.yaml")


@pytest.fixture
def store():
    store = Store(stores.local_default())
    for one in (result("aws", 100), result("gcp", 50)):
        bench.write(store, one)
    return store


def compliance(cli, *flags):
    return [row["scores"][3]["value"] for row in cli("compare", "--json", *flags).json["rows"]]


def test_with_no_results_it_says_what_to_run(cli):
    assert "dayfly bench" in cli("compare").out
    assert cli("compare", "--json").json["primary"] is None


def test_the_text_has_costs_formulas_and_the_choice(cli, store):
    out = cli("compare").out
    assert " 0.0833 " in out
    assert "5 x 50 / 100 samples a minute" in out
    assert out.endswith("Fallback   gcp t, L4:1\n\nprovider: [aws, gcp]\ngpu: L4:1\nmarket: on-demand\n")


def test_json_and_the_page_come_together(cli, store):
    found = Comparison.model_validate(
        cli("compare", "--json", "--html", "page.html", "--provider", "GCP").json
    )
    assert [row.label for row in found.rows] == [found.primary] == ["gcp t, L4:1"]
    assert found.primary in Path("page.html").read_text()


def test_refusals_are_read_from_the_records(cli, store):
    record = RunRecord(store, "run")
    record.write(RUN, new_run([spot()]).run)
    record.write(RECEIPT, receipt(refused(0, spot()), attempt(1, 2, spot())))
    (region,) = cli("compare", "--json").json["reliability"]["launches"]
    assert (region["succeeded"], region["tried"]) == (1, 2)


def test_a_damaged_result_is_skipped_aloud_and_a_machines_text_stays_text(cli, store):
    store.put("bench/bad.json", b"{")
    bench.write(store, result("vast", 70, instance_type="x\x1b[2J\nPrimary"))
    printed = cli("compare")
    assert "bad.json" in printed.err
    assert "INCOMPLETE: 1 " in printed.out
    assert "\x1b" not in printed.out
    assert printed.out.count("\nPrimary") == 1


def test_the_blank_questionnaire_claims_nothing_and_can_be_filled_in(cli, store):
    FILE.write_text("")  # as the shell does for `>`
    FILE.write_text(blank := cli("compare", "--questionnaire").out)
    assert compliance(cli) == [None, None]
    FILE.write_text(blank.replace("soc2: unknown", "SOC2: Yes").replace("gdpr: unknown", "gdpr: no"))
    assert compliance(cli) == [2.5, 2.5]


def test_flags_weigh_after_the_file(cli, store):
    Path("a.toml").write_text("[weights]\nthroughput = 0.7\n[providers.AWS.compliance]\nsoc2 = true\n")
    assert compliance(cli, "--answers", "a.toml") == [5, None]
    weights = cli("compare", "--json", "--answers", "a.toml", "--weight", "reliability=55").json["weights"]
    assert (weights["reliability"], weights["throughput"]) == (0.55, 0.35)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "providers:\n  aws:\n    compliance: {soc2: maybe}",
            ":3: providers.aws.compliance.soc2: `maybe` is not",
        ),
        ("providers:\n  aws:\n    compliance: {hippa: yes}", "Did you mean `hipaa`?"),
        ("providers:\n  aws:\n    slurm: yes", "It belongs under `integration`."),
        ("providers:\n  asw: {}", "Did you mean `aws`?"),
        ("providers:\n  aws: {}\n  AWS: {}", "given twice"),
        ("providers: [aws]", "expected each provider's name"),
        ("aws: {}", "It belongs under `providers`."),
        ("weights: {throughput: -1}", "not a weight"),
        ("", "--questionnaire"),
    ],
)
def test_a_faulty_questionnaire_is_explained(cli, text, said):
    FILE.write_text(text)
    assert said in cli("compare", expect=2).err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--weight thruput=5", "Did you mean `throughput`?"),
        ("--weight 5", "not NAME=PERCENT"),
        ("--weight throughput=90,reliability=20", "add up to 110%"),
        ("--workload mpl", "Did you mean `mlp`?"),
        ("--provider awz", "Did you mean `aws`?"),
        ("--save-time 5", "Give a unit"),
        ("--answers nowhere.yaml", "no such file"),
    ],
)
def test_a_faulty_flag_is_explained(cli, store, flags, said):
    assert said in cli("compare", *flags.split(), expect=2).err


def order(offers, results, past=None, **spec):
    spec = JobSpec(**{"run": "x", "provider": "any", "placement": "measured", "limits": {"price": 99}} | spec)
    speeds = speeds_of(spec.name, offers, results)
    speeds = speeds and Speeds(speeds.workload, speeds.by_hardware, past)
    return "".join(one.provider for one in ranking.in_order(spec, [[one] for one in offers], speeds))


OFFERS = [offer(1, "a"), offer(2, "b"), offer(Decimal("0.5"), "c")]
BENCHED = [result("a", 100), result("b", 300, hourly=50)]


@pytest.mark.parametrize("provider", ["any", ["a", "b", "c"]])
def test_a_dearer_machine_wins_by_being_faster_and_the_unmeasured_follow(provider):
    assert order(OFFERS, BENCHED, provider=provider) == "bac"
    assert order(OFFERS, [], provider=provider) == "cab"


def test_a_speed_is_not_lent_to_another_machine():
    assert order([offer(1, "a"), offer(2, "b", gpu_count=2)], BENCHED) == "ab"


def test_the_jobs_own_results_go_first_and_another_jobs_never_count():
    own = [result(name, speed, day=-1, workload="job:mine") for name, speed in (("a", 9), ("b", 10))]
    assert order(OFFERS, [*BENCHED, *own], name="mine") == "abc"
    assert order(OFFERS, own, name="other") == "cab"


def test_rework_and_traffic_count():
    alike, offers = [result("a", 100), result("b", 100)], [spot("a", 100), spot("b", 101)]
    spec = {"market": "spot", "limits": {}}
    assert order(offers, alike, **spec) == "ab"
    assert order(offers, alike, reliability([canary("a")]), **spec) == "ba"
    assert order([offer(1, "a"), offer(2, "b", staging_usd=9)], BENCHED) == "ab"


def test_the_preview_says_what_it_went_by(cli, store):
    Path("job.yaml").write_text("provider: local\nplacement: measured\noptions: {local: {rate: 6}}\nrun: x\n")
    assert "placed by price, not by measured speed" in cli("preview", "job.yaml").out
    bench.write(store, result("local", 1000, region="local", instance_type="local", gpu=None))
    assert "measured cost on `mlp`: $100.00 a million samples" in cli("preview", "job.yaml").out
    assert cli("preview", "job.yaml", "--json").json["offer"]["measured"]["million_samples_usd"] == "100.0000"
