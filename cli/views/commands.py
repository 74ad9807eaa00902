"""Commands about a recorded run, ready to paste into a shell."""

import contextlib
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from dayfly.cli import options
from dayfly.cli.repository import command_job
from dayfly.errors import DayflyError
from dayfly.record import revisions, run_ids, stores
from dayfly.record.formats import FrozenRun
from dayfly.record.run_record import RUN, RunRecord
from dayfly.record.store import Store
from dayfly.spec import env_file, load
from dayfly.spec.model import JobSpec, Trial
from dayfly.spec.text import key_path

# Other values under `env` are not printed: they may be secrets that nobody has listed.
_PLAIN_VALUE = re.compile(r"[^@]{0,24}|[\w.$-]{0,32}(/[\w.-]{0,32})+")
_FROM_SHELL = re.compile(r' --set env\.(\w+)="\$\{\1:\?\}"')


def name_of(record: RunRecord) -> str:
    """Its id, or its URL if the id now means a later run of the same stack."""
    with contextlib.suppress(DayflyError):
        if run_ids.is_superseded(record):
            return record.url
    return record.run_id


def on(record: RunRecord, command: str, settings: Mapping[str, str] = {}) -> str:
    """A command that takes the run as its argument."""
    name = name_of(record)
    storage = ["--storage", record.store.location.url] if name != record.url and _is_hidden(record) else []
    flags = (word for key, value in settings.items() for word in ("--set", f"{key}={value}"))
    files = []
    if command in ("resume", "rerun"):  # these need no env file, except for its secrets
        files = _file_flags([file for file in _env_files(revisions.latest(record)) if file.is_file()])
    return shlex.join(["dayfly", command, name, *storage, *files, *flags])


def retry(run_id: str) -> str:
    return shlex.join(["dayfly", "retry", run_id, *_output_flag()])


def run(
    record: RunRecord,
    from_run: str | None = None,
    settings: Mapping[str, str] = {},
    frozen: FrozenRun | None = None,
) -> str:
    """Launches the run's job, with the flags that it had, from its files as they are now.

    `frozen` takes the place of what the record has.
    """
    frozen = frozen or revisions.latest(record)
    spec, source = frozen.spec, frozen.source
    words, keys, last = ["dayfly", "run"], [], []
    if source:
        keys = list(source.overridden)
        words.append(_quoted(_short(Path(source.file))))
        last = list(spec.args) if "args" in keys else []
    elif spec.run:
        keys = [*_given_keys(spec), *(["workdir"] if Path(spec.workdir) != Path.cwd() else [])]
        last = _words_of(spec.run, spec.args)
    else:
        words.append("JOB")
    values = spec.model_dump(mode="json")
    names = {*(frozen.env_files.names if frozen.env_files else ()), *_in_env_files(frozen) & {*spec.secrets}}
    left_out = {"args", *settings, *(f"env.{name}" for name in names)}
    for key in keys:
        if key not in left_out and key_path(key)[0] != "storage":
            words += _flags(key, values)
    words += (f"--set {_quoted(f'{key}={value}')}" for key, value in settings.items())
    words += map(_quoted, _file_flags(_env_files(frozen)))
    if not _goes_to_same_store(record, frozen):
        words += ["--storage", _quoted(record.store.location.url)]
    words += ["--allow-unattended"] if frozen.allow_unattended else []
    words += ["--from", _quoted(from_run)] if from_run else []
    return " ".join([*words, "--", *map(_quoted, last)] if last else words)


def unset_secrets(frozen: FrozenRun, reads_job_file: bool) -> list[str]:
    """Those that a new launch would not find."""
    found = _in_env_files(frozen) | {name for name, value in os.environ.items() if value}
    if reads_job_file and (written := _as_written(frozen)):
        found |= written.env.keys()
    return [name for name in (*frozen.spec.secrets, *frozen.spec.agent_variables) if name not in found]


def exports_for(command: str, frozen: FrozenRun) -> list[str]:
    """A line on the variables that one of this module's commands lacks, if there are any."""
    secrets = unset_secrets(frozen, reads_job_file=command.startswith("dayfly run "))
    names = [*secrets, *(name for name in _FROM_SHELL.findall(command) if not os.environ.get(name))]
    settings = " ".join(f"{name}=..." for name in dict.fromkeys(names))
    return [f"Before that: export {settings}"] if names else []


def _env_files(frozen: FrozenRun) -> list[Path]:
    return [Path(path) for path in frozen.env_files.paths] if frozen.env_files else []


def _in_env_files(frozen: FrozenRun) -> set[str]:
    """The names that they have now."""
    names: set[str] = set()
    for file in filter(Path.is_file, _env_files(frozen)):
        with contextlib.suppress(DayflyError):
            names |= {name for name, value in env_file.read(file).items() if value}
    return names


def _file_flags(env_files: Collection[Path]) -> list[str]:
    """--policy and --output are those of the command that is running, since a record does not name them."""
    policy = ["--policy", options.flags.policy] if options.flags.policy else []
    return [*(word for file in env_files for word in ("--env-file", _short(file))), *policy, *_output_flag()]


def _output_flag() -> list[str]:
    return ["--output", options.flags.output] if options.flags.output else []


def _short(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def _is_hidden(record: RunRecord) -> bool:
    """Whether its id alone would find no run, or several. No other bucket is asked, as one may be down."""
    chosen, url = stores.configured(), record.store.location.url
    places = [chosen] if chosen else stores.remembered()
    others = (Store(place) for place in places if place.url != url and place.scheme == "file")
    return all(place.url != url for place in places) or any(
        RunRecord(store, record.run_id).has(RUN) for store in others
    )


def _goes_to_same_store(record: RunRecord, frozen: FrozenRun) -> bool:
    place = stores.configured() or stores.saved_default() or stores.local_default()
    if frozen.source and (written := _as_written(frozen)) and written.storage:
        place = load.absolute(written.storage, Path(frozen.source.file).parent)
    return place.url == record.store.location.url


def _as_written(frozen: FrozenRun) -> JobSpec | None:
    with contextlib.suppress(DayflyError, OSError):
        if frozen.source and Path(frozen.source.file.partition(":")[0]).is_file():
            return load.as_written(frozen.source.file).spec
    return None


def _given_keys(spec: JobSpec) -> Iterator[str]:
    """Of a job that has no file: those that a bare command would not get."""
    values = spec.model_dump(mode="json", exclude={"run", "workdir"}, exclude_defaults=True)
    implied = _implied_spec(spec).model_dump(mode="json", exclude={"gpu", "image"})
    implied["trial"] = Trial().model_dump(mode="json")
    for section, value in values.items():
        for key in _leaves(section, value):
            if _value_at(key, values) != _value_at(key, implied):
                yield key


def _implied_spec(spec: JobSpec) -> JobSpec:
    """With the limits that a trial lowers, and the requirements that are found in the folder."""
    folder, given = Path(spec.workdir), [key for key in ("gpu", "image") if getattr(spec, key)]
    kept = spec.model_dump(mode="json", include={"run", "trial", *given})
    with contextlib.suppress(DayflyError, OSError):
        found = load.as_written(command_job.implied_spec(folder, given, spec.run or "") | kept).spec
        if found.setup == spec.setup:
            return found
    return load.as_written(command_job.implied_spec(folder, [*given, "setup"], "") | kept).spec


def _value_at(key: str, values: Any) -> Any:
    for name in key_path(key):
        values = values.get(name) if isinstance(values, dict) else None
    return values


def _leaves(key: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(f"{key}.{name}", item)
    else:
        yield key


def _flags(key: str, values: Any) -> list[str]:
    path, value = key_path(key), _value_at(key, values)
    if path[0] == "env" and len(path) == 2 and (value is None or not _PLAIN_VALUE.fullmatch(value)):
        return ["--set", f'{_quoted(key)}="${{{path[1]}:?}}"'] if path[1].isidentifier() else []
    if isinstance(value, dict):
        return [word for name in value for word in _flags(f"{key}.{name}", values)]
    if key == "trial.enabled" and value:
        return ["--trial"]
    if value is None or (path[0] == "inputs" and path[2:3] == ("login",)):
        return []
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    text = text.lower() if isinstance(value, bool) else text
    if flag := {"provider": "--provider", "gpu": "--gpu", "limits.hold": "--hold"}.get(key):
        return [flag, _quoted(text)]
    return ["--set", _quoted(f"{key}={text}")]


def _words_of(script: str, args: tuple[str, ...]) -> list[str]:
    """After `--`, several words arrive as typed, and a single one is bash."""
    is_plain = re.fullmatch(r"[\w./-]+( [\w./=:,+-]+)*", script)
    return [*script.split(), *args] if is_plain else [script]


def _quoted(word: str) -> str:
    """On one line."""
    if "\n" not in word:
        return shlex.quote(word)
    return "$'" + word.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"
