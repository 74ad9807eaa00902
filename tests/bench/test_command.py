import json
import os
import signal
from decimal import Decimal

import pytest

from dayfly.cli import main
from dayfly.components.local import offers as local_offers
from dayfly.record import bench, run_ids
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.report.reliability import SAVE_METRIC
from dayfly.spec.model import Location
from dayfly.stacks.commands.bench.plan import Request, built_in, plan_bench
from dayfly.stacks.commands.sweep.run import Sweep
from dayfly.trainer.agent.job import environment
from dayfly.trainer.agent.machine import Machine
from tests.bench.made import result
from tests.harness import dayfly, log_of, wait_for
from tests.stacks.test_sweep import OneAtATime

QUICK = [f"--set=bench.{one}" for one in ("steps=4", "warmup=2", "repeats=2", "transfer_mb=1")]
QUICK.append("--set=env.OMP_NUM_THREADS=1")  # two threads crawl on a busy computer
NO_TORCH = "echo 'raise ImportError' >$(echo $VIRTUAL_ENV/lib/*/site-packages)/torch.py"
# Saves only after step 10, and logs every other step.
TRAIN = """
import json, os, pathlib, time
saved = pathlib.Path(os.environ["DAYFLY_CHECKPOINT_DIR"], "step-10")
for step in range(11 if saved.exists() else 1, 10**6):
    time.sleep(float(os.environ["PAUSE"]))
    if step == 10:
        saved.write_text("weights")
    if step % 2 == 0:
        with open(os.environ["DAYFLY_METRICS_FILE"], "a") as file:
            print(json.dumps({"step": step}), file=file)
"""


@pytest.fixture
def store(home, workdir):
    return Store(Location(url=str(home / "storage")))


@pytest.fixture
def command(workdir, monkeypatch, capsys):
    """The command line, in this process."""

    def sweep(plan, reporter, kind):
        return Sweep(plan, reporter, lambda record, voice: kind(record, voice, OneAtATime(record)))

    def call(*arguments, expect=0):
        with pytest.raises(SystemExit) as left:
            main.main(["bench", "--yes", *arguments])
        out, err = capsys.readouterr()
        assert left.value.code == expect, out + err
        return json.loads(out) if "--json" in arguments else out + err

    monkeypatch.setattr("dayfly.stacks.commands.bench.run.Sweep", sweep)
    return call


@pytest.fixture
def job(workdir):
    (workdir / "train.py").write_text(TRAIN)
    spec = {"name": "mine", "provider": "local", "setup": NO_TORCH, "run": "python train.py"}
    spec |= {"env": {"PAUSE": 0.02}, "bench": {"duration": "2s", "transfer_mb": 1}}
    (workdir / "job.json").write_text(json.dumps(spec))
    return "job.json"


def planned(tmp_path, request, **options):
    (empty := tmp_path / "empty").mkdir(exist_ok=True)
    return plan_bench(request, request.job or built_in(empty), preflight=False, **options)


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["--gpu", "L4"], 2, "--gpu needs providers"),
        (["--provider", "local,asw"], 2, "Did you mean `aws`"),
        (["--provider", "local,any"], 2, "cannot be part of a list"),
        (["--provider", "aws"], 2, "needs a `gpu`"),
        (["--canary", "72"], 2, "--canary: `72` is not a duration"),
        (["--canary", "0s"], 2, "too short"),
        (["--canary", "1h", "--check"], 2, "exclude each other"),
        (["--canary", "1h", "--set", "limits.duration=2h"], 2, "--canary gives the duration"),
        (["--interrupt", "--set", "limits.attempts=1"], 2, "needs a second attempt"),
        (["--set", "bench.kind=canary"], 2, "sets `bench.kind` itself"),
        (["--set", "bench.workloads=mlp,transfomer"], 2, "Did you mean `transformer`"),
        (["--set", "options.local.rate=36", "--budget", "0.1"], 3, "pays for no run"),
        (["--detach", "--grid", "env.A=1,2"], 2, "must take turns"),
        (["--set", "options.local.rate=36", "--budget", "5", "--dry-run"], 0, "$5.00"),
        (["missing.yaml"], 2, "no such file"),
    ],
)
def test_all_is_checked_before_anything_is_made(command, home, arguments, code, said):
    assert said in command(*arguments, expect=code)
    assert not (home / "storage").exists()


def test_a_result_that_outlived_its_run_is_not_overwritten(command, store):
    bench.write(store, result(1, 100))
    assert "already a result of a run `r-1`" in command("--stack", "r", expect=2)


def test_nothing_is_left_unwatched_that_cannot_end_its_bill(command, monkeypatch):
    offer = local_offers.Offer
    monkeypatch.setattr(local_offers, "Offer", lambda **fields: offer(**fields, ends_itself=False))
    assert "--allow-unattended" in command("--canary", "72h", "--detach", expect=2)


def test_each_gpu_gets_a_short_run_that_uploads_nothing_and_one_computer_takes_turns(tmp_path, workdir):
    (workdir / "private.txt").touch()
    plan = planned(tmp_path, Request(overrides={"provider": ["local"], "gpu": ["L4", "H100"]}))
    assert [point.plan.spec.gpu for point in plan.points] == [("L4:1",), ("H100:1",)]
    first = plan.points[0].plan
    assert (plan.parallel, first.contents.workdir.files, first.spec.limits.duration) == (1, {}, 1800)
    assert first.spec.tags == {"bench": plan.name, "bench-kind": "speed"}


def test_a_canary_is_on_spot_and_outlasts_reclaims(tmp_path, workdir):
    spec = planned(tmp_path, Request(canary_seconds=72 * 3600)).points[0].plan.spec
    assert (spec.market, spec.limits.duration, spec.limits.attempts) == ("spot", 72 * 3600, 1000)


def test_a_rented_machine_installs_the_pinned_torch_before_its_probe(tmp_path, workdir):
    plan = planned(tmp_path, Request()).points[0].plan
    steps = environment._in_venv(plan.spec, plan.offers[0], Machine(tmp_path), {}, {}, reuse_packages=False)
    assert [step.name for step in steps[-3:]] == ["installing the recipe", environment.PROBE, "the bench"]
    assert steps[-3].argv[-1].endswith("recipes/requirements.txt")


@pytest.mark.slow
@pytest.mark.engine
def test_the_built_in_work_is_measured_and_recovers_from_a_forced_reclaim(store, home):
    more = "--set=bench.checkpoint_seconds=4", "--set=options.local.rate=3.6", "--budget=5"
    (run,) = dayfly("bench", "--provider=local", "--interrupt", "--json", "--yes", *QUICK, *more).json["runs"]
    (stored,) = bench.results(store)
    assert stored.model_dump(mode="json") == run["result"]
    assert [one["reason"] for one in run["receipt"]["attempts"]] == ["provider_reclaimed", None]
    for workload, batch in zip(stored.workloads, (64, 16), strict=True):
        assert len(workload.steps_per_second.values) == 2
        assert workload.samples_per_second.median == pytest.approx(batch * workload.steps_per_second.median)
    assert (stored.all_reduce.backend, stored.all_reduce.ranks) == ("gloo", 2)
    assert stored.disk.bytes == stored.store.bytes == 2**20
    assert min(stored.first_step_seconds, stored.recovery.seconds, stored.recovery.lost_steps) > 0
    assert "resuming after step" in log_of(RunRecord(store, stored.run_id))
    assert SAVE_METRIC not in RunRecord(store, stored.run_id).state().attempts[0].result.metrics
    assert stored.missing == dict.fromkeys(
        ("gpu_utilization_percent", "peak_memory_bytes"), "there is no GPU"
    )
    assert run["result"]["workloads"][0]["gpu_utilization_percent"] is None
    assert {"python", "torch", "packages", "dayfly"} <= stored.software.keys()
    assert (stored.machine.hourly_usd, stored.usd) == (Decimal("3.6"), Decimal(run["usd"]))
    assert not run_ids.open_runs(store) and not list(home.glob("machines/*/"))


@pytest.mark.slow
def test_a_job_that_has_become_slower_fails_the_check_and_stays_out_of_the_history(command, job, store):
    first = command(job, "--check", "--json", "--set=bench.samples_per_step=8")
    (workload,) = bench.results(store)[0].workloads
    assert (first["check"][0]["outcome"], workload.name) == ("no_history", "job:mine")
    assert workload.samples_per_second.median == pytest.approx(8 * workload.steps_per_second.median)
    said = command(job, "--check", "--set=env.PAUSE=0.15", "--set=bench.warmup=2", expect=1)
    assert "SLOWER" in said and "Missing: samples/s: the job reports no `samples`" in said
    assert ["all-reduce", "latency", "missing"] in map(str.split, said.splitlines())
    assert [one.baseline for one in bench.results(store)] == [True, False]


@pytest.mark.slow
def test_a_job_loses_the_steps_after_its_checkpoint(command, job, store):
    (run,) = command(job, "--interrupt", "--json", "--set=bench.duration=3s")["runs"]
    reached = RunRecord(store, run["run_id"]).state().attempts[0].result.metrics["step"]
    assert run["status"] == "succeeded"
    assert run["result"]["recovery"]["lost_steps"] == reached - 10 > 0


@pytest.mark.slow
def test_a_job_without_steps_has_no_throughput_and_cannot_pass_a_check(command, job):
    answer = command(job, "--check", "--interrupt", "--json", "--set=run=true", expect=1)
    found = answer["runs"][0]["result"]
    assert (found["workloads"][0]["steps_per_second"], found["first_step_seconds"]) == (None, None)
    assert "wrote no `step`" in found["missing"]["steps_per_second"]
    assert "ended before" in found["missing"]["recovery"]


@pytest.mark.slow
@pytest.mark.engine
def test_a_detached_canary_is_relaunched_and_its_reclaim_is_counted(command, job, store):
    started = dayfly("bench", job, "--canary=30s", "--detach", "--json", "--yes").json
    record = RunRecord(store, started["runs"][0]["run_id"])
    wait_for(lambda: "stored snapshot" in log_of(record))
    os.kill(int(started["runs"][0]["receipt"]["attempts"][0]["instance_id"]), signal.SIGTERM)
    receipt = dayfly("watch", record.run_id, "--json").json
    assert [(one["market"], one["reason"]) for one in receipt["attempts"]] == [
        ("spot", "provider_reclaimed"),
        ("spot", None),
    ]
    assert receipt["detail"] == "the canary has run for its time"
    assert receipt["usage"][0]["redone_seconds"] > 0 and not bench.results(store)
    assert "reliability" in started
