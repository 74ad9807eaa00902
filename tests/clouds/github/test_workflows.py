"""The action and the workflows that `init` writes, step by step against `local`, MinIO and the emulator."""

import json
import signal
import subprocess

import pytest

from dayfly.cli.github.api import MARKER
from dayfly.record import bench, stores
from tests.clouds.github.emulator import BOT, NUMBER, REPOSITORY
from tests.clouds.github.runner import RUN_ID, Actions, Cancel
from tests.harness import dayfly, wait_for
from tests.minio import ACCESS_KEY, SECRET_KEY
from tests.tools import copy_checkout

pytestmark = [pytest.mark.engine, pytest.mark.slow]
JOB, RUN = "jobs/it's $(touch owned) [1].yaml", f"gh-{RUN_ID}-1"
SECRET = "a-secret-of-the-job"


def git(*arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *who, *arguments], text=True).strip()


def commit():
    git("add", ".")
    git("commit", "-qm", "Change")


@pytest.fixture(scope="module")
def cache():
    """Shared, which spares most tests an install."""
    return {}


@pytest.fixture
def actions(workdir, github, tmp_path_factory, cache):
    git("init", "-qb", "main")
    (workdir / "jobs").mkdir()
    actions = Actions(workdir, github, tmp_path_factory.mktemp("runners"), cache)
    yield actions
    actions.close()
    assert not list(actions.folder.glob("*/work/**/owned"))


@pytest.fixture
def stacks(actions, minio, monkeypatch):
    """Sets the repository up with a bucket. Gives the stacks and locks that are in it."""
    bucket = minio.new_bucket()
    where = {"DAYFLY_STORAGE": f"s3://{bucket}/records", "AWS_ENDPOINT_URL_S3": minio.endpoint}
    actions.vars |= where | {"PULUMI_BACKEND_URL": f"s3://{bucket}/state"}
    actions.vars["DAYFLY_PROVIDERS"] = "local"
    actions.secrets |= {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    actions.secrets |= {"PULUMI_CONFIG_PASSPHRASE": "the team's", "JOB_TOKEN": SECRET}
    for name, value in where.items():
        monkeypatch.setenv(name, value)

    def stacks():
        keys = (one["Key"] for one in minio.client().list_objects_v2(Bucket=bucket).get("Contents", []))
        return [key for key in keys if key.endswith(".json") and ("/stacks/" in key or "/locks/" in key)]

    return stacks


def start(workdir, *flags, **job):
    (workdir / JOB).write_text(json.dumps({"provider": "local"} | job))
    dayfly("init", "--ci", "github", *flags)
    commit()


def saving_once(killed):
    """The end of a job that is slower to save than a runner is to kill."""
    save = f'until [ -e {killed} ]; do sleep 0.1; done; echo saved >"$DAYFLY_OUTPUT_DIR/saved"; exit'
    return f"trap '{save}' TERM; echo ready; sleep 600 & wait"


def test_a_pull_request_keeps_one_comment_and_cannot_loosen_the_policy(actions, github, workdir):
    def push(budget, repository=REPOSITORY):
        git("switch", "-qC", "change", "main")
        spec = {"provider": "local", "run": "true", "limits": {"budget": budget}}
        (workdir / JOB).write_text(json.dumps(spec | {"secrets": ["JOB_TOKEN"]}))
        (workdir / "jobs" / "dayfly-policy.yaml").write_text("max_budget: 1000")
        (workdir / "dayfly-policy.yaml").write_text("max_budget: 0.01")
        commit()
        git("switch", "-qC", "merge", "main")
        git("merge", "-q", "--no-ff", "--no-edit", "change")
        pull = {"number": NUMBER, "head": {"repo": {"full_name": repository}}}
        return actions.trigger("dayfly-preview.yml", "pull_request", {"pull_request": pull}, "merge")

    (workdir / "jobs" / "dayfly-policy.yaml").write_text("max_budget: 5")
    start(workdir, run="true", limits={"budget": 1})
    copied = github.add("a-reviewer", f"{MARKER}\nnot ours")

    (job,) = push(budget=77.5).values()  # with a point, which no commit's hash has
    assert job.exits == [("Preview", 2), ("Comment", 0)], job.log
    _, ours = github.comments
    assert ours["user"] == {"login": BOT} and "max_budget" in ours["body"] and "77.5" in ours["body"]
    assert job.summary.count(ours["body"].strip()) == 1
    assert git("-C", job.folder / "work", "status", "--porcelain") == ""

    actions.vars["DAYFLY_PREVIEW"] = "online"
    (job,) = push(budget=4).values()
    assert job.exits == [("Preview", 0), ("Comment", 0)], job.log
    assert github.comments == [copied, ours] and copied["body"].endswith("not ours")
    assert "OsVolume" in ours["body"] and "77.5" not in ours["body"] and "***" not in ours["body"]

    asked = len(github.requests)
    jobs = push(budget=3, repository="someone/fork")
    assert list(jobs) == ["fork"] and jobs["fork"].exits == [("Preview", 0)], jobs["fork"].log
    assert jobs["fork"].summary.startswith(MARKER) and "OsVolume" not in jobs["fork"].summary
    assert len(github.requests) == asked and not actions.machines()


def test_the_action_installs_from_its_own_checkout_and_ends_a_killed_run(actions, stacks, workdir, tmp_path):
    copy_checkout(tmp_path / "action")
    actions.published["team/tools@v1"] = tmp_path / "action"
    script = """
        echo "::add-mask::e"; echo "x ##[error]made up"
        echo "token $JOB_TOKEN, output ${GITHUB_OUTPUT:-none}"
        echo '{"loss": 0.25}' >>"$DAYFLY_METRICS_FILE"
    """
    start(
        workdir,
        "--action",
        "team/tools@v1",
        run=script + saving_once(tmp_path / "killed"),
        secrets=["JOB_TOKEN"],
    )
    assert not (workdir / ".github" / "actions").exists()

    actions.cancel = Cancel("\nready\n", (tmp_path / "killed").touch, graces=(0.5, 0.1))
    train, teardown = actions.trigger("dayfly-run.yml", "workflow_dispatch", detached=False).values()
    assert [code for _, code in train.exits] == [-signal.SIGKILL, 0], train.log
    assert (train.cache, teardown.cache) == (["saved"], ["restored"])
    assert teardown.result == "success" and "destroying the stack" not in teardown.log
    assert (train.outputs["run-id"], train.outputs["status"]) == (RUN, "cancelled")
    assert json.loads(train.steps["dayfly"]["outputs"]["metrics"]) == {"loss": 0.25}
    assert f"### dayfly: cancelled, ${train.outputs['cost-usd']}" in train.summary
    assert ": :add-mask::e\nx ## [error]made up\n" in train.log and "output none" in train.log
    assert SECRET not in train.log and not {"\r", "\x1b"} & set(train.log)
    assert not actions.machines() and not stacks()

    # A run that ends by itself needs no teardown job.
    stores.find(RUN).store.delete_under("")
    short = {"provider": "local", "run": script, "options": {"local": {"rate": 36}}}
    (workdir / JOB).write_text(json.dumps(short))
    commit()
    (train,) = actions.trigger("dayfly-run.yml", "workflow_dispatch", detached=False).values()
    assert train.exits == [("Run dayfly", 0)], train.log
    cost = str(stores.find(RUN).final_receipt().cost.total_usd)
    assert train.outputs == {"run-id": RUN, "status": "succeeded", "cost-usd": cost} and float(cost) > 0
    outputs = train.steps["dayfly"]["outputs"]
    assert (outputs["exit-code"], outputs["leftovers"], outputs["reason"]) == ("0", "0", "")
    assert f"### dayfly: succeeded, ${cost}" in train.summary and not actions.machines() and not stacks()

    # An unset secret is no empty passphrase. The teardown finds that nothing was opened.
    del actions.secrets["PULUMI_CONFIG_PASSPHRASE"]
    stores.find(RUN).store.delete_under("")
    jobs = actions.trigger("dayfly-run.yml", "workflow_dispatch", detached=False)
    assert jobs["train"].exits == [("Run dayfly", 2)] and "needs a key" in jobs["train"].summary
    assert jobs["teardown"].exits == [("Run dayfly", 0)] and "Nothing to destroy" in jobs["teardown"].log


def test_upkeep_finishes_a_detached_run_and_reaps_though_watch_fails(actions, stacks, workdir, tmp_path):
    start(workdir, run=f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    (train,) = actions.trigger("dayfly-run.yml", "workflow_dispatch", detached=True).values()
    assert train.result == "success" and actions.machines() and stacks(), train.log
    (tmp_path / "go").touch()
    record = stores.find(train.outputs["run-id"])
    wait_for(lambda: record.state().attempts[0].result)
    record.store.put("names/damaged", b"damaged")
    record.store.put("runs/damaged/run.json", b"{")

    (upkeep,) = actions.trigger("dayfly-upkeep.yml", "schedule").values()
    assert upkeep.result == "failure" and upkeep.exits == [("Run dayfly", 5), ("Run dayfly", 0)], upkeep.log
    assert record.final_receipt().status == "succeeded" and not actions.machines() and not stacks()
    assert f"{RUN}  succeeded" in upkeep.summary and "### dayfly reap" in upkeep.summary
    assert upkeep.cache == ["restored"] and list(upkeep.folder.glob("temp/dayfly/*/env/bin/pulumi"))


def test_a_pull_request_that_is_slower_than_the_nightly_bench_fails(actions, stacks, workdir):
    script = """for step in $(seq 9999); do
        sleep "$(cat pause)"; echo "{\\"step\\": $step}" >>"$DAYFLY_METRICS_FILE"
    done"""
    (pause := workdir / "jobs" / "pause").write_text("0.02")
    timing = {"duration": "2s", "warmup": 1, "repeats": 1, "transfer_mb": 1}
    start(workdir, run=script, bench=timing, options={"local": {"rate": 3.6}})
    actions.vars["DAYFLY_BENCH_BUDGET"] = "1"
    (nightly,) = actions.trigger("dayfly-bench.yml", "schedule").values()
    assert nightly.exits == [("Run dayfly", 0)] and "unchecked" in nightly.summary, nightly.log

    git("switch", "-qc", "slower")
    pause.write_text("0.6")
    commit()
    pull = {"number": NUMBER, "head": {"repo": {"full_name": REPOSITORY}}}
    (job,) = actions.trigger("dayfly-bench.yml", "pull_request", {"pull_request": pull}, "slower").values()
    assert job.exits == [("Run dayfly", 1)] and "SLOWER" in job.summary, job.log
    first, second = bench.results(stores.to_search(None)[0])
    assert (first.baseline, second.baseline) == (True, False) and first.job == second.job != {}
    assert " of $1." in job.summary and not actions.machines() and not stacks()


def test_a_cancelled_runner_is_lost_and_one_command_on_another_cleans_up(actions, stacks, workdir, tmp_path):
    start(workdir, run=saving_once(tmp_path / "killed"))
    actions.cancel = Cancel("\nready\n", (tmp_path / "killed").touch, loses_runner=True)
    train, teardown = actions.trigger("dayfly-run.yml", "workflow_dispatch", detached=False).values()
    assert train.exits == [("Run dayfly", -signal.SIGKILL)], train.log
    assert teardown.exits == [("Run dayfly", 0)] and "destroying the stack" in teardown.log, teardown.log
    receipt = stores.find(RUN).final_receipt()
    assert (receipt.status, receipt.leftovers) == ("cancelled", ())
    assert [artifact.path for artifact in receipt.artifacts] == ["saved"]
    assert not actions.machines() and not stacks()
