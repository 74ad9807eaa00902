"""`resume` and `rerun`: a new run with an ended one's spec, code and inputs, copied out of its record."""

import contextlib
import functools
import hashlib
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dayfly.components import registry
from dayfly.errors import RecordError, StoreError, UsageError
from dayfly.record import files, job_secrets, revisions, stores
from dayfly.record.bundle import Bundle
from dayfly.record.copies import Copier
from dayfly.record.files import Progress
from dayfly.record.formats import FrozenRun, Inputs
from dayfly.record.run_record import INPUTS, RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import INHERITED, Index
from dayfly.spec import env_secrets, trial
from dayfly.spec.document import Document, as_text
from dayfly.spec.load import Job, absolute, policies
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy, PolicySource
from dayfly.spec.validation_errors import validated
from dayfly.stacks import hooks
from dayfly.stacks.prepare import plan
from dayfly.stacks.prepare.plan import Plan
from dayfly.stacks.prepare.upload import Contents
from dayfly.stacks.runs import earlier


def plan_resume(
    old: RunRecord,
    overrides: Mapping[str, object],
    policy: PolicySource | None = None,
    snapshot: int | None = None,
) -> Plan:
    """Writes nothing. The limits start afresh. `policy` takes the place of the old run's and those here."""
    if earlier.ended(old).status == "succeeded":
        hint = f"To train it further: `dayfly run JOB --from {old.run_id}`. `dayfly rerun` starts it afresh."
        raise UsageError(f"the run `{old.run_id}` has succeeded", hint)
    return _plan(old, overrides, policy, earlier.snapshots_of(old, snapshot))


def plan_rerun(old: RunRecord, overrides: Mapping[str, object], policy: PolicySource | None = None) -> Plan:
    """As `plan_resume`, but with no snapshot."""
    earlier.ended(old)
    return _plan(old, overrides, policy, Index())


def _plan(old: RunRecord, overrides: Mapping[str, object], policy: PolicySource | None, kept: Index) -> Plan:
    hooks.require_approved(old, overrides)
    run = revisions.latest(old)
    job = replace(_job(old, run, overrides), policies=_policies(old, policy))
    earlier.require_same_recipe(job, old, kept)
    try:
        job_secrets.from_environment(job.spec.secrets)
    except UsageError as error:
        why = "An ended run keeps no secret, not even one that was typed under `env`."
        raise UsageError(error.what, f"{why} {error.hint}") from None
    return plan.make_plan(job, contents_of=lambda spec: StoredContents(spec, old, run, kept))


def _policies(old: RunRecord, named: PolicySource | None) -> tuple[Policy, ...]:
    here = policies(named, Path(old.run.spec.workdir))
    kept = [one for one in old.run.policies if not named and all(one.rules != other.rules for other in here)]
    suffix = ", as recorded with the run; --policy replaces it"
    return (
        *here,
        *(
            one if one.file.endswith(suffix) else Policy(file=one.file + suffix, rules=one.rules)
            for one in kept
        ),
    )


def _job(old: RunRecord, run: FrozenRun, overrides: Mapping[str, object]) -> Job:
    given = run.spec.model_dump(mode="json", exclude_defaults=True)
    given["storage"] = old.store.location.model_dump(exclude_none=True)  # the record may have been moved
    document = Document(old.url, as_text(given, old.url))
    typed = {name: str(overrides[key]) for name in run.spec.secrets if (key := f"env.{name}") in overrides}
    for key, value in overrides.items():
        if key.startswith("env.") and key.removeprefix("env.") in typed:
            continue
        if (section := key.partition(".")[0]) in ("workdir", "inputs"):
            hint = f"For other code or data: `dayfly run JOB --from {old.run_id}`."
            raise UsageError(f"the run keeps its `{section}`", hint)
        document.override(key, value)
    spec = trial.applied(validated(JobSpec, document.data, document))
    spec = env_secrets.applied(env_secrets.with_values(spec, typed))
    storage = spec.storage and absolute(spec.storage, Path.cwd())
    is_remote = any(
        name in registry.NAMES and registry.provider(name).traits.remote for name in spec.provider
    )
    if is_remote and storage and storage.scheme == "file" and "storage" not in overrides:
        storage = stores.configured() or stores.saved_default() or storage
    source = run.source and run.source.model_copy(
        update={"overridden": tuple(dict.fromkeys([*run.source.overridden, *overrides]))}
    )
    return Job(spec.model_copy(update={"storage": storage}), document, source=source)


@dataclass(frozen=True)
class _Archive(Bundle):
    """A workdir that is zipped already."""

    path: Path
    sha256: str

    @functools.cached_property
    def digest(self) -> str:
        return self.sha256

    def write(self, target: Path) -> None:
        shutil.copyfile(self.path, target)


class StoredContents(Contents):
    """Copies the old run's files, since a machine may read only its own record and the old one may go."""

    def __init__(self, spec: JobSpec, old: RunRecord, run: FrozenRun, kept: Index) -> None:
        self.spec, self.old, self.kept, self.stored_by, self.git = spec, old, kept, old.run_id, run.git
        if run.env_files and not self.env_files:
            same = tuple(name for name in run.env_files.names if spec.env.get(name) == run.spec.env.get(name))
            self.env_files = run.env_files.model_copy(update={"names": same})
        self.code_time = run.code_time or run.created_at
        if kept.snapshots:
            self.resumed_from, self.origin = old.url, run.origin or old.url
        listed = old.read(INPUTS, Inputs)
        self.inputs = listed.inputs if listed else ()
        archive = Path(tempfile.mkdtemp(prefix="dayfly-"), "workdir.zip")
        weakref.finalize(self, shutil.rmtree, archive.parent, True)
        revisions.write_latest_code(old, archive)
        with zipfile.ZipFile(archive) as source:
            sizes = {entry.filename: entry.file_size for entry in source.infolist()}
        digest = files.describe(archive, "").sha256 or ""
        self.workdir = _Archive(dict.fromkeys(sizes, archive), sum(sizes.values()), archive, digest)

    @property
    def restored(self) -> set[str]:
        found: set[str] = set()
        for tree in (tree for one in self.kept.snapshots for tree in one.trees):
            with contextlib.suppress(RecordError):  # that snapshot is not copied either
                found |= trees.workdir_paths(trees.read(self.old, tree))
        return found

    @functools.cached_property
    def fingerprint(self) -> str:
        newest = (str(one.number) for one in self.kept.snapshots[-1:])
        return hashlib.sha256(
            "\0".join([self.old.url, self.spec.model_dump_json(), *newest]).encode()
        ).hexdigest()

    def upload_inputs(self, record: RunRecord, progress: Progress) -> None:
        """The list of inputs comes last, as the commit of the whole record."""
        copier = Copier(self.old, record, progress)
        try:
            if self.kept.snapshots:
                self._copy_snapshots(copier)
            for item in self.inputs:
                copier.input(item)
        except RecordError as error:  # as a StoreError, the record that was begun is removed
            raise StoreError(f"cannot copy the run `{self.old.run_id}`: {error}") from None
        record.write(INPUTS, Inputs(inputs=self.inputs))

    def _copy_snapshots(self, copier: Copier) -> None:
        """Copies every kept snapshot, so that the new run can fall back to an older one too."""
        whole = []
        for one in self.kept.snapshots:
            with contextlib.suppress(RecordError):  # it is left out
                copied = tuple(map(copier.tree, revisions.entries_of(self.old, one)))
                whole.append(one.model_copy(update={"attempt_id": INHERITED, "trees": copied}))
        if not whole:
            raise RecordError("none of its snapshots is whole")
        index.commit(copier.target, INHERITED, self.kept.model_copy(update={"snapshots": tuple(whole)}))
