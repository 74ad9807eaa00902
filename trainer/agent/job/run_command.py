"""Runs one command of the job under the supervisor, until it ends or must be stopped."""

import contextlib
import subprocess
import sys
import threading
import time
from pathlib import Path

from dayfly.trainer.agent.job import container, output, processes, stack_dump, stack_hook, supervisor
from dayfly.trainer.agent.job.environment import Command
from dayfly.trainer.agent.job.stall_limit import StallWatch
from dayfly.trainer.agent.parameters import Timeouts
from dayfly.trainer.agent.snapshots.schedule import Schedule
from dayfly.trainer.agent.stops import Stop
from dayfly.trainer.agent.telemetry.journal import Journal

Process = subprocess.Popen[bytes]


def run_command(
    command: Command,
    is_resumed: bool,
    journal: Journal,
    stall: StallWatch,
    schedule: Schedule | None,
) -> tuple[int | None, Stop | None]:
    """The exit code, and what cut the command short, if anything. Only the job itself has a `schedule`."""
    stops, env = stall.stops, command.variables(is_resumed)
    if stop := stops.current():
        return None, stop
    machine, report = stops.machine, stops.machine.root / "background"
    job = str(machine.checkpoints)  # read now, since someone may delete the machine's folder
    report.unlink(missing_ok=True)
    if schedule:
        env[container.REPORT if command.in_container else supervisor.REPORT] = str(report)
    stall.saw_work()
    process = subprocess.Popen(
        [sys.executable, "-EP", supervisor.__file__, *command.argv],
        cwd=machine.work,
        env=env,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that a job's `kill 0` cannot reach the agent
    )
    assert process.stdin and process.stdout
    bar = (container.folder_in(machine.root) if command.in_container else machine.root) / stack_hook.BAR
    reader = threading.Thread(
        target=output.copy, args=(process.stdout.fileno(), bar, journal, stall), daemon=True
    )
    reader.start()
    try:
        while process.poll() is None and not (stop := stops.current() or _unfinished(report)):
            time.sleep(0.1)
        if stop and stop.reason == "stalled":
            stack_dump.log(machine, job, journal)
        if stop and not _stop(process, stop, journal, schedule, machine.timeouts):
            process.wait()
            stop = None
    finally:
        process.stdin.close()
    if (code := process.wait()) < 0:
        journal.say("the job's supervisor was killed, so the job is killed too")
        if schedule:
            schedule.before_kill()
        processes.kill_orphans(job, process.pid)
        code = 128 - code
    reader.join(10)
    if report.exists():  # the job had ended before any stop
        return code, _unfinished(report)
    # A shutdown signals every process at once, so the job may die before we hear of it.
    return code, stop or (stops.current() if code else None)


def _unfinished(report: Path) -> Stop | None:
    with contextlib.suppress(OSError):
        if what := report.read_text(encoding="utf-8"):
            hint = "Run it in the foreground or `wait` for it, or `kill` it if it is only a helper"
            return Stop("failed", "job_failed", f"`run` ended, but {what}. {hint}")
    return None


def _stop(
    process: Process, stop: Stop, journal: Journal, schedule: Schedule | None, timeouts: Timeouts
) -> bool:
    """Sends SIGTERM and waits out the grace period. Returns False if the command had ended by itself."""
    assert process.stdin
    pipe, kill_at = process.stdin, time.monotonic() + stop.grace_seconds
    timeout = min(stop.grace_seconds / 3, timeouts.save_before_sigterm)
    try:
        if schedule is None:
            pipe.write(b"T")
        elif not schedule.signal(lambda: pipe.write(b"T"), timeout, lambda: process.poll() is None):
            return False
    except BrokenPipeError:
        return False
    left = max(kill_at - time.monotonic(), 0)
    journal.say(f"{stop.why}; the job has {left:.0f} s to save")
    try:
        process.wait(left)
    except subprocess.TimeoutExpired:
        if schedule:
            schedule.before_kill()
    return True
