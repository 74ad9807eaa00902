"""The `pulumi` program under the real `Engine`: a process of its own, whose lock outlasts a kill."""

import json
import socket
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.stacks import program
from dayfly.stacks.engine import driver, install, locks
from tests.chaos.simulated.waiting import Event, Like
from tests.clouds.kit.inprocess import Stack


class Child:
    """A process as `subprocess.Popen` shows it."""

    def __init__(self, scheduler, process):
        self.scheduler, self.process, self.pid = scheduler, process, process.pid
        self._ended = Event(scheduler)
        process.at_exit.append(self._ended.set)

    @property
    def returncode(self):
        if self.process.error:
            raise self.process.error
        return None if self.process.alive else -9 if self.process.answer is None else self.process.answer

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired("", timeout)
        return self.returncode

    def kill(self):
        self.scheduler.kill(self.process)


class Pulumi:
    def __init__(self, stage):
        self.stage, self.scheduler = stage, stage.scheduler
        self.stacks, self.locks = {}, {}
        patch, here = stage.patch, lambda: self.scheduler.current.process.computer
        patch.setattr(install, "find", lambda: Path("/nowhere/pulumi"))
        patch.setattr(driver, "subprocess", Like(subprocess, Popen=self._start, run=self._ask))
        patch.setattr(locks, "subprocess", Like(subprocess, Popen=self._start_renewer))
        patch.setattr(locks, "socket", Like(socket, gethostname=lambda: here().name))
        patch.setattr(locks, "_is_alive", lambda pid: self.scheduler.processes[pid].alive)
        for module in (driver, locks):
            patch.setattr(module, "kill_plugins", lambda pid: None)

    def _start(self, command, *, cwd, env, stdout, **_):
        name = command[command.index("--stack") + 1]
        place = self._backend(env), cwd.parent.name, name

        def main():
            self.stage.sleep(1)
            try:
                getattr(self, f"_{command[1]}")(place, cwd)
            except Exception as error:
                self.stage.log(f"pulumi {command[1]} failed: {str(error)[-400:]}")
                Path(stdout.name).write_text(f"error: {error}\n")
                return 255
            self.stage.log(f"pulumi {command[1]} done")
            return 0

        return Child(self.scheduler, self.scheduler.spawn("engine", main))

    def _start_renewer(self, command, **_):
        *_, location, key, pid = command
        store = Store(Location.model_validate_json(location))
        return Child(
            self.scheduler, self.scheduler.spawn("renewer", lambda: locks._renew(store, key, int(pid)))
        )

    def _ask(self, command, *, env, cwd, **_):
        project = Path(cwd, "Pulumi.yaml").read_text().split()[1]
        here = {
            place[2]: stack
            for place, stack in self.stacks.items()
            if place[:2] == (self._backend(env), project)
        }
        if command[2] == "ls":
            answer = [{"name": f"organization/{project}/{name}"} for name in here]
        elif (name := command[command.index("--stack") + 1]) not in here:
            return SimpleNamespace(returncode=255, stdout="", stderr=f"error: no stack named '{name}' found")
        else:
            resources = here[name].resources
            answer = {"deployment": {"resources": [{"outputs": one.outputs} for one in resources]}}
        return SimpleNamespace(returncode=0, stdout=json.dumps(answer))

    def _backend(self, env):
        """A folder is another one on each computer."""
        url = env["PULUMI_BACKEND_URL"]
        return url, url.startswith("file://") and self.scheduler.current.process.computer.name

    def _stack(self, place, _folder):
        if place in self.stacks:
            raise RuntimeError(f"stack '{place[2]}' already exists")
        if file := self._file(place):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("{}")
        self.stacks[place] = Stack(*self.stage.site.plugins, project=place[1], name=place[2])

    def _up(self, place, folder):
        self._locked(
            place, "up", lambda stack: stack.up(lambda: program.from_request(folder / "request.json"))
        )

    def _destroy(self, place, _folder):
        self._locked(place, "destroy", Stack.destroy)
        del self.stacks[place]
        if file := self._file(place):
            file.unlink(missing_ok=True)

    def _cancel(self, place, _folder):
        holder, _ = self.locks.pop(place, (None, None))
        if holder and holder.alive:
            self.scheduler.crashes.append("the lock of a live engine was broken")

    def _locked(self, place, event, action):
        if place not in self.stacks:
            raise RuntimeError(f"no stack named '{place[2]}' found")
        if place in self.locks:
            holder, since = self.locks[place]
            by = f"created by me@{holder.computer.name} (pid {holder.pid}) at {since:%Y-%m-%dT%H:%M:%SZ}"
            raise RuntimeError(f"the stack is currently locked by 1 lock(s). {by}")
        self.stage.disk.touch()
        self.locks[place] = self.scheduler.current.process, datetime.now(UTC)
        self.stage.happened(event)
        try:
            action(self.stacks[place])
        finally:
            self.locks.pop(place, None)

    def _file(self, place):
        (url, computer), project, name = place
        is_here = computer and url.startswith(f"file://{self.scheduler.current.process.computer.home}")
        return is_here and Path(url.removeprefix("file://"), ".pulumi", "stacks", project, f"{name}.json")
