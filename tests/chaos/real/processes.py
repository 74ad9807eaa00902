"""The real `dayfly` commands, and the engines that they start."""

import contextlib
import json
import os
import shlex
import signal
import tempfile

import psutil

from dayfly.stacks.engine import install
from tests.harness import start_dayfly

UNFORESEEN = "--debug shows the traceback"


class Command:
    def __init__(self, stage, verb, arguments):
        self.stage, self.verb = stage, verb
        self._out, self._err = (stage.closing.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))  # noqa: SIM115
        self._process = start_dayfly(verb, *arguments, "--json", stdout=self._out, stderr=self._err)
        self._told = False
        stage.closing.callback(self.kill)

    @property
    def running(self):
        running = self._process.poll() is None
        if not running and not self._told:
            self._told = True
            self.stage.log(f"`{self.verb}` exits {self._process.returncode}:\n{_text(self._err)}")
        return running

    @property
    def said(self):
        return _text(self._err)[-600:] + _text(self._out)[:600]

    @property
    def named(self):
        answer = json.loads(_text(self._out) or "{}")
        if self.verb == "reap":
            return [line["id"] for line in answer if line["verdict"] in ("kept", "failed")]
        return [leftover["id"] for leftover in answer.get("leftovers", ())]

    @property
    def crash(self):
        said = _text(self._err)
        return f"`{self.verb}` crashed: {said[-600:]}" if UNFORESEEN in said else None

    def kill(self):
        self._process.kill()
        self._process.wait()

    def interrupt(self):
        self._process.send_signal(signal.SIGINT)
        return True


class Engines:
    """DAYFLY_PULUMI names a script that notes its process id, and then becomes the engine."""

    def __init__(self, stage):
        self.stage, self._started, self._notes = stage, {}, stage.folder / "engines"
        real, script = install.find().resolve(), stage.folder / "pulumi-noted"
        self._notes.touch()
        script.write_text(
            f'#!/bin/sh\necho "$$ $1" >>{shlex.quote(str(self._notes))}\n'
            f'PATH="$PATH":{shlex.quote(str(real.parent))} exec {shlex.quote(str(real))} "$@"\n'
        )
        script.chmod(0o755)
        stage.patch.setenv("DAYFLY_PULUMI", str(script))
        stage.keep_doing(self._notice)
        stage.closing.callback(self.kill, plugins_too=True)

    def running(self):
        return [process for process in list(self._started.values()) if process and _is_alive(process)]

    def kill(self, plugins_too=False):
        engines = self.running()
        for engine in engines:
            with contextlib.suppress(psutil.NoSuchProcess):
                plugins = engine.children(recursive=True) if plugins_too else []
                for process in [engine, *(one for one in plugins if os.getsid(one.pid) == engine.pid)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
        return bool(engines)

    def _notice(self):
        for pid, verb in map(str.split, self._notes.read_text().splitlines()):
            if pid not in self._started:
                self._started[pid] = None
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._started[pid] = psutil.Process(int(pid))
                if verb in ("up", "destroy"):
                    self.stage.happened(verb)


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _text(file):
    return os.pread(file.fileno(), 2**22, 0).decode(errors="replace")
