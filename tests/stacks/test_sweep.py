import csv
import functools
import json
import os
import signal
import threading
from decimal import Decimal

import pytest

from dayfly.cli import main
from dayfly.cli.views import sweep
from dayfly.components.local import offers as local_offers
from dayfly.errors import NoOfferError, StoreError, UsageError
from dayfly.plan.sweep import exit_code
from dayfly.record import run_ids
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.stacks.commands.sweep.plan import plan_sweep
from dayfly.stacks.commands.sweep.run import Sweep, SweepReporter
from dayfly.stacks.runs.loop import Lifecycle
from tests.harness import SAVE_ON_TERM, InProcess, log_of, start_dayfly, wait_for

REPORT = 'echo "{\\"loss\\": $LR}" >>$DAYFLY_METRICS_FILE'
GRID = ["env.LR=3e-4,1e-4,2e-4"]
_PULUMI = threading.Lock()  # its SDK runs one program at a time in a process


class OneAtATime(InProcess):
    def _as_engine(self, action):
        with _PULUMI:
            super()._as_engine(action)


def in_process(record, reporter):
    return Lifecycle(record, reporter, OneAtATime(record))


def job(run="true", rate=36, **more):
    return {"provider": "local", "run": run, "options": {"local": {"rate": rate}}, **more}


@pytest.fixture
def store(home, workdir):
    return Store(Location(url=str(home / "storage")))


@pytest.fixture
def command(workdir, monkeypatch, capsys):
    """The command line, in this process."""
    monkeypatch.setattr(
        "dayfly.stacks.commands.sweep.run.Sweep", functools.partial(Sweep, lifecycle_of=in_process)
    )

    def call(spec, *arguments):
        (workdir / "job.json").write_text(json.dumps(spec))
        with pytest.raises(SystemExit) as left:
            main.main(["sweep", "job.json", "--stack", "s", "--yes", *arguments])
        return left.value.code, *capsys.readouterr()

    return call


class Scripted:
    """A run that gets no machine, and whose receipt says what the test wants."""

    def __init__(self, change, record, reporter):
        self.change, self.record, self.reporter = change, record, reporter

    def watch(self):
        return self.change(self, in_process(self.record, self.reporter)._current_receipt())


def costing(usd, **changes):
    def change(_run, receipt):
        spent = receipt.cost.model_copy(
            update=dict.fromkeys(("min_usd", "total_usd", "max_usd"), Decimal(usd))
        )
        return receipt.model_copy(update={"status": "succeeded", "cost": spent, **changes})

    return change


def swept(plan, change):
    return Sweep(plan, SweepReporter(), functools.partial(Scripted, change)).run()


@pytest.mark.slow
def test_a_sweep_ranks_its_runs_and_gives_all_the_same_files(command, store, workdir, tmp_path, monkeypatch):
    (code := workdir / "code.txt").write_text("old code\n")
    (data := tmp_path / "data.txt").write_text("old data\n")
    uploads, upload = [], Store.upload
    monkeypatch.setattr(Store, "upload", lambda *given: (uploads.append(given[1]), upload(*given)))
    script = f"cat code.txt $DAYFLY_INPUT_DIR/data; echo $LR; echo new | tee {code} {data} >/dev/null"
    spec = job(f"{script}; test $LR != 3e-4; {REPORT}", inputs={"data": str(data)})
    status, out, err = command(spec, "--grid", *GRID, "--parallel", "2", "--budget", "40", "--json")
    answer = json.loads(out)
    assert [(run["rank"], run["run_id"], run["status"], run["value"]) for run in answer["runs"]] == [
        (1, "s-2", "succeeded", 1e-4),
        (2, "s-3", "succeeded", 2e-4),
        (None, "s-1", "failed", None),
    ]
    assert status == 1
    assert "s-2 (env.LR=1e-4): succeeded, loss 0.0001" in err
    assert Decimal(answer["total_usd"]) == sum(Decimal(run["usd"]) for run in answer["runs"]) > 0
    for run in answer["runs"]:
        record = RunRecord(store, run["run_id"])
        assert f"old code\nold data\n{run['values']['env.LR']}\n" in log_of(record)
        assert record.run.spec.limits.budget == Decimal(run["budget_usd"]) < 40
        assert run["receipt"]["tags"] == {"sweep": "s"}
    assert len(uploads) == 3  # dayfly, the workdir and the input
    assert not run_ids.open_runs(store)
    assert not list(store.objects("sweeps"))
    status, _, err = command(spec, "--grid", *GRID)
    assert (status, "there is already a run `s-1`" in err) == (2, True)


def test_what_a_run_leaves_goes_to_the_next_until_none_can_be_paid_for(store):
    plan = plan_sweep(job(), ["env.N=1,2,3,4"], budget=Decimal("6.2"))
    rows, margin = swept(plan, costing(2)), plan.points[0].claim.margin
    assert [row.budget_usd + margin for row in rows[:3]] == [Decimal(n) for n in ("6.2", "4.2", "2.2")]
    assert (rows[3].status, rows[3].reason, exit_code(rows)) == ("not_run", "budget_exceeded", 4)
    assert len(store.folders("runs")) == 3


def test_the_limits_that_live_runs_have_frozen_fit_the_budget(store):
    together = threading.Barrier(3, timeout=60)

    def meet(run, receipt):
        together.wait()
        return costing(0)(run, receipt)

    plan = plan_sweep(job(limits={"budget": 50}), GRID, budget=Decimal(9), parallel=3)
    rows = swept(plan, meet)
    frozen = [RunRecord(store, row.run_id).run.spec.limits.budget for row in rows]
    assert [share + plan.points[0].claim.margin for share in frozen] == [3, 3, 3]


@pytest.mark.parametrize("error", [StoreError("the store is gone"), BaseException("its client panicked")])
def test_no_run_starts_after_one_that_may_still_bill(store, error):
    def lose(_run, _receipt):
        raise error

    rows = swept(plan_sweep(job(), GRID), lose)
    assert ([row.status for row in rows], exit_code(rows)) == (["unknown", "not_run", "not_run"], 5)


def test_a_cancel_during_the_upload_leaves_nothing(store):
    class Impatient(SweepReporter):
        def moved(self, count):
            one.cancel.set()

    one = Sweep(plan_sweep(job(), GRID), Impatient(), in_process)
    assert exit_code(one.run()) == 130
    assert not list(store.objects(""))


def test_a_grid_of_inputs_gives_each_run_its_own(store, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    plan = plan_sweep(job(), [f"inputs.data={tmp_path}/a,{tmp_path}/b", "options.local.rate=1,2"], name="s")
    assert [point.plan.cost.hourly_usd for point in plan.points] == [1, 2, 1, 2]
    swept(plan, costing(0))
    assert [store.get(f"runs/s-{n}/inputs/data/data") for n in (1, 2, 3, 4)] == [b"a", b"a", b"b", b"b"]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["--grid", "limits.duration=1h,soon"], 2, "(at the point limits.duration=soon)"),
        (["--grid", "options.local.rate=1,99", "--set", "limits.price=5"], 3, "options.local.rate=99"),
        (["--grid", "env.A=1,2", "--set", "env.A=3"], 2, "both a grid and one value"),
        (["--grid", "env.A=1,2", "--budget", "0.1"], 3, "pays for no run"),
        (["--grid", "env.A=1,2", "--budget", "-1"], 2, "--budget: `-1` is not an amount"),
        (["--grid", "env.A=1,2", "--budget", "5", "--dry-run"], 0, "$5.00"),
    ],
)
def test_every_point_is_checked_before_anything_is_made(command, home, arguments, code, said):
    status, out, err = command(job(), *arguments)
    assert status == code
    assert said in out + err
    assert not (home / "storage").exists()


def test_a_budget_is_refused_where_a_machine_cannot_end_its_bill(store, monkeypatch):
    offer = local_offers.Offer
    monkeypatch.setattr(local_offers, "Offer", lambda **fields: offer(**fields, ends_itself=False))
    with pytest.raises(UsageError, match="--allow-unattended"):
        plan_sweep(job(), GRID, budget=Decimal(5))
    assert plan_sweep(job(), GRID, budget=Decimal(5), allow_unattended=True).worst_case_usd is None


def test_a_run_starts_only_if_its_share_pays_for_the_traffic_that_it_expects(store, monkeypatch):
    offer = local_offers.Offer
    monkeypatch.setattr(local_offers, "Offer", lambda **fields: offer(**fields, egress_usd_gb=1))
    rows = swept(plan_sweep(job(), ["estimate.outputs=1GB,40GB"], budget=Decimal(20)), costing(1))
    assert [row.status for row in rows] == ["succeeded", "not_run"]
    assert plan_sweep(job(), GRID, egress_gb=7).points[0].plan.spec.estimate.outputs == 7
    with pytest.raises(NoOfferError, match="pays for no run"):
        plan_sweep(job(), GRID, budget=Decimal(20), egress_gb=40)


@pytest.mark.parametrize(
    ("form", "said"), [([], "36.00; stale: "), (["--json"], '"stale": true'), (["--csv"], "36.0000,true")]
)
def test_a_stale_price_is_flagged(command, monkeypatch, form, said):
    offer, old = local_offers.Offer, {"gpu": "L4", "price_date": "2020-01-01"}
    monkeypatch.setattr(local_offers, "Offer", lambda **fields: offer(**fields | old))
    assert said in command(job(), "--grid", *GRID, "--dry-run", *form)[1]


def test_the_users_text_stays_text(store, capsys, monkeypatch):
    monkeypatch.setattr(sweep.flags, "json", False)
    plan = plan_sweep(job(), ["env.A==1+1,[red]\x1b[2Jx"], name="s")
    rows = swept(plan, costing(1, metrics={"gain": -2.0}))
    sweep.print_results(plan, rows, "gain", "max", as_csv=True)
    assert list(csv.reader(capsys.readouterr().out.splitlines()))[:2] == [
        ["rank", "run_id", "env.A", "status", "reason", "gain", "usd"],
        ["1", "s-1", "'=1+1", "succeeded", "", "-2.0", "1"],
    ]
    sweep.print_results(plan, rows, "gian", "max", as_csv=False)
    assert "Did you mean `gain`?" in capsys.readouterr().out
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with sweep.Board(plan, "gain", to_stderr=False) as board:
        board.rows(rows)
    drawn = capsys.readouterr().out
    assert "POINT" in drawn
    assert "[red]x" in drawn
    assert "\x1b[2J" not in drawn


@pytest.mark.slow
def test_ctrl_c_tears_every_run_down_and_starts_no_more(store, workdir, home, tmp_path):
    script = f"{SAVE_ON_TERM}; {REPORT}; touch {tmp_path}/began-$LR; sleep 900 & wait"
    (workdir / "job.json").write_text(json.dumps(job(script, rate=3.6)))
    options = "--parallel", "2", "--budget", "5", "--stack", "s", "--yes", "--json"
    process = start_dayfly("sweep", "job.json", "--grid", *GRID, *options)
    wait_for(lambda: len(list(tmp_path.glob("began-*"))) == 2 or process.poll() is not None)
    os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 130, err
    runs = json.loads(out)["runs"]
    assert [(run["run_id"], run["status"]) for run in runs] == [
        ("s-2", "cancelled"),
        ("s-1", "cancelled"),
        (None, "not_run"),
    ]
    assert all(run["receipt"]["artifacts"][0]["path"] == "saved" for run in runs[:2])
    assert not run_ids.open_runs(store)
    assert not list(store.objects("sweeps"))
    assert not list(home.glob("machines/*/"))
    assert not list(home.glob("state/.pulumi/stacks/*/*.json"))
