"""Calls the functions of host.sh on a host, through the system's ssh."""

import base64
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

from pydantic import ValidationError

from dayfly.components.ssh.options import HostOptions
from dayfly.errors import ProviderError, UsageError

TIMEOUT_SECONDS = 120
_PREFIX = "dayfly-says "
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=30",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    # What a config may set for interactive logins, and neither we nor the job should get.
    "RequestTTY=no",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ControlMaster=no",  # an open master is still used
)
_REJECTED = ("Permission denied (", "Host key verification failed", "Too many authentication failures")

Answer = dict[str, str]


class UnreachableError(ProviderError):
    """The connection failed. The host, and our machines on it, may be as alive as ever."""


@dataclass(frozen=True)
class Host:
    options: HostOptions
    identity: str = ""
    """Who answered when the run was planned. Another host's or user's "no machine" is not believed."""

    @classmethod
    def at(cls, place: Mapping[str, str]) -> "Host":
        """Checked again, since a place comes from a record that a machine can write to."""
        try:
            given = {key: place.get(key) for key in ("host", "port", "folder")}
            return cls(HostOptions.model_validate(given), place.get("identity", ""))
        except ValidationError:
            raise ProviderError("the record does not name a valid ssh host") from None

    @property
    def place(self) -> dict[str, str]:
        port = {"port": str(self.options.port)} if self.options.port else {}
        return {"host": self.options.host, "folder": self.options.folder, "identity": self.identity} | port

    @property
    def destination(self) -> list[str]:
        """For ssh. A host never starts with `-`."""
        return [*(["-p", str(self.options.port)] if self.options.port else []), self.options.host]

    def ask(self, function: str, **variables: str) -> Answer:
        """The login shell sees only `bash -s`. All else goes through its input, so `ps` shows none of it."""
        host = self.options.host
        variables |= {"folder": self.options.folder, "identity": self.identity}
        script = resources.files("dayfly.components.ssh").joinpath("host.sh").read_text("utf-8")
        assigned = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
        try:
            done = subprocess.run(
                [client(), *(f"-o{option}" for option in _OPTIONS), *self.destination, "bash -s"],
                # In braces, so that a script that is cut short does nothing.
                input=f"{{\n{assigned}{script}\nanswer {function} </dev/null\n}}\n".encode(),
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
                # A jump host's ssh does not inherit BatchMode, so it gets no terminal or window to ask in.
                start_new_session=True,
                env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
            )
        except subprocess.TimeoutExpired:
            raise UnreachableError(f"{host} did not answer in {TIMEOUT_SECONDS} s", self._advice) from None
        answer = _parsed(done.stdout.decode(errors="replace"))
        if "error" in answer:
            raise ProviderError(f"{host}: {answer['error']}", answer.get("hint") or None)
        if done.returncode == 0 and "done" in answer:
            return answer
        errors = done.stderr.decode(errors="replace")
        why = " ".join(" ".join(errors.splitlines()[-2:]).split())[-400:] or "its answer was cut short"
        if done.returncode != 255:
            raise ProviderError(f"a command failed on {host}: {why}", None if answer else self._advice)
        if any(sign in errors for sign in _REJECTED):
            raise ProviderError(f"cannot log in to {host}: {why}", self._advice)
        raise UnreachableError(f"cannot reach {host}: {why}", self._advice)

    @property
    def _advice(self) -> str:
        return f"`{shlex.join(['ssh', *self.destination])} bash --version` must work without asking anything."


def client() -> str:
    if found := shutil.which("ssh"):
        return found
    raise NoClientError("`ssh` is not on PATH", "Install an OpenSSH client.")


class NoClientError(UsageError, ProviderError):
    """Bad set-up before a launch, and after one a doubt about the machine."""


def _parsed(output: str) -> Answer:
    """A shell's start-up files may print anything around our lines."""
    lines = (line.removeprefix(_PREFIX) for line in output.splitlines() if line.startswith(_PREFIX))
    pairs = (line.partition(" ") for line in lines)
    try:
        return {key: base64.b64decode(value).decode(errors="replace") for key, _, value in pairs}
    except ValueError:
        return {}
