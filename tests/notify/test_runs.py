"""Who posts, and how often, for runs on `local`."""

import json
import os
import shutil
import signal
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from dayfly.cli.views.plan import plan_text
from dayfly.components.local import machine
from dayfly.components.local.inventory import stop_processes
from dayfly.errors import UsageError
from dayfly.notify.notices import NOTIFIED
from dayfly.record import formats, job_secrets, revisions, stores
from dayfly.record.formats import Held, Result
from dayfly.record.run_record import RESULT, SECRETS, attempt_key
from dayfly.spec.load import load
from dayfly.stacks import TrainingJob
from dayfly.stacks.commands.sweep.plan import plan_sweep
from dayfly.stacks.commands.sweep.run import Sweep, SweepReporter
from dayfly.stacks.prepare.plan import make_plan
from dayfly.trainer.agent.notifier import Notifier
from tests.clouds.kit.inprocess import Stack
from tests.harness import Rehearsal, dayfly, wait_for
from tests.notify.webhooks import TOKEN
from tests.stacks.test_sweep import in_process
from tests.trainer.machine import Run

pytestmark = pytest.mark.usefixtures("workdir")
ENDLESS = "echo ready; sleep 600"


def job(run="true", **more):
    return {"provider": "local", "run": run, "notify": "CHAT", "options": {"local": {"rate": 3600}}, **more}


def files_with_token(*folders):
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if TOKEN.encode() in path.read_bytes()]


def await_machine(record):
    wait_for(lambda: record.has(attempt_key(1, NOTIFIED)))


@pytest.mark.parametrize(
    ("value", "more", "what"),
    [
        ("", {}, "CHAT, which `notify` names, is not set"),
        (f"hooks.example/{TOKEN}", {}, "does not hold"),
        (f"file:///{TOKEN}", {}, "does not hold"),
        (f"https://hooks.example/a {TOKEN}", {}, "does not hold"),
        (f"https://hooks.example:port/{TOKEN}", {}, "does not hold"),
        (f"https://[/{TOKEN}", {}, "does not hold"),
        ("", {"env": {"CHAT": "http://127.0.0.1:1/a"}}, "unencrypted"),
        ("", {"notify": f"https://hooks.example/{TOKEN}"}, "not a variable's name"),
    ],
)
def test_a_missing_or_malformed_address_is_refused_unechoed_before_a_run_opens(
    monkeypatch, home, value, more, what
):
    monkeypatch.setenv("CHAT", value)
    with pytest.raises(UsageError, match=what) as refused:
        Rehearsal(job(**more))
    assert TOKEN not in str(refused.value) and not list(home.glob("storage/runs/*"))


def test_the_plan_shows_the_variable_the_hold_and_the_arguments(hook):
    text = plan_text(
        make_plan(load(job(args=["--lr", "a b", "--token", f"hf_{TOKEN * 2}ab"], limits={"hold": "15m"})))
    )
    assert "CHAT, to post the outcome" in text and TOKEN not in text and "--lr 'a b'" in text
    assert "waits up to 15m for `dayfly retry` (limits.hold): about $900.00" in text


@pytest.mark.slow
def test_the_machine_posts_with_no_launcher_and_later_commands_post_nothing(hook, home):
    run = Rehearsal(
        job("env >$DAYFLY_OUTPUT_DIR/env; echo '{\"loss\": 0.25}' >$DAYFLY_METRICS_FILE; sleep 1")
    )
    run.launch()
    await_machine(run.record)
    (body,) = hook.bodies
    assert (body["status"], body["metrics"], body["link"]) == ("succeeded", {"loss": 0.25}, run.record.url)
    assert f"Next: `dayfly fetch {run.record.run_id} " in hook.shown[0]
    assert files_with_token(home) == [] and TOKEN not in repr(run.stack.resources)
    receipt = run.watch()
    run.destroy()
    assert len(hook.requests) == 1
    assert 1 <= Decimal(body["cost_usd"]) <= receipt.cost.bounds[1] + 2  # $1 a second, in whole seconds


@pytest.mark.slow
def test_several_watched_nodes_post_one_message(hook):
    receipt = Rehearsal(job("exit $((DAYFLY_NODE_RANK * 3))", nodes=2)).watch()
    assert (hook.statuses, hook.bodies[0]["reason"]) == (["failed"], receipt.reason)


@pytest.mark.slow
@pytest.mark.parametrize(("faults", "posted"), [(1, ["succeeded"]), (2, [])])
def test_the_launcher_tries_once_if_the_machines_post_fails(hook, faults, posted):
    hook.first = [(403, {})] * faults
    run = Rehearsal(job())
    assert run.watch().status == run.destroy().status == "succeeded"
    assert (hook.statuses, len(hook.requests)) == (posted, 2)
    assert "the machine's post to CHAT failed: it answered with status 403" in run.log()
    assert ("the post to CHAT failed: it answered with status 403" in run.heard.notes) == (not posted)


@pytest.mark.slow
def test_the_launcher_posts_for_a_machine_that_went_between_its_result_and_its_post(hook, home):
    hook.first = ["hang"]
    run = Rehearsal(job())
    run.launch()
    wait_for(lambda: hook.requests)
    stop_processes(home / "machines" / run.request.name)
    run.watch()
    assert hook.statuses == ["succeeded"]


def test_the_launcher_posts_a_failed_boot(hook, monkeypatch):
    monkeypatch.setattr(machine.MachineArgs, "script", lambda *_: "exit 1")
    receipt = Rehearsal(job(limits={"attempts": 1})).watch()
    assert (hook.statuses, hook.bodies[0]["reason"]) == (["failed"], receipt.reason)


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["reclaim", "loss"])
def test_an_unwatched_interruption_is_posted_once_with_the_command_that_goes_on(
    hook, home, agent_timeouts, stop
):
    agent_timeouts(watcher=0.01)
    run = Rehearsal(job(f"[ $DAYFLY_ATTEMPT = 2 ] || {{ {ENDLESS}; }}"))
    pid = int(run.launch().attempts[0].instance_id)
    wait_for(lambda: "ready" in run.log())
    if stop == "reclaim":
        os.kill(pid, signal.SIGTERM)
        await_machine(run.record)
        assert hook.statuses == ["interrupted"]
    else:
        stop_processes(home / "machines" / run.request.name)
    run.reap()
    run.reap()
    assert [body["next"] for body in hook.bodies] == [f"dayfly watch {run.record.run_id}"]
    run.destroy()
    assert hook.statuses == ["interrupted", "cancelled"]


@pytest.mark.slow
def test_a_watched_interruption_is_not_posted(hook, agent_timeouts):
    agent_timeouts(watcher=60)
    reclaim = "touch ${DAYFLY_METRICS_FILE%/*}/reclaimed; sleep 600"
    receipt = Rehearsal(job(f"[ $DAYFLY_ATTEMPT = 2 ] || {{ {reclaim}; }}")).watch()
    assert (len(receipt.attempts), hook.statuses) == (2, ["succeeded"])


@pytest.mark.slow
def test_a_sweep_posts_one_message(hook, agent_timeouts):
    agent_timeouts(watcher=60)
    plan = plan_sweep(job("exit $CODE"), ["env.CODE=0,1"], name="s", parallel=2)
    Sweep(plan, SweepReporter(), in_process).run()
    (shown,) = hook.shown
    assert "the sweep `s`: 1 succeeded, 1 failed." in shown and "`s-2` failed (job failed)" in shown


@pytest.mark.slow
def test_pulumi_destroy_posts_with_the_key_in_its_state(hook, monkeypatch):
    monkeypatch.setattr(machine.MachineArgs, "script", lambda *_: "sleep 600")
    stack = Stack()
    stack.up(lambda: TrainingJob("job", job(), run_name="demo", wait=False))
    monkeypatch.delenv("CHAT")
    stack.destroy()
    assert hook.statuses == ["cancelled"] and not stores.find("demo").has(SECRETS)


@pytest.mark.slow
def test_a_shell_without_the_variable_posts_with_the_runs_key(hook, monkeypatch, home, workdir):
    hook.first = [(403, {})]
    monkeypatch.delenv("CHAT")
    (workdir / "job.json").write_text(json.dumps(job("exit 7")))
    (workdir / "keys").write_text(f"CHAT={hook.address}\n")
    said = dayfly("up", "job.json", "--stack", "n", "--env-file", "keys", "--yes")
    await_machine(stores.find("n"))
    assert files_with_token(home) == [] and TOKEN not in said.stdout + said.stderr
    dayfly("watch", "n", expect=1)
    assert [(body["status"], body["exit_code"]) for body in hook.bodies] == [("failed", 7)]


@pytest.fixture
def failing(hook, tmp_path, monkeypatch):
    """The notifier of a machine with `limits.hold`, on a real record."""
    run = Run(tmp_path, monkeypatch)
    run.configure(notify="CHAT", limits={"hold": "15m"})
    booted, record = run.boot(), run.record
    settings = SimpleNamespace(secrets_key=job_secrets.encrypt(record, {}))
    monkeypatch.setattr(type(booted.volume), "settings", lambda _: settings)
    stops = SimpleNamespace(
        record=record, request=record.requests()[0], machine=booted.volume, now=formats.now
    )
    notifier = Notifier(stops, booted.journal)
    notifier.prepare()
    return notifier


FAILURE = {"reason": "job_failed", "detail": "run exited with code 1", "exit_code": 1}


def hold(notifier, hook):
    before = len(hook.bodies)
    notifier.held(Held(until=formats.now() + timedelta(minutes=15), **FAILURE))
    wait_for(lambda: len(hook.bodies) > before)


def end(notifier, **fields):
    result = Result(finished_at=formats.now(), **fields)
    notifier.record.write(attempt_key(1, RESULT), result)
    notifier.ended(result)


def test_a_hold_is_posted_at_once_and_not_again_when_it_runs_out(hook, failing):
    hold(failing, hook)
    assert "waits for a retry until" in hook.shown[0] and hook.bodies[0]["next"].startswith("dayfly retry")
    end(failing, status="failed", **FAILURE)
    assert hook.statuses == ["held"]


def test_the_same_failure_after_a_retry_is_news(hook, failing):
    hold(failing, hook)
    run = failing.record.run
    failing.record.write(
        revisions.name(1),
        revisions.Revision(number=1, created_at=run.created_at, spec=run.spec, patch=run.workdir),
    )
    end(failing, status="failed", **FAILURE)
    assert hook.statuses == ["held", "failed"]


def test_a_machine_whose_store_has_failed_posts_that_its_volume_is_kept(hook, failing):
    shutil.rmtree(failing.record.url)
    Path(failing.record.url).touch()
    failing.ended(
        Result(status="failed", reason="upload_failed", keep_volume=True, finished_at=formats.now())
    )
    assert "bills until they are recovered" in hook.shown[0] and "`dayfly recover " in hook.shown[0]
