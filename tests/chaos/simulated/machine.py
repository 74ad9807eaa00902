"""A machine that does not boot. The agent on it is the real one; this is the bootstrap around it.

It reads its settings from the startup script that the provider was given, and runs none of that.
"""

import base64
import contextlib
import gzip
import json
import os
import re
import shutil
import signal
import subprocess

from dayfly.errors import StoreError
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.trainer.agent import attempt
from dayfly.trainer.agent.health import gpu_load
from dayfly.trainer.agent.health.check import HealthCheck
from dayfly.trainer.agent.job import environment, output, processes, run_command
from dayfly.trainer.agent.job.stall_limit import StallWatch
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.telemetry.journal import Journal
from tests.chaos.simulated.engine import Child
from tests.chaos.simulated.job import Supervisor
from tests.chaos.simulated.waiting import Like
from tests.clouds.rig.lint import unpacked

BOOT_SECONDS = 15


class Booter:
    def __init__(self, stage):
        self.stage, self.guests, self.jobs = stage, [], []
        patch = stage.patch
        patch.setattr(attempt, "signal", Like(signal, signal=lambda *_: None))
        patch.setattr(
            environment, "commands", lambda _run, _volume, env, *_: [environment.Command("run", [], env)]
        )
        patch.setattr(HealthCheck, "gpu_problem", lambda _: None)
        patch.setattr(gpu_load, "loads", lambda *_: [])
        patch.setattr(run_command, "subprocess", Like(subprocess, Popen=self._start_job))
        patch.setattr(output, "copy", lambda *_: None)
        patch.setattr(processes, "open_for_writing", self._open_for_writing)
        patch.setattr(StallWatch, "start", lambda *_: None)  # it looks at real processes
        patch.setattr(processes, "frozen", self._frozen)
        patch.setattr(Journal, "say", self._saying(Journal.say))
        patch.setattr(Machine, "guest_output", lambda _, function: self.here().ask(function))

    def boot(self, name, user_data, env, on_poweroff, *, startup_script=None):
        packed = re.search(rb"H4sI[A-Za-z0-9+/]+=*", startup_script or user_data)[0]
        return self._start(name, gzip.decompress(base64.b64decode(packed)).decode(), on_poweroff)

    def run_container(self, name, command, env, on_exit, *, fresh_disk=False):
        if fresh_disk:
            shutil.rmtree(self.stage.folder / name, ignore_errors=True)
        return self._start(name, unpacked(env), on_exit)

    def adopt(self, leader, root):
        self.stage.date(root / "pid")
        self._start(leader.name, (root / "startup.sh").read_text(), leader.kill, root)

    def left(self, leader):
        next(guest for guest in self.guests if guest.name == leader.name).kill()

    def here(self):
        return self.stage.scheduler.current.process.computer

    def _start(self, name, script, on_poweroff, root=None):
        self.guests.append(Guest(self.stage, name, script, on_poweroff, root))
        self.stage.happened("boot")
        return self.guests[-1]

    def _start_job(self, _command, *, env, cwd, **_):
        self.jobs.append(Supervisor(self.stage, self.here(), env, cwd))
        return self.jobs[-1]

    def _saying(self, say):
        def saying(journal, text):
            stage = self.stage
            stage.log(f"says: {text!a}")
            if "cannot take a snapshot" in text and not (stage.disk.troubles or stage.bucket.troubles):
                stage.scheduler.crashes.append(f"the agent says {text!a}")  # which is how it survives a crash
            say(journal, text)

        return saying

    def _jobs_here(self):
        return [job for job in self.jobs if job.process.alive and job.process.computer is self.here()]

    def _open_for_writing(self, _folder):
        return {inode for job in self._jobs_here() for inode in job.writing}

    @contextlib.contextmanager
    def _frozen(self, _folder):
        jobs = self._jobs_here()
        for job in jobs:
            job.may_run.clear()
        try:
            yield []
        finally:
            for job in jobs:
                job.may_run.set()


class Guest:
    home = None

    def __init__(self, stage, name, script, on_poweroff, root):
        self.stage, self.name, self.on_poweroff, self.running = stage, name, on_poweroff, True
        self.root, self._on_a_host = root or stage.folder / name, root is not None
        self._settings = re.search(r"cat >boot.json <<.*\n(.*)", script)[1]
        self._life_seconds = int(re.search(r"cat booted\) \+ (\d+)", script)[1])
        self._processes, self._powering_off, self._hung = [], False, False
        self._born, self.said = stage.now(), ""
        self.spawn("machine", self._bootstrap)

    def spawn(self, kind, main):
        self._processes.append(self.stage.scheduler.spawn(kind, main, self))
        return self._processes[-1]

    def kill(self):
        if self.running:
            self.running = False
            self.stage.log(f"{self.name} is off")
            self.hang()

    def hang(self):
        if self._on_a_host and not (
            self._hung or self.has("ended")
        ):  # its watchdog touches this every second
            with contextlib.suppress(FileNotFoundError):
                os.utime(self.root / "alive", (self.stage.now() - 0.5,) * 2)
        self._hung = True
        for process in self._processes:
            self.stage.scheduler.kill(process)

    def shutdown(self):
        self._powering_off = not self._on_a_host
        self.touch("reclaimed")
        if self._powering_off and not self._hung and not any(one.alive for one in self._processes[1:]):
            self.stage.after(1, self._cut_power)

    def power_off(self):
        self._cut_power()
        self.stage.sleep(1)

    def console(self):
        return self.said

    def touch(self, name):
        with contextlib.suppress(OSError):
            (self.root / name).touch()
            self.stage.date(self.root / name)
            return True
        return False

    def has(self, name):
        return (self.root / name).exists()

    def ask(self, function):
        """As `Machine.guest_output`."""
        method = getattr(self.stage.site, f"guest_{function.removeprefix('declare -F ').split()[0]}", None)
        answer = method and (
            True if function.startswith("declare") and "&&" not in function else method(self)
        )
        return answer if isinstance(answer, str) else "" if answer else None

    def _cut_power(self):
        if self.running:
            self.kill()
            self.on_poweroff()

    def _bootstrap(self):
        stage = self.stage
        stage.sleep(0.1 if self._on_a_host else BOOT_SECONDS)
        with contextlib.suppress(OSError):
            self.root.mkdir(exist_ok=True)
            (self.root / "unsaved").unlink(missing_ok=True)
            self.touch("alive")
            if not self.has("booted"):
                (self.root / "booted").write_text(str(int(stage.now())))
            (self.root / "boot.json").write_text(self._settings)
            stage.scheduler.thread(self._watchdog)
            is_ready = (
                self.ask("declare -F prepare_machine") is None or self.ask("prepare_machine") is not None
            )
            if is_ready and self._fetch_agent():
                machine = Machine(self.root, thresholds=stage.thresholds)
                agent = self.spawn("machine", lambda: attempt.main(machine, stage.log) or 0)
                Child(stage.scheduler, agent)._ended.wait()
                stage.log(f"the agent has ended {agent.error or ''}")
        self._keep_unsaved()
        self._end_bill()

    def _fetch_agent(self):
        settings, give_up = json.loads(self._settings), self.stage.now() + 600
        while self.stage.now() < give_up and not self.has("reclaimed"):
            with contextlib.suppress(StoreError):
                store = Store(Location(**settings["storage"]))
                return store.head(f"runs/{settings['run_id']}/code/agent.zip") is not None
            self.stage.sleep(3)
        return False

    def _watchdog(self):
        while (left := self._deadline() - self.stage.now()) > 0:
            self.stage.sleep(min(left, 60))
        self.touch("overdue")
        self._keep_unsaved()
        self._end_bill()

    def _keep_unsaved(self):
        if self.has("unsaved") and not self.has("reclaimed"):
            self.ask("keep_volume")

    def _deadline(self):
        with contextlib.suppress(OSError, ValueError):
            return int((self.root / "deadline").read_text())
        return self._born + self._life_seconds

    def _end_bill(self):
        while True:
            self.power_off() if self._powering_off else self.stage.site.guest_end_bill(self)
            self.stage.scheduler.poll(5)
