"""Ways to drive dayfly from a test: in this process without the engine, or as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pulumi

from dayfly.errors import SEND_CODES, read_code
from dayfly.plan.receipt import current_receipt
from dayfly.record import formats
from dayfly.record.logs import LogReader
from dayfly.record.mailbox import Exec
from dayfly.spec.load import load
from dayfly.stacks import machines
from dayfly.stacks.commands import retry
from dayfly.stacks.commands.reap import reap
from dayfly.stacks.commands.recover import Recovery
from dayfly.stacks.commands.requests import replies
from dayfly.stacks.engine.driver import PulumiFailure
from dayfly.stacks.prepare import plan
from dayfly.stacks.program import ManagedJob
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs import start
from dayfly.stacks.runs.loop import Lifecycle
from tests.clouds.kit.inprocess import Stack, StepFailed

DAYFLY = str(Path(sys.executable).parent / "dayfly")
SAVE_ON_TERM = "trap 'echo saved >$DAYFLY_OUTPUT_DIR/saved; exit' TERM"


class InProcess:
    """Takes the engine's place under `Lifecycle`. The program, resources and machines are the real ones."""

    busy = False

    def __init__(self, record, *plugins, config=None):
        self.record, self.stack = record, Stack(*plugins, name=record.run_id, config=config)

    def program(self):
        pulumi.export("receipt", ManagedJob(self.record).receipt)

    def up(self):
        self._as_engine(lambda: self.stack.up(self.program))

    def destroy(self):
        self._as_engine(self.stack.destroy)

    def is_busy(self):
        return self.busy

    def _as_engine(self, action):
        self.busy = True
        os.environ[SEND_CODES] = "1"
        try:
            action()
        except (StepFailed, pulumi.RunError) as error:
            raise PulumiFailure(read_code(str(error))[1], str(error)) from None
        finally:
            self.busy = False


class _RecoveryInProcess(InProcess):
    def program(self):
        machines.recovery(self.record)


class Heard(Reporter):
    def __init__(self):
        self.notes, self.output, self.beats = [], b"", []

    def note(self, text):
        self.notes.append(text)

    def log(self, data):
        self.output += data

    def heartbeat(self, beat):
        self.beats.append(beat)


class Rehearsal:
    """An open run of `job` (a dict or a file), with `.launch()`, `.watch()` and `.destroy()` as commands."""

    def __init__(self, job, *plugins, name=None, config=None, allow_unattended=False, overrides=None):
        self.plan, self.heard = plan.make_plan(load(job, overrides)).preflight(allow_unattended), Heard()
        self.record = start.open_run(self.plan, name, False, self.heard)
        self.engine = InProcess(self.record, *plugins, config=config)
        self.stack, self.plugins, self.config = self.engine.stack, plugins, config

    def lifecycle(self):
        return Lifecycle(self.record, self.heard, self.engine)

    def launch(self):
        return self.lifecycle().launch()

    def watch(self):
        return self.lifecycle().watch()

    def destroy(self, discard=False):
        return self.lifecycle().destroy(discard)

    def recover(self, copy=None):
        recovery = Recovery(
            self.lifecycle(), _RecoveryInProcess(self.record, *self.plugins, config=self.config)
        )
        return recovery.from_folder(copy) if copy else recovery.by_machine(recovery.offers())

    def reap(self, **options):
        """Of this run's providers, with this run's stack."""

        def stack_of(record, _reporter):
            return (
                self.engine
                if record.url == self.record.url
                else InProcess(record, *self.plugins, config=self.config)
            )

        return reap(self.record.store, self.heard, list(self.plan.found), stack_of=stack_of, **options)

    def status(self):
        return current_receipt(self.record, formats.now())

    @property
    def request(self):
        return self.record.requests()[-1]

    @property
    def key(self):
        return next(one.outputs["key"] for one in self.stack.resources if "key" in one.secrets)

    def log(self):
        return log_of(self.record)


def log_of(record):
    reader = LogReader(record)
    return b"".join(
        chunk for request in record.requests() for chunk in reader.new(request.attempt_id)
    ).decode()


def executed(record, key, *argv, node=0):
    """The output, the errors and the exit code of `dayfly exec`."""
    found = list(replies(record, record.requests()[-1], key, Exec(argv=argv, node=node), Reporter()))
    return b"".join(one.stdout for one in found), b"".join(one.stderr for one in found), found[-1].code


def until_held(record, retries=0):
    def held():
        attempt = record.state().attempts[-1]
        assert not attempt.result, log_of(record)
        return (found := attempt.heartbeat and attempt.heartbeat.held) and found.revision == retries and found

    return wait_for(held)


def retried(record, key, overrides=None, is_fresh=False):
    changes = retry.changes_of(record, key, overrides or {}, is_fresh)
    retry.send(record, key, changes, bool(changes.setup_because), is_fresh, Reporter())
    return changes


def dayfly(*arguments, expect=0, program=DAYFLY, **options):
    """Runs the real command. With --json, `.json` is what it printed."""
    command = [program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    done.json = json.loads(done.stdout) if "--json" in command else None
    return done


def start_dayfly(*arguments, **options):
    """The real command, in a session of its own so that it can be signalled like a foreground job."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([DAYFLY, *map(str, arguments)], start_new_session=True, **pipes | options)


def wait_for(condition, seconds=180):
    """The bound is generous: it only turns a hang into a failure."""
    give_up = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < give_up, "gave up waiting"
        time.sleep(0.05)
    return answer
