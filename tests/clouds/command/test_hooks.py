"""The hooks' resources and their command, around a run that rents no machine."""

import importlib.util
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pulumi
import pytest

from dayfly.errors import UsageError
from dayfly.record.run_record import CANCEL, CLOSED, RECEIPT
from dayfly.spec.model import Hooks, JobSpec
from dayfly.stacks import hooks
from dayfly.stacks.resources import Run, RunRequest
from dayfly.stacks.run_children import Draft, RunChildren
from tests.clouds.command.plugin import COMMAND, Command
from tests.clouds.kit.inprocess import Stack, StepFailed
from tests.harness import Rehearsal, wait_for

pytestmark = pytest.mark.usefixtures("workdir")


class Hooked:
    def __init__(self, secrets=(), **scripts):
        self.record = Rehearsal(
            {"provider": "local", "run": "true", "secrets": list(secrets), "hooks": scripts}
        ).record
        self.spec, self.stack = self.record.run.spec, Stack(Command)
        hooks.approve(self.record, self.spec)

    def program(self):
        job, frozen = pulumi.ComponentResource("test:index:Job", "job"), self.record.run
        request = RunRequest(spec=frozen.spec, offers=frozen.offers, owner=frozen.owner).model_dump_json()
        run = Run("job", self.record.address | {"request": request}, pulumi.ResourceOptions(parent=job))
        RunChildren(job, run, Draft(frozen.model_copy(update={"spec": self.spec})))

    def up(self):
        self.stack.up(self.program)
        return self

    def failed_up(self):
        with pytest.raises(StepFailed) as caught:
            self.up()
        return str(caught.value)

    def failure(self, name="before_launch"):
        return hooks.failure(self.record, name)


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_runs_once_at_its_moment_and_the_second_gets_the_receipt(workdir):
    text = """it's "é" $(date) `id` %s \\n ${x}"""
    run = Hooked(
        before_launch=f"cat >>first <<'END'\n{text}\nEND\necho $DAYFLY_RUN_ID$DAYFLY_RECEIPT | tee -a first",
        after_teardown='cat >>stdin; cp "$DAYFLY_RECEIPT" file',
    )
    assert len([r for r in run.stack.preview(run.program) if r.type == COMMAND]) == 2
    assert not list(workdir.iterdir())
    run.up().up()
    assert [path.read_text() for path in workdir.iterdir()] == [f"{text}\n{run.record.run_id}\n"]
    for resource in run.stack.of_type(COMMAND):
        assert resource.outputs["stdout"] == resource.outputs["stderr"] == ""
        assert "DAYFLY_RECEIPT" not in str(
            [v for k, v in resource.inputs.items() if k not in resource.secrets]
        )

    run.stack.destroy()

    stored = json.loads(run.record.store.get(run.record.key(RECEIPT)))
    assert [json.loads((workdir / name).read_text()) for name in ("stdin", "file")] == [stored, stored]
    assert (run.failure(), run.failure("after_teardown")) == (None, None)


def test_a_job_without_hooks_declares_and_approves_nothing(home):
    assert Hooked().up().stack.of_type(COMMAND) == [] and not (home / "hooks").exists()


def test_the_first_error_fails_before_launch_for_good_and_secrets_are_masked(workdir, monkeypatch):
    monkeypatch.setenv("MINE", "hunter2")
    monkeypatch.setenv("CHAT_TOKEN", "not-the-jobs-secret")
    monkeypatch.setenv("WEBHOOK", "/services/T0/B0")
    show = r"printf '\e[31m%s\n' $MINE $CHAT_TOKEN $WEBHOOK >&2"
    script = f"echo >>ran; seq 100000; {show}; (exit 7) | cat; touch on"
    run = Hooked(["MINE"], before_launch=script)
    first, second = run.failed_up(), run.failed_up()
    lines = [line.strip() for line in run.failure().splitlines()]
    assert lines == [
        "the before_launch hook exited with code 7",
        *map(str, range(99994, 100001)),
        *["***"] * 3,
    ]
    assert run.failure() in first and run.failure() in second and "pulumi up --replace" in second
    assert "hunter2" not in first + str(run.record.store.get(run.record.key("hooks/before_launch.json")))
    assert {path.name: path.read_text() for path in workdir.iterdir()} == {"ran": "\n"}


def test_before_launch_is_not_repeated_when_the_state_missed_it(workdir):
    run = Hooked(before_launch="echo >>ran").up()
    run.stack.resources = [resource for resource in run.stack.resources if resource.type != COMMAND]
    assert run.up().stack.of_type(COMMAND) and (workdir / "ran").read_text() == "\n"


@pytest.mark.parametrize(
    ("script", "limit", "told"),
    [
        ("echo no; exit 3", "5m", "exited with code 3\n  no"),
        ("kill -KILL 0", "5m", "was killed by signal 9"),
        ("true", "soon", "could not start\n  DAYFLY_HOOK_TIMEOUT: `soon` is not a time limit"),
    ],
)
def test_a_failing_after_teardown_leaves_a_note_and_no_stack(script, limit, told, monkeypatch):
    run = Hooked(after_teardown=script).up()
    monkeypatch.setenv(hooks.TIMEOUT, limit)
    run.stack.destroy()
    assert run.stack.resources == [] and run.record.has(CLOSED)
    assert run.failure("after_teardown").startswith(f"the after_teardown hook {told}")


def test_a_hanging_hook_is_stopped_with_its_children(workdir, monkeypatch):
    run = Hooked(after_teardown="(trap '' TERM; exec sleep 900) & echo $! >pid; echo waiting; wait").up()
    monkeypatch.setenv(hooks.TIMEOUT, "3s")
    run.stack.destroy()
    assert run.stack.resources == []
    assert run.failure("after_teardown").endswith("after 3s (DAYFLY_HOOK_TIMEOUT sets the limit)\n  waiting")
    wait_for(lambda: is_gone(workdir / "pid"))


def test_a_cancel_stops_before_launch(workdir, monkeypatch):
    monkeypatch.setenv(hooks.TIMEOUT, "1h")
    run = Hooked(before_launch="echo $$ >draft; mv draft pid; sleep 900")
    with ThreadPoolExecutor(1) as thread:
        up = thread.submit(run.failed_up)
        wait_for((workdir / "pid").exists)
        run.record.stamp(CANCEL)
    assert "was interrupted" in up.result() and run.failure() is None and is_gone(workdir / "pid")


def test_what_a_hook_leaves_in_the_background_neither_holds_it_up_nor_is_stopped(workdir):
    Hooked(before_launch="sleep 900 & echo $! >pid").up()
    assert not is_gone(workdir / "pid")
    psutil.Process(int((workdir / "pid").read_text())).kill()


@pytest.mark.parametrize("changed", ["script", "workdir", "computer"])
def test_what_was_not_approved_here_does_not_run(changed, workdir, tmp_path, monkeypatch):
    run = Hooked(before_launch=f"touch {workdir}/ran", after_teardown=f"touch {workdir}/ran")
    if changed == "script":
        other = Hooks(before_launch=f"touch {workdir}/other", after_teardown=f"touch {workdir}/other")
        run.spec = run.spec.model_copy(update={"hooks": other})
    elif changed == "workdir":
        run.spec = run.spec.model_copy(update={"workdir": str(tmp_path)})
    else:
        monkeypatch.setenv("DAYFLY_HOME", str(tmp_path / "elsewhere"))
    assert "this computer did not open the run" in run.failed_up()
    run.stack.destroy()
    assert "this computer did not open the run" in run.failure("after_teardown")
    assert not list(workdir.iterdir())


def test_a_new_run_inherits_only_hooks_that_were_approved_here(tmp_path, monkeypatch):
    record = Hooked(before_launch="make", after_teardown="./tell").record
    hooks.require_approved(record, ())
    monkeypatch.setenv("DAYFLY_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(UsageError, match="--set hooks.after_teardown=true"):
        hooks.require_approved(record, ["hooks.before_launch"])
    hooks.require_approved(record, ["hooks.before_launch", "hooks.after_teardown"])


def test_the_hook_in_the_state_outlasts_a_changed_record_another_home_and_its_workdir(
    workdir, tmp_path, monkeypatch
):
    run = Hooked(after_teardown=f"ls -A >{tmp_path}/saw").up()
    run.spec = run.spec.model_copy(update={"hooks": Hooks(after_teardown=f"touch {tmp_path}/other")})
    monkeypatch.setenv("DAYFLY_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(workdir)
    run.up()
    assert not (tmp_path / "saw").exists()
    run.stack.destroy()
    assert (tmp_path / "saw").read_text() == "" and not (tmp_path / "other").exists()


def test_a_hook_that_is_dropped_from_the_record_still_runs_only_after_a_teardown(workdir):
    run = Hooked(after_teardown="cat >receipt.json").up()
    run.spec = run.spec.model_copy(update={"hooks": Hooks()})
    assert run.up().stack.of_type(COMMAND) == [] and run.record.has(CLOSED)
    assert json.loads((workdir / "receipt.json").read_text())["status"] == "cancelled"


@pytest.mark.parametrize("found", [True, False])
def test_destroy_works_when_the_environment_that_launched_is_gone(found, workdir, tmp_path, monkeypatch):
    run = Hooked(after_teardown="touch ran")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(tmp_path / "gone/python"))
        run.up()
    monkeypatch.setenv("PULUMI_PYTHON_CMD", sys.executable if found else "false")
    run.stack.destroy()
    assert run.stack.resources == [] and (workdir / "ran").exists() == found


def test_a_note_that_a_machine_wrote_cannot_break_the_terminal_or_the_command():
    run = Hooked()
    key = run.record.key("hooks/after_teardown.json")
    run.record.store.put(key, b"[")
    assert "damaged" in run.failure("after_teardown")
    run.record.store.put(key, json.dumps({"problem": "\x1bc\a", "last_lines": ["x" * 999] * 999}).encode())
    told = run.failure("after_teardown")
    assert told.replace("\n", "").isprintable() and len(told) < 7000


def test_preflight_names_what_is_missing(monkeypatch):
    spec = JobSpec(run="true", hooks={"after_teardown": "true"})
    hooks.preflight(spec)
    monkeypatch.setenv(hooks.TIMEOUT, "0s")
    with pytest.raises(UsageError, match="DAYFLY_HOOK_TIMEOUT: `0s`"):
        hooks.preflight(spec)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="`bash`"):
        hooks.preflight(spec)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install "\.\[hooks\]"'):
        hooks.preflight(spec)
    hooks.preflight(JobSpec(run="true"))


def test_the_preview_shows_every_hook():
    spec = JobSpec(
        run="true", hooks={"before_launch": ["make data", "make test"], "after_teardown": "./tell"}
    )
    assert hooks.described(spec) == [
        ("before launch", "on this computer: make data (the first of 2 lines)"),
        ("after teardown", "on this computer: ./tell"),
    ]
