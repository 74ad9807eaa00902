"""`hooks` as pulumi-command resources, so that plain Pulumi runs them too. `hook_runner` is their command."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from dayfly.errors import RecordError, UsageError, install_hint
from dayfly.home import home, write_private
from dayfly.record.formats import Stored
from dayfly.record.run_record import RunRecord
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.units import parse_duration

if TYPE_CHECKING:
    import pulumi

Name = Literal["before_launch", "after_teardown"]
TIMEOUT = "DAYFLY_HOOK_TIMEOUT"
# A destroy may come from another environment, so the Pythons that Pulumi would take for `Run` come before
# the one that declared the hook ($1). A delete must succeed whatever happens, or the stack would stay.
_START = """\
project=${PULUMI_RUNTIME_VIRTUALENV:+$PULUMI_RUNTIME_VIRTUALENV/bin/python}
for python in "$project" "${PULUMI_PYTHON_CMD:-python3}" "$1"; do
  if "$python" -P -c 'import dayfly.stacks' </dev/null 2>/dev/null; then
    "$python" -P -m dayfly.stacks.hook_runner || [ "$2" = after_teardown ]
    exit
  fi
done
echo "the $2 hook did not run: found no Python that has dayfly" >&2
[ "$2" = after_teardown ]"""


class Call(Stored):
    """What the runner reads on its stdin. Stored state holds it: a change must still read the old form."""

    name: Name
    storage: Location
    run_id: str
    script: str | None = None  # None: this computer did not approve it
    workdir: str = ""
    secrets: tuple[str, ...] = ()


class HookResult(Stored):
    """How a hook ended."""

    problem: str | None = None
    last_lines: tuple[str, ...] = ()


def result_key(name: Name) -> str:
    return f"hooks/{name}.json"


def scripts(spec: JobSpec) -> dict[Name, str]:
    return {name: script for name in get_args(Name) if (script := getattr(spec.hooks, name))}


def time_limit() -> int:
    text = os.environ.get(TIMEOUT) or "5m"
    try:
        seconds = parse_duration(text)
    except ValueError:
        seconds = 0
    if seconds <= 0:
        raise UsageError(f"`{text}` is not a time limit", "Write it like `90s` or `20m`.", TIMEOUT)
    return seconds


def preflight(spec: JobSpec) -> None:
    if not scripts(spec):
        return
    if importlib.util.find_spec("pulumi_command") is None:
        raise UsageError("`hooks` needs the package pulumi_command", install_hint("hooks"))
    if not shutil.which("bash"):
        raise UsageError("`hooks` needs `bash`, which is not on PATH", "Install it, or remove `hooks`.")
    time_limit()


def described(spec: JobSpec) -> list[tuple[str, str]]:
    rows = []
    for name, script in scripts(spec).items():
        first, *rest = script.strip().splitlines() or [""]
        more = f" (the first of {len(rest) + 1} lines)" if rest else ""
        rows.append((name.replace("_", " "), f"on this computer: {_printable(first)}{more}"))
    return rows


def approve(record: RunRecord, spec: JobSpec) -> None:
    """Let these hooks run here. `spec` must be the user's own: a machine can rewrite the record's."""
    if scripts(spec):
        write_private(_marker(record, spec), f"{record.url}\n")


def require_approved(record: RunRecord, replaced: Collection[str]) -> None:
    """Before a new run takes this record's hooks. `replaced` has the dotted keys that the user set."""
    spec = record.run.spec
    for name in scripts(spec):
        if f"hooks.{name}" not in replaced and not _marker(record, spec).exists():
            what = f"this computer did not open `{record.run_id}` with the {name} hook in its record"
            raise UsageError(what, f"Give it yourself, or turn it off with `--set hooks.{name}=true`.")


def after_teardown(
    record: RunRecord, spec: JobSpec, parent: pulumi.Resource, run_resource: pulumi.Resource
) -> list[pulumi.Resource]:
    """`Teardown` must depend on it, so that its delete comes after the receipt."""
    return _declare("after_teardown", record, spec, parent, [run_resource])


def before_launch(
    record: RunRecord, spec: JobSpec, parent: pulumi.Resource, run_resource: pulumi.Resource
) -> list[pulumi.Resource]:
    """Every `Attempt` must depend on it."""
    return _declare("before_launch", record, spec, parent, [run_resource])


def failure(record: RunRecord, name: Name) -> str | None:
    try:
        result = record.read(result_key(name), HookResult)
    except RecordError:
        result = HookResult(problem="left a note that is damaged")
    return failure_text(name, result) if result and result.problem else None


def failure_text(name: Name, result: HookResult) -> str:
    lines = [f"the {name} hook {result.problem}", *(f"  {line}" for line in result.last_lines[-20:])]
    return "\n".join(map(_printable, lines))


def _printable(line: str) -> str:
    return "".join(filter(str.isprintable, line.expandtabs()))[:300]


def _marker(record: RunRecord, spec: JobSpec) -> Path:
    """The workdir decides what `./notify.sh` means, and `secrets` what is masked."""
    approved = json.dumps([record.url, scripts(spec), spec.workdir, spec.secrets])
    return home() / "hooks" / hashlib.sha256(approved.encode()).hexdigest()


def _declare(
    name: Name, record: RunRecord, spec: JobSpec, parent: pulumi.Resource, after: list[pulumi.Resource]
) -> list[pulumi.Resource]:
    if not (script := scripts(spec).get(name)):
        return []
    import pulumi
    from pulumi_command import local

    # Without approval it is declared all the same, but empty: a hook that is in the state stays as it is.
    call = Call(name=name, storage=record.store.location, run_id=record.run_id)
    if _marker(record, spec).exists():
        secrets = (*spec.secrets, *spec.agent_variables)
        call = call.model_copy(update={"script": script, "workdir": spec.workdir, "secrets": secrets})
    command = local.Command(
        f"{record.run_id}-{name.replace('_', '-')}",
        interpreter=["/bin/sh", "-c", _START, "sh", sys.executable],
        create=name if name == "before_launch" else None,
        delete=name if name == "after_teardown" else None,
        stdin=pulumi.Output.secret(call.model_dump_json()),
        opts=pulumi.ResourceOptions(
            parent=parent,
            depends_on=after,
            ignore_changes=["interpreter", "stdin"],
            additional_secret_outputs=["stdin", "stdout", "stderr"],
        ),
    )
    return [command]
