"""What has changed since a held machine's job failed, and sending that to the machine."""

import re
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dayfly.errors import RecordError, UsageError
from dayfly.plan import setup_inputs
from dayfly.record import files, formats, inputs, job_secrets, revisions
from dayfly.record.bundle import Bundle
from dayfly.record.formats import AttemptRequest, FrozenRun, Inputs
from dayfly.record.mailbox import Retry
from dayfly.record.revisions import Checksum, Listing, Revision
from dayfly.record.run_record import INPUTS, RunRecord, attempt_key
from dayfly.record.snapshots import index, new_code, trees
from dayfly.record.store import pieces_of
from dayfly.spec import document as documents
from dayfly.spec import env_secrets, trial
from dayfly.spec.document import Document, as_text
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec
from dayfly.spec.source import RETRY_KEYS, fixed_keys
from dayfly.spec.text import key_path
from dayfly.spec.validation_errors import validated
from dayfly.stacks.commands.requests import live_attempt, replies
from dayfly.stacks.prepare import plan, scripts
from dayfly.stacks.prepare.upload import Contents
from dayfly.stacks.prepare.validate import validate_job
from dayfly.stacks.reporter import Reporter

_SCRIPT_BYTES = 2**18


@dataclass(frozen=True)
class Changes:
    attempt: AttemptRequest
    number: int
    contents: Contents
    overridden: tuple[str, ...]
    pinned: tuple[str, ...]  # the keys that earlier flags have set
    keys: tuple[str, ...]  # of the spec
    patch: Bundle
    deleted: tuple[str, ...]
    stale: tuple[str, ...]  # local files that would take the place of the job's own saves
    secrets: dict[str, str]
    setup_because: str | None


def changes_of(
    record: RunRecord, key: str, overrides: Mapping[str, object], is_fresh: bool = False
) -> Changes:
    """Writes nothing."""
    attempt, number = held_attempt(record)
    run = revisions.latest(record)
    job = _job_now(record, run, overrides)
    validate_job(job)
    plan.check_policy(job)
    local = {name: source for name, source in job.spec.inputs.items() if source.scheme == "file"}
    stored = job_secrets.every(record, key)  # which this shell need not have
    contents = Contents(job.spec.model_copy(update={"inputs": local}), stored.values())
    snapshots = () if is_fresh else index.read(record).snapshots[-1:]
    saved = [entry for one in snapshots for tree in one.trees for entry in trees.read(record, tree)]
    contents.notes += scripts.require_among(job, lambda: contents.workdir, trees.workdir_paths(saved))
    _require_same_inputs(record, contents)

    workdir, there = contents.workdir, files_on(record, attempt)
    patch, stale = _differences(contents, there, saved)
    deleted = tuple(sorted(there.keys() - workdir.files.keys()))

    given = job_secrets.known(job.spec.secrets)
    given |= job_secrets.from_environment([name for name in job.spec.secrets if name not in stored])
    secrets = {name: value for name, value in given.items() if value != stored.get(name)}

    keys = tuple(key for key in RETRY_KEYS if getattr(job.spec, key) != getattr(run.spec, key))
    variables = {name for name, _ in job.spec.env.items() ^ run.spec.env.items()} | secrets.keys()
    because = (
        "it has changed"
        if "setup" in keys
        else _cause(job.spec, workdir, {*patch.files, *deleted}, variables)
    )
    earlier = run.source.overridden if run.source else ()
    overridden = tuple(dict.fromkeys((*earlier, *overrides)))
    pinned = tuple(key for key in earlier if key_path(key)[0] in RETRY_KEYS and key not in overrides)
    return Changes(
        attempt, number, contents, overridden, pinned, keys, patch, deleted, stale, secrets, because
    )


def held_attempt(record: RunRecord) -> tuple[AttemptRequest, int]:
    """With the number of the retry that would be next."""
    name = record.run_id
    hint = f"{_new_run(record)} With `--hold 15m`, a failed job's machine waits for a retry."
    attempt = live_attempt(record, hint)
    if attempt.heartbeat and (held := attempt.heartbeat.held):
        return attempt.request, held.revision + 1
    if not record.run.spec.limits.hold:
        raise UsageError(f"the run `{name}` was launched without --hold", f"Once it has ended: {hint}")
    hint = f"`dayfly watch {name}` follows it, and `dayfly destroy {name}` cancels it."
    raise UsageError(f"the job of `{name}` has not failed, so there is nothing to retry", hint)


def files_on(record: RunRecord, attempt: AttemptRequest) -> dict[str, Checksum]:
    """The uploaded files that a held machine has."""
    if listing := record.read(attempt_key(attempt.attempt_id, revisions.LISTING), Listing):
        return listing.files
    raise RecordError("the list of the machine's files is missing", where=record.url)


def send(
    record: RunRecord, key: str, changes: Changes, runs_setup: bool, is_fresh: bool, reporter: Reporter
) -> None:
    """Returns once the machine has accepted the retry."""
    with tempfile.TemporaryDirectory() as scratch:
        changes.patch.write(archive := Path(scratch, "patch.zip"))
        patch = files.describe(archive, f"code/retry-{uuid.uuid4().hex}.zip")
        record.store.upload(record.key(patch.path), archive, reporter.moved)
    job_secrets.update(record, key, changes.secrets)
    revision = Revision(
        number=changes.number,
        created_at=formats.now(),
        git=changes.contents.git,
        spec=changes.contents.spec,
        patch=patch,
        sent=tuple(changes.patch.files),
        deleted=changes.deleted,
        snapshots=index.read(record).count,
        env_files=changes.contents.env_files,
        overridden=changes.overridden,
    )
    retry = Retry(revision=revision, runs_setup=runs_setup, is_fresh=is_fresh)
    for _ in replies(record, changes.attempt, key, retry, reporter):
        pass


def _new_run(record: RunRecord) -> str:
    source = record.run.source
    command = f"dayfly run {source.file if source else 'JOB'} --from {record.run_id}"
    return f"For a new machine: `dayfly destroy {record.run_id}`, and then `{command}`."


def _job_now(record: RunRecord, run: FrozenRun, overrides: Mapping[str, object]) -> Job:
    """The run's spec, with what its file says now. The flags that it was launched with still win."""
    if not Path(run.spec.workdir).is_dir():
        raise UsageError(f"the run's workdir {run.spec.workdir} is not here", "Retry where it was launched.")
    # Without its secrets, which would clash with one that is typed again.
    frozen = as_text(run.spec.model_dump(mode="json", exclude={"secrets"}, exclude_defaults=True), record.url)
    document = _reread(record, run, frozen) if run.source else Document(record.url, frozen)
    for key, value in overrides.items():
        if key_path(key)[0] not in RETRY_KEYS:
            raise UsageError(f"a retry cannot change `{key}`", _new_run(record))
        document.override(key, value)
    spec = trial.applied(validated(JobSpec, document.data, document))
    # A secret that was typed under `env` stays one, whatever its new value looks like.
    was_typed = {name: value for name, value in spec.env.items() if name in run.spec.secrets}
    spec = env_secrets.applied(env_secrets.with_values(spec, was_typed))
    secrets = tuple(dict.fromkeys((*spec.secrets, *run.spec.secrets)))
    revised = {key: getattr(spec, key) for key in RETRY_KEYS} | {"secrets": secrets}
    return Job(run.spec.model_copy(update=revised), document, run.policies)


def _reread(record: RunRecord, run: FrozenRun, frozen: dict[str, Any]) -> Document:
    assert run.source
    document = documents.read(Path(run.source.file), "A retry reads the job's file again. Put it back.")
    for key, _ in sorted(fixed_keys(document).items() ^ run.source.fixed.items()):
        raise document.error((key,), "a retry cannot change this", f"Undo the change. {_new_run(record)}")
    if document.script:
        document.override("workdir", run.spec.workdir)
    fixed = {key: value for key, value in frozen.items() if key not in RETRY_KEYS}
    document = replace(document, data=fixed | {k: v for k, v in document.data.items() if k in RETRY_KEYS})
    for key in run.source.overridden:
        value: Any = frozen
        for part in key_path(key):
            value = value.get(part) if isinstance(value, dict) else None
        if key_path(key)[0] in RETRY_KEYS and value is not None:
            document.override(key, value)
        elif key_path(key)[0] == "env":  # it became a secret, whose stored value stays
            document.data.get("env", {}).pop(key_path(key)[-1], None)
    return document


def _require_same_inputs(record: RunRecord, contents: Contents) -> None:
    listed = record.read(INPUTS, Inputs)
    staged = {
        item.name: {file.path: file for file in item.files} for item in (listed.inputs if listed else ())
    }
    launched = record.run.created_at.timestamp()
    for item in contents.inputs:
        here, there = inputs.local_files(item), staged.get(item.name, {})
        # Not by mtime, which `mv` and `cp -p` carry over from an older file.
        newer = (name for name, path in here.items() if path.stat().st_ctime >= launched)
        if here.keys() != there.keys() or any(
            files.describe(here[name], name) != there[name] for name in newer
        ):
            what = f"the input `{item.name}` has changed, and a retry sends only the workdir"
            raise UsageError(what, _new_run(record))


def _differences(
    contents: Contents, there: Mapping[str, Checksum], saved: Iterable[trees.Entry]
) -> tuple[Bundle, tuple[str, ...]]:
    """The files to send, and those that are held back as `run --from` would."""
    workdir = contents.workdir

    def part(names: Iterable[str]) -> Bundle:
        chosen = {name: workdir.files[name] for name in names}
        return Bundle(chosen, sum(path.stat().st_size for path in chosen.values()), masked=workdir.masked)

    changed = [name for name, path in workdir.files.items() if _checksum(workdir, path) != there.get(name)]
    stale = new_code.merge(
        {name: one.crc for name, one in there.items()}, part(changed), saved, contents.spec
    ).stale
    return part(name for name in changed if name not in stale), tuple(sorted(stale))


def _checksum(workdir: Bundle, path: Path) -> Checksum:
    pieces = [workdir.masked[path]] if path in workdir.masked else pieces_of(path, lambda count: None)
    return revisions.checksum(pieces, bool(path.stat().st_mode & 0o100))


def _cause(spec: JobSpec, workdir: Bundle, changed: set[str], variables: set[str]) -> str | None:
    """Why `setup` must run again, though its text is the same."""
    if not spec.setup:
        return None

    def read(name: str) -> str:
        path = workdir.files.get(name)
        return path.read_text("utf-8", "replace") if path and path.stat().st_size < _SCRIPT_BYTES else ""

    text, named = setup_inputs.texts_and_files(spec.setup, {*workdir.files, *changed}, read)
    causes = [*sorted(named & changed), *sorted(variables.intersection(re.findall(r"\w+", text)))]
    return f"{causes[0]} has changed" if causes else None
