"""From a job file, or a dict, to a checked spec with absolute paths."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dayfly.errors import UsageError
from dayfly.spec import document as documents
from dayfly.spec import env_secrets, trial
from dayfly.spec.document import Document
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.policy import Policy, PolicySource, Rules, policy_files
from dayfly.spec.source import Source, fixed_keys
from dayfly.spec.text import folded, nearest_file
from dayfly.spec.validation_errors import validated

JobSource = str | os.PathLike[str] | Mapping[str, Any]
_SOME_RULES = "A policy has rules like `max_price: 5`. To have none, delete the file."


@dataclass(frozen=True)
class Job:
    """A spec with the document that it came from, so that later checks can name a line too."""

    spec: JobSpec
    document: Document
    policies: tuple[Policy, ...] = ()
    source: Source | None = None


def load(
    source: JobSource,
    overrides: Mapping[str, object] | None = None,
    policy: PolicySource | None = None,
    inputs_exist: bool = True,
) -> Job:
    """Loads a job. `policy` replaces the policy files in and above the spec's and the current folder."""
    job = as_written(source, overrides)
    base = Path(job.source.file).parent if job.source else Path.cwd()
    spec = env_secrets.applied(_with_absolute_paths(job.spec, job.document, base, inputs_exist))
    return Job(spec, job.document, policies(policy, base), job.source)


def as_written(source: JobSource, overrides: Mapping[str, object] | None = None) -> Job:
    """Loads a job without a policy. Its paths are unchecked and relative, and its `env` is as typed."""
    if isinstance(source, Mapping):
        document = Document("job", documents.as_text(source, "job"))
        read_from = None
    else:
        document = documents.read(path := Path(source).expanduser())
        read_from = Source(
            file=str(path.absolute()), overridden=tuple(overrides or ()), fixed=fixed_keys(document)
        )
        if document.data.get("name") is None:
            document.data["name"] = path.stem
    for key, value in (overrides or {}).items():
        document.override(key, value)
    return Job(trial.applied(validated(JobSpec, document.own_keys, document)), document, source=read_from)


def policies(named: PolicySource | None = None, *folders: Path) -> tuple[Policy, ...]:
    return tuple(map(read_policy, policy_files(named, (*folders, Path.cwd()))))


def read_policy(path: Path) -> Policy:
    if path.suffix == ".py":
        raise UsageError("a script is not a policy", "Give a YAML, TOML or JSON file.", str(path))
    return policy_of(documents.read(path, "Check the policy's path.", _SOME_RULES))


def policy_of(document: Document) -> Policy:
    """Refuses an empty rule or file, since a rule that was lost by mistake would allow everything."""
    data = document.own_keys
    rules = validated(Rules, data, document)
    for key, value in data.items():
        if value is None:
            raise document.error((key,), "the value is missing", "Fill it in, or remove the rule.")
    if not data:
        raise UsageError("the file has no rules", _SOME_RULES, document.name)
    lines = {folded(key): line for key in data if (line := document.line_of((key,)))}
    return Policy(file=document.name, rules=rules, lines=lines)


def absolute(location: Location, base: Path) -> Location:
    if location.scheme != "file":
        return location
    return location.model_copy(update={"url": str((base / Path(location.url).expanduser()).resolve())})


def location(text: str, origin: str) -> Location:
    """A storage address from a flag or a variable."""
    try:
        return absolute(validated(Location, text, Document(origin, {})), Path.cwd())
    except UsageError as error:
        raise UsageError(error.what.removeprefix("url: "), error.hint, origin) from None


def _with_absolute_paths(spec: JobSpec, document: Document, base: Path, inputs_exist: bool) -> JobSpec:
    workdir = (base / Path(spec.workdir).expanduser()).resolve()
    if not workdir.is_dir():
        hint = nearest_file(workdir) or "The path is relative to the spec file."
        raise document.error(("workdir",), f"{workdir} is not a folder", hint)
    inputs = {name: absolute(source, base) for name, source in spec.inputs.items()}
    for name, source in inputs.items():
        if inputs_exist and source.scheme == "file" and not Path(source.url).exists():
            hint = nearest_file(Path(source.url)) or "The path is relative to the spec file."
            raise document.error(("inputs", name), f"{source.url} does not exist", hint)
    storage = spec.storage and absolute(spec.storage, base)
    return spec.model_copy(update={"workdir": str(workdir), "inputs": inputs, "storage": storage})
