"""Drives the Pulumi CLI for one stack. The Automation API would run several commands for each of these."""

import contextlib
import fcntl
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from dayfly.components import registry
from dayfly.components.aws import login
from dayfly.errors import SEND_CODES, DayflyError, EngineError, Refusal, read_code
from dayfly.home import home, write_private
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest, Owner
from dayfly.record.store import Store
from dayfly.spec.model import JobSpec
from dayfly.stacks import hooks
from dayfly.stacks.engine import backend, install
from dayfly.stacks.engine.locks import Holder, Leases, kill_plugins
from dayfly.stacks.reporter import Reporter

_PROGRAM = """\
import gc

gc.disable()  # it lives for seconds, most of them spent on imports
from dayfly.stacks.program import from_request

from_request("request.json")
"""
# The language host runs `python -m pip list` here, only to find plugins.
_NO_PLUGINS = """\
import runpy, sys

if sys.argv[1:2] == ["list"]:
    print("[]")
else:
    del sys.path[0]
    runpy.run_module("pip", run_name="__main__")
"""
# Without a toolchain, Pulumi takes the Python of any uv or Poetry project above the folder.
_RUNTIME = "runtime: {name: python, options: {toolchain: pip}}"
_LOCK_WAIT_SECONDS = 600


def needs_plugins(spec: JobSpec, offers: Iterable[Offer]) -> bool:
    clouds = any(registry.provider(offer.provider).traits.extra_modules for offer in offers)
    return clouds or bool(hooks.scripts(spec))


def stacks_of(project: str, store: Store, reporter: Reporter) -> list["Engine"]:
    """Those on the backend that a new run would use."""
    owner = backend.new_owner(project, "-", "-")
    if (found := backend.stacks_in_folder(owner)) is None:
        listed = Engine(owner, {}, False, reporter)._ask("stack", "ls", "--json", "-Q")
        # A bucket of Pulumi's old layout has no projects, and lists every stack that the user has.
        names = (stack["name"].split("/") for stack in listed)
        found = [parts[-1] for parts in names if parts[1:-1] == [project]]
    return [
        Engine(backend.new_owner(project, name, name), {}, False, reporter, store) for name in sorted(found)
    ]


class Engine:
    def __init__(
        self,
        owner: Owner,
        request: Mapping[str, object],
        plugins: bool,
        reporter: Reporter,
        store: Store | None = None,
    ) -> None:
        self.leases = Leases(owner, store)
        self.owner, self.request, self.plugins, self.reporter = owner, request, plugins, reporter
        self.folder = home() / "stacks" / owner.project / owner.stack

    def up(self) -> None:
        with self._project():
            if not (self.folder / "initialised").exists():
                provider = os.environ.get("DAYFLY_SECRETS_PROVIDER")
                chosen = ["--secrets-provider", provider] if provider else []
                self._run(["stack", "init", "--no-select", *chosen], harmless="already exists")
                (self.folder / "initialised").touch()
            self._restore_stack_file()
            self._run(["up", "--yes", "--skip-preview", "--suppress-outputs"])

    def destroy(self) -> None:
        """Also removes the stack. One that does not exist is fine."""
        with self._project():
            with contextlib.suppress(EngineError):  # there may be no such stack
                self._restore_stack_file()
            destroy = ["destroy", "--yes", "--skip-preview", "--remove"]
            try:
                self._run(destroy, harmless="no stack named")
            except PulumiFailure as failure:
                # The first release's stacks terminate an instance again, which may be refused once EC2 has
                # forgotten it. A refresh drops it from the state only if it is gone.
                if "EC2: TerminateInstances" not in failure.output:
                    raise
                self._run(
                    ["refresh", "--yes", "--skip-preview", "--target", "**aws:ec2/instance:Instance::**"]
                )
                self._run(destroy)
            shutil.rmtree(self.folder)
            self.leases.forget()

    def is_busy(self) -> bool:
        """Whether an engine is at work on this stack, here or elsewhere."""
        if self.leases.store:
            return self.leases.any_alive()
        folder = Path(backend.folder_of(self.owner) or "", ".pulumi", "locks")
        try:
            locks = [
                json.loads(file.read_bytes())
                for file in folder.glob(f"*/{self.owner.project}/{self.owner.stack}/*.json")
            ]
            return not all(self.leases.is_dead(Holder(lock["hostname"], lock["pid"])) for lock in locks)
        except (OSError, ValueError, LookupError):  # a lock is being written or removed
            return True

    def requests(self) -> list[AttemptRequest]:
        """The attempts that the Pulumi state knows of."""
        resources = self._deployment().get("resources") or []
        found = (resource.get("outputs", {}).get("intent") for resource in resources)
        return [AttemptRequest.model_validate_json(text) for text in dict.fromkeys(filter(None, found))]

    def run_key(self, record_url: str) -> str | None:
        """The key of that run's secrets, if the stack holds the run."""
        with tempfile.TemporaryDirectory() as folder:
            state = self.output_of(
                Path(folder), "stack", "export", "--show-secrets", "--stack", self.owner.stack
            )
        for resource in (json.loads(state).get("deployment") or {}).get("resources") or []:
            if resource.get("id") == record_url and (key := resource.get("outputs", {}).get("key")):
                return str(json.loads(key["plaintext"]))
        return None

    def output_of(self, folder: Path, *arguments: str) -> str:
        """What a command prints, with this folder as its project. It takes no lock."""
        binary = install.ensure(self.reporter)
        self._write_project(folder)
        done = subprocess.run(
            [binary, *arguments, "--non-interactive", "--color", "never"],
            cwd=folder,
            env=self._environment(binary),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            output, name = _diagnostics(done.stdout) + done.stderr, " ".join(arguments[:2]).partition(" -")[0]
            raise PulumiFailure(f"`pulumi {name}` failed: {errors_in(output)}", output)
        return done.stdout

    def _ask(self, *arguments: str) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            return json.loads(self.output_of(Path(folder), *arguments))

    def _deployment(self) -> dict[str, Any]:
        """Empty for a stack that has had no update."""
        return self._ask("stack", "export", "--stack", self.owner.stack).get("deployment") or {}

    def _restore_stack_file(self) -> None:
        """Only the computer that made the stack has this file. Without it, Pulumi turns to a passphrase."""
        file = self.folder / f"Pulumi.{self.owner.stack}.yaml"
        if self.owner.passphrase_file or file.exists():
            return
        settings = backend.secrets_settings(self._deployment().get("secrets_providers") or {})
        write_private(file, json.dumps(settings))  # JSON is YAML

    def _write_project(self, folder: Path) -> None:
        write_private(folder / "Pulumi.yaml", f"name: {self.owner.project}\n{_RUNTIME}\n")
        if self.plugins:
            (folder / "pip.py").unlink(missing_ok=True)
        else:
            write_private(folder / "pip.py", _NO_PLUGINS)

    @contextlib.contextmanager
    def _project(self) -> Iterator[None]:
        self.folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with Path(f"{self.folder}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # so that two commands here never both break a stale lock
            self._write_project(self.folder)
            write_private(self.folder / "__main__.py", _PROGRAM)
            write_private(self.folder / "request.json", json.dumps(self.request))
            yield
            if not self.folder.exists():
                Path(lock.name).unlink(missing_ok=True)

    def _run(self, arguments: list[str], harmless: str | None = None) -> None:
        give_up = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            code, output = self._command(arguments)
            if code == 0 or (harmless and re.search(f"^error: .*{harmless}", output, re.MULTILINE)):
                return
            if "unexpected end of JSON input" in output and backend.drop_torn_locks(self.owner):
                continue
            holders = Holder.all_in(output)
            is_locked = holders or "Another update is currently in progress" in output
            if not is_locked or time.monotonic() > give_up:
                raise PulumiFailure(f"`pulumi {arguments[0]}` failed: {errors_in(output)}", output)
            holders = holders or self._cloud_holders()
            if holders and self.leases.may_break(holders):
                for holder in filter(self.leases.is_here, holders):
                    kill_plugins(holder.pid)
                if self._command(["cancel", "--yes"])[0] == 0:
                    self.leases.release(holders)
            else:
                self.reporter.busy("waiting for another Pulumi command on this stack")
                time.sleep(2)

    def _cloud_holders(self) -> list[Holder]:
        """Pulumi Cloud names no holder. It is an engine with a lease, or else only its age is known."""
        with contextlib.suppress(DayflyError):
            if leased := self.leases.holders():
                return leased
            updates = self._ask("stack", "history", "--json", "--page-size", "1", "--stack", self.owner.stack)
            running = (update for update in updates if update["result"] == "in-progress")
            return [Holder("", 0, datetime.fromisoformat(update["startTime"])) for update in running]
        return []

    def _command(self, arguments: list[str]) -> tuple[int, str]:
        binary, log = install.ensure(self.reporter), self.folder / "engine.log"
        # Its own log file and session, so that neither Ctrl-C nor our exit stops it during a create.
        with log.open("wb") as output:
            process = subprocess.Popen(
                [binary, *arguments, "--stack", self.owner.stack, "--non-interactive", "--color", "never"],
                cwd=self.folder,
                env=self._environment(binary),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        with self.leases.held(process):
            process.wait()
        kill_plugins(process.pid)
        return process.returncode, log.read_text(errors="replace")

    def _environment(self, binary: Path) -> dict[str, str]:
        path = [os.environ.get("PATH", os.defpath), str(binary.resolve().parent)]
        env = os.environ | install.QUIET | login.engine_environment(home())
        env["PATH"] = os.pathsep.join(path)
        if self.owner.backend:  # a stack of the user's own is wherever they are logged in
            env["PULUMI_BACKEND_URL"] = backend.for_engine(self.owner.backend)
        env |= {"DAYFLY_HOME": str(home()), SEND_CODES: "1"}
        env |= {"PULUMI_PYTHON_CMD": sys.executable, "PULUMI_DIY_BACKEND_DISABLE_CHECKPOINT_BACKUPS": "true"}
        if not self.plugins:  # it would download one for each provider SDK that is installed
            env["PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"] = "true"
        if folder := backend.folder_of(self.owner):
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            backend.drop_torn_sidecars(self.owner)
        if file := self.owner.passphrase_file:
            write_private(Path(file), secrets.token_urlsafe(32), replace=False)
            env.pop(backend.PASSPHRASE[0], None)
            env[backend.PASSPHRASE[1]] = file
        return env


class PulumiFailure(EngineError):
    def __init__(self, what: str, output: str) -> None:
        code, self.output = read_code(output)
        super().__init__(what, "--debug shows all that Pulumi said.", code=code)
        self.add_note(self.output)


def all_said(error: EngineError) -> str:
    return error.output if isinstance(error, PulumiFailure) else error.what


def refusal_in(error: EngineError, provider: str) -> Refusal | None:
    """Why a create failed, if another offer is worth trying: from our own code, or else from the plugin."""
    if error.code and error.code != "overtaken":
        return error.code
    return registry.provider(provider).refusal(all_said(error))


def _diagnostics(printed: str) -> str:
    try:
        found = json.loads(printed).get("diagnostics") or []
    except (ValueError, AttributeError):
        return printed
    return "".join(f"{one.get('message', '')}\n" for one in found if one.get("severity") == "error")


def errors_in(output: str) -> str:
    _, output = read_code(output)
    if ours := re.findall(r"(?m)^\s*dayfly\.[\w.]+: (.*)", output):  # under a dynamic provider's traceback
        return str(ours[-1])[:2000]
    diagnostics = output.partition("Diagnostics:")[2].partition("\nResources:")[0] or output
    lines = [line.strip() for line in diagnostics.splitlines() if line.strip()]
    first = next((index for index, line in enumerate(lines) if line.startswith("error:")), 0)
    noise = ("error: update failed", "pulumi:pulumi:Stack", "Duration:")
    kept = [line.removeprefix("error: ") for line in lines[first:] if not line.startswith(noise)]
    return "\n".join(kept if len(kept) <= 8 else [*kept[:3], "...", *kept[-4:]])[:2000]
