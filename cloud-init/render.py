"""Renders the bootstrap. A job's commands, env and paths never pass through here: they are in the record."""

import functools
import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources

import jinja2
from pydantic import PositiveFloat, TypeAdapter, ValidationError

from dayfly.cloud_init import downloads
from dayfly.errors import UsageError
from dayfly.spec.model import Location

TIMEOUTS = "DAYFLY_AGENT_TIMEOUTS"


@dataclass(frozen=True)
class Boot:
    """The run's part of a startup script."""

    storage: Location
    run_id: str
    attempt_id: int
    agent_sha256: str
    life_seconds: int
    secrets_key: str = field(repr=False)
    node: int = 0


@dataclass(frozen=True)
class ScriptBoot:
    """Takes the place of `Boot` on a machine that has no record, and runs the user's script alone."""

    script: str = field(repr=False)
    run_id: str
    life_seconds: int


@dataclass(frozen=True)
class Guest:
    """The provider's part of a startup script."""

    script: str
    """The text of its guest.sh, which defines `end_bill` and `reclaim_noticed`.

    It may also define `keep_volume`, `prepare_machine` and `scratch_dir`; see docs/dev/adding-a-provider.md.
    """
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For guest.sh alone: they are not exported, so they may be secret."""
    access: Mapping[str, str] = field(default_factory=dict, repr=False)
    """How the machine logs in to the store; see `dayfly.record.connect.Access`."""
    root: str = "/var/lib/dayfly"
    python: str | None = None
    """A Python that has the agent's dependencies, and whose packages the job may reuse."""
    platform: tuple[str, ...] = ()
    """Set only for a container: the prefixes of its platform's variables, which only guest.sh may see."""


def bootstrap(boot: Boot | ScriptBoot, guest: Guest) -> str:
    if isinstance(boot, ScriptBoot):
        return template("bootstrap.sh.j2").render(boot=boot, guest=guest, runs_agent=False)
    settings = {
        "storage": boot.storage.model_dump(),
        "access": dict(guest.access),
        "run_id": boot.run_id,
        "slot": boot.attempt_id,
        "agent_sha256": boot.agent_sha256,
        "secrets_key": boot.secrets_key,
        "reuse_packages": guest.python is not None,
    }
    if boot.node:
        settings["node"] = boot.node
    if timeouts := _agent_timeouts():
        settings["timeouts"] = timeouts
    connect = resources.files("dayfly.record").joinpath("connect.py").read_text("utf-8")
    return template("bootstrap.sh.j2").render(
        boot=boot,
        guest=guest,
        runs_agent=True,
        settings=json.dumps(settings),  # one line, so nothing in it can end the here-document around it
        connect=connect,
        downloads={} if guest.python else downloads.settings(),
        python_version=downloads.PYTHON_VERSION,
        requirements=resources.files(__package__).joinpath("agent-requirements.txt").read_text("utf-8"),
    )


def _agent_timeouts() -> dict[str, float]:
    """For tests. They come from the launcher's environment, so a job's `env` cannot change them."""
    try:
        return TypeAdapter(dict[str, PositiveFloat]).validate_json(os.environ.get(TIMEOUTS) or "{}")
    except ValidationError:
        raise UsageError("must be a JSON object of seconds", "Correct it, or unset it.", TIMEOUTS) from None


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dayfly.cloud_init"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["quote"] = shlex.quote
    return environment.get_template(name)
