"""The real `Booter`: each guest is systemd and cloud-init under nspawn, with an overlay as its OS volume.

A container is one command on the same root file system, with no init system."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest

from tests.clouds.rig import disk, tools

GCC = "/usr/bin/gcc"


def require_root_file_system():
    if reason := tools.why_not():
        _skip(reason)
    if not tools.root_file_system().exists():
        pytest.fail("the guest is not built yet: run `python -m tests.clouds.rig.tools`", pytrace=False)
    return tools.root_file_system()


def _skip(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI may not skip this test", pytrace=False)
    pytest.skip(reason)


def _other_interfaces():
    return [name for _, name in socket.if_nameindex() if name != "lo"]


class Rig:
    """To change the guests that boot afterwards, add to `env`, `files` (path to content) or `binds` (host
    folders, seen read-only at the same path), or to `missing` (files that the image lacks), take from
    `masked` (units), or set `gpus`."""

    def __init__(self, folder):
        self.base = require_root_file_system()
        self.folder = folder
        self.files = {GCC: "#!/bin/sh\n"}  # or every boot would install the real one
        self.masked = set(disk.MASKED.split())
        self.missing = []
        self.gpus = [{}]  # one dict a GPU, over nvidia-smi's fields for an idle H200, which will do for less
        self.nspawn_options = []
        self.guests = []
        self.warm()

    def warm(self):
        """Guests get the tests' own Python and packages, so that they install nothing. It is the default."""
        self.binds = [sys.prefix, sys.base_prefix]
        self.env = {"DAYFLY_AGENT_PYTHON": sys.executable, "PIP_NO_INDEX": "1"}

    def cold(self, mirror, monkeypatch):
        """Guests have nothing of ours, and the launcher's settings send their downloads to `mirror`."""
        self.binds, self.env = [], dict(mirror.guest_env)
        for name, value in mirror.settings.items():
            monkeypatch.setenv(name, value)

    def amd(self):
        """Guests get the device files of an AMD GPU, and no NVIDIA GPU."""
        self.gpus = []
        self.nspawn_options += ["--bind=/dev/null:/dev/kfd", "--bind=/dev/null:/dev/dri/renderD128"]

    def allow_docker(self):
        """Lets a guest run a Docker engine of its own. That adds no interface, route or firewall rule."""
        self.nspawn_options += ["--capability=CAP_NET_ADMIN", "--system-call-filter=@keyring bpf"]
        settings = {"bridge": "none", "iptables": False, "ip-forward": False, "ip-masq": False}
        # Since Docker 29 a container starts with this soft limit. The guest has an older Docker.
        settings["default-ulimits"] = {"nofile": {"Name": "nofile", "Soft": 1024, "Hard": 4096}}
        self.files["/etc/docker/daemon.json"] = json.dumps(settings | {"storage-driver": "vfs"})

    def boot(self, name, user_data, env=None, on_poweroff=None, *, startup_script=None):
        machine = self._machine(name)
        disk.write(
            machine / "disk",
            self.base,
            name=name,
            user_data=user_data,
            startup_script=startup_script,
            env=self.env | (env or {}),
            gpus=self.gpus,
            files=self.files,
            masked=self.masked,
        )
        return self._start(RealGuest, name, machine, ["--boot"], on_poweroff)

    def run_container(self, name, command, env=None, on_exit=None, *, fresh_disk=False):
        machine = self._machine(name, fresh_disk)
        disk.write_image(machine / "disk", gpus=self.gpus, files=self.files)
        variables = [f"--setenv={key}={value}" for key, value in (self.env | (env or {})).items()]
        limit = "--rlimit=RLIMIT_NOFILE=1024:4096"  # the soft limit is Docker 29's
        return self._start(RealContainer, name, machine, [limit, *variables, "--", *command], on_exit)

    def _machine(self, name, fresh_disk=False):
        # A guest shares this network, and runs whatever it is given as root.
        if others := _other_interfaces():
            raise RuntimeError(f"refusing to boot beside {', '.join(others)}: run under tests/isolated.sh")
        machine = self.folder / re.sub(r"[^\w.-]", "_", name)
        assert not any(g.running and g.machine == machine for g in self.guests), f"{name} is already running"
        for part in ("disk", "work", "root"):
            if fresh_disk:
                shutil.rmtree(machine / part, ignore_errors=True)
            (machine / part).mkdir(parents=True, exist_ok=True)
        disk.remove(machine / "disk", self.missing)
        return machine

    def _start(self, kind, name, machine, arguments, on_poweroff):
        options = [*(f"--bind-ro={path}" for path in self.binds), *self.nspawn_options, *arguments]
        guest = kind(name, self.base, machine, options, on_poweroff)
        self.guests.append(guest)
        return guest

    def close(self):
        for guest in self.guests:
            guest.kill()
        for guest in self.guests:
            print(f"--- console of {guest.name} ---\n{guest.console()[-20_000:]}")  # shown when a test fails
        shutil.rmtree(self.folder)
        crashed = [guest.name for guest in self.guests if guest.crashed]
        assert not crashed, f"nspawn failed for {crashed}"


class RealGuest:
    POWER_BUTTON = signal.SIGRTMIN + 4  # systemd starts poweroff.target
    INIT_GROUP = "payload/init.scope"

    def __init__(self, name, base, machine, options, on_poweroff):
        self.name, self.base, self.machine = name, base, machine
        self.crashed = False
        self._log = machine / f"console-{uuid.uuid4().hex[:8]}.log"
        self._log.touch()
        self._killed, self._pressed, self._off, self._done = (threading.Event() for _ in range(4))
        cgroups, ours = _cgroups()
        _remove_abandoned(ours)
        self.cgroup = ours / f"dayfly-rig-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self.cgroup.mkdir()
        command = [
            "setpriv",
            "--pdeathsig=KILL",
            "unshare",
            "--mount",
            "--pid",
            "--kill-child",
            "--mount-proc",
        ]
        command += [
            "bash",
            Path(__file__).with_name("boot.sh"),
            base,
            machine,
            cgroups,
            self.cgroup,
            *options,
        ]
        threading.Thread(target=self._live, args=(command, on_poweroff), daemon=True).start()

    @property
    def running(self):
        return not self._off.is_set()

    def kill(self):
        self._killed.set()
        assert self._off.wait(120), f"{self.name} outlived its power"

    def shutdown(self):
        self._pressed.set()

    def wait(self, timeout=240):
        """Returns when the guest is off and `on_poweroff` has run."""
        assert self._done.wait(timeout), f"{self.name} still runs after {timeout} s"

    def wait_for(self, text, timeout=240):
        """Returns when the console has this text."""
        end = time.monotonic() + timeout
        while True:
            over = not self.running or time.monotonic() > end
            if text in self.console():
                return
            assert not over, f"{self.name} never said {text!r}"
            time.sleep(0.1)

    def console(self):
        return self._log.read_text(errors="replace")

    def read(self, path):
        for layer in (self.machine / "disk", self.base):
            file = layer / path.lstrip("/")
            if file.is_char_device():  # the overlay's mark for a deleted file
                break
            if file.is_file() and file.resolve().is_relative_to(layer.resolve()):
                return file.read_bytes()
        raise FileNotFoundError(path)

    def run(self, script):
        """What a shell script prints in the running guest."""
        init = self._init()
        assert init, f"{self.name} is not running"
        command = ["nsenter", "--all", f"--target={init}", "/bin/bash", "-ec", script]
        env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
        return subprocess.check_output(command, env=env, text=True, timeout=120)

    def _live(self, command, on_poweroff):
        # The death signal is tied to the thread that starts a process, so this thread stays to the end.
        try:
            with self._log.open("ab") as log:
                process = subprocess.Popen(
                    command,
                    env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            while process.poll() is None and not self._killed.wait(0.05):
                if self._pressed.is_set() and (init := self._init()):
                    self._pressed.clear()
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(init, self.POWER_BUTTON)
            self.crashed = self._is_crash(process.poll())
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            while not _remove_cgroup(self.cgroup):
                time.sleep(0.02)
            self._off.set()
            if on_poweroff and not self._killed.is_set():
                on_poweroff()
        finally:
            self._off.set()
            self._done.set()

    def _is_crash(self, code):
        return bool(code)

    def _init(self):
        """The host's pid of the guest's process 1; of systemd, once that handles signals."""
        with contextlib.suppress(OSError):
            for pid in (self.cgroup / self.INIT_GROUP / "cgroup.procs").read_text().split():
                if re.search(r"(?m)^NSpid:.*\t1$", Path(f"/proc/{pid}/status").read_text()):
                    return int(pid)
        return None


class RealContainer(RealGuest):
    POWER_BUTTON = signal.SIGTERM
    INIT_GROUP = "payload"

    def _is_crash(self, code):
        return False  # nspawn exits with the command's code


def _cgroups():
    """Where cgroup2 is mounted, and this process's group in it."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    top = Path(next(mount[1] for mount in mounts if mount[2] == "cgroup2"))
    return top, top / re.search(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text())[1]


def _remove_cgroup(cgroup):
    """The kernel removes only a group without processes."""
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
    return not cgroup.exists()


def _remove_abandoned(parent):
    """A test process that was killed takes its guests with it, but leaves their empty groups."""
    for cgroup in parent.glob("dayfly-rig-*"):
        if not Path("/proc", cgroup.name.split("-")[2]).exists():
            _remove_cgroup(cgroup)
