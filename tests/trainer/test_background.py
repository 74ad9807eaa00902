"""What `run` leaves in the background, and what outlives the supervisor or the agent."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from dayfly.plan.receipt import exit_code
from dayfly.trainer.agent.job import supervisor
from tests.harness import wait_for
from tests.trainer.test_agent import command_of, local, processes, shorten_life, started

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it adopts no orphans")]
WAITS = "python -Sc 'import time; time.sleep(600)'"
TRAINS = "python -Sc 'import time; time.sleep(1)'"
STILL_RUNNING = "was still running"
CASES = {
    f"nohup {WAITS} &": STILL_RUNNING,
    f"{TRAINS}; nohup {WAITS} >log 2>&1 & echo $! >pid; sleep 1; tail log": STILL_RUNNING,
    f"setsid -f {WAITS}": STILL_RUNNING,
    f'bash -c "{WAITS} & disown"': STILL_RUNNING,
    "(sleep 600; echo done) &": STILL_RUNNING,
    "python -Sc 'import os, time\nif os.fork() or os.setsid() or os.fork(): os._exit(0)\ntime.sleep(600)'": (
        STILL_RUNNING
    ),
    f"(sleep 0.5; {WAITS} &) &": STILL_RUNNING,
    "(sleep 0.5; exit 3) &": "exited with code 3",
    "(sleep 0.5; exit 0) &": "",
    f"{WAITS} & {TRAINS}": "",
    f"setsid -f {WAITS}; {TRAINS}": "",
    f"while sleep 0.3; do date; done & {TRAINS}": "",
    f"{WAITS} & kill $!": "",
    "sleep 600 & echo done": "",
    "python -m http.server --bind 127.0.0.1 0 >log & until [ -s log ]; do sleep 0.1; done": "",
    f'python -Sc "import os, time; os.system(\\"{WAITS} &\\"); time.sleep(2)"': "",
}


def report_of(script, folder):
    folder.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {supervisor.REPORT: str(folder / "report"), "PATH": path, "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-EP", supervisor.__file__, "bash", "-ec", script]
    with subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.PIPE) as job:
        wait_for((folder / "report").exists)
        left = [] if job.poll() is not None else psutil.Process(job.pid).children(recursive=True)
    assert not any(process.is_running() for process in left)
    return (folder / "report").read_text()


def test_unfinished_work_is_told_from_a_helper(tmp_path):
    cases = dict(CASES)
    if shutil.which("tmux"):
        cases[f'tmux -S socket new -d "{WAITS}"'] = STILL_RUNNING
    if shutil.which("ssh-agent"):
        cases["eval $(ssh-agent -s -a socket)"] = ""
    with ThreadPoolExecutor(5) as pool:
        reports = pool.map(report_of, cases, (tmp_path / str(number) for number in range(len(cases))))
    for (script, expected), report in zip(cases.items(), reports, strict=True):
        assert expected in report and bool(report) == bool(expected), script


@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("work", ["0", 'open("/dev/null", "wb").write(bytes(10**6)); time.sleep(0.1)'])
def test_a_second_process_that_still_computes_or_writes_is_waited_for_and_its_failure_counts(tmp_path, work):
    busy = f"python -Sc 'import os, time\nwhile not os.path.exists(\"{tmp_path}/go\"): {work}\nos._exit(5)'"
    job = started(f"{busy} & {TRAINS}; echo ready")
    wait_for(lambda: "waiting for its busy background processes" in job.log())
    (tmp_path / "go").touch()
    receipt = job.watch()
    assert receipt.reason == "job_failed" and "exited with code 5 in the background" in receipt.detail


@pytest.mark.usefixtures("workdir")
def test_a_job_that_only_starts_its_work_fails_and_is_told_why(home):
    receipt = local(f"nohup {WAITS} &").watch()
    assert (receipt.status, receipt.reason, exit_code(receipt)) == ("failed", "job_failed", 1)
    assert "time.sleep(600)" in receipt.detail and "`wait` for it" in receipt.detail
    assert not processes(home)


@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("victims", [["supervisor"], ["agent"], ["agent", "supervisor"]], ids="+".join)
def test_the_job_does_not_outlive_those_that_enforce_its_limits(home, tmp_path, victims):
    cleared = "env -i" if len(victims) == 1 else ""  # only a parent can find such a daemon
    job = started(f"setsid {cleared} sleep 600 & echo $! >{tmp_path}/pid; echo ready; sleep 600")
    names = {"agent": "dayfly.trainer.agent", "supervisor": "job/supervisor.py"}
    found = [one for name in victims for one in processes(home) if names[name] in " ".join(command_of(one))]
    daemon = psutil.Process(int((tmp_path / "pid").read_text()))
    for action in ("suspend", "kill"):
        for process in found:
            getattr(process, action)()
    wait_for(lambda: not processes(home) and not command_of(daemon), 60)
    assert len(found) == len(victims) and job.destroy().status != "succeeded"


@pytest.mark.usefixtures("workdir")
def test_the_limit_holds_when_dayflys_folder_is_deleted(home, monkeypatch):
    shorten_life(monkeypatch, 5, 7)
    job = local("trap '' TERM; sleep 600")
    job.launch()
    wait_for(lambda: not processes(home) or ["sleep", "600"] in map(command_of, processes(home)))
    shutil.rmtree(home, ignore_errors=True)
    wait_for(lambda: not processes(home), 60)
