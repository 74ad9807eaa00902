"""A new run from an ended one: its spec, code, inputs and snapshots, all copied out of its record."""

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
from dayfly.errors import DayflyError, RecordError, StoreError, UsageError
from dayfly.plan.receipt import current_receipt
from dayfly.record import files, formats, job_secrets, stores
from dayfly.record.bundle import Bundle
from dayfly.record.files import Progress
from dayfly.record.formats import FINAL, File, Input, Inputs, Tree
from dayfly.record.run_record import CLOSED, INPUTS, RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import INHERITED, Index
from dayfly.record.snapshots.trees import Part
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

_ROOM = "Each file passes through this computer. Set TMPDIR to a folder with room for the largest."


def plan_resume(
    old: RunRecord,
    overrides: Mapping[str, object],
    policy: PolicySource | None = None,
    snapshot: int | None = None,
) -> Plan:
    """Writes nothing. The limits start afresh. `policy` takes the place of the old run's and those here."""
    found = snapshots_of(old, snapshot)
    hooks.require_approved(old, overrides)
    job = replace(_job(old, overrides), policies=_policies(old, policy))
    try:
        job_secrets.from_environment(job.spec.secrets)
    except UsageError as error:
        why = "An ended run keeps no secret, not even one that was typed under `env`."
        raise UsageError(error.what, f"{why} {error.hint}") from None
    return plan.make_plan(job, contents_of=lambda spec: ResumedContents(spec, old, found))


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


def snapshots_of(old: RunRecord, number: int | None) -> Index:
    """The snapshots that the new run begins with: all, or those up to `number`."""
    receipt, name = current_receipt(old, formats.now()), old.run_id
    if receipt.status == "succeeded":
        raise UsageError(f"the run `{name}` has succeeded", f"`dayfly fetch {name} DIR` gets what it made.")
    if receipt.status not in FINAL:
        hint = f"`dayfly watch {name}` carries it on, and `dayfly destroy {name}` cancels it."
        raise UsageError(f"the run `{name}` is still open ({receipt.status})", hint)
    if any(leftover.kept for leftover in receipt.leftovers):
        hint = f"Run `dayfly recover {name}` first, or `dayfly destroy {name} --discard` to do without it."
        raise UsageError(f"the run `{name}` has a kept volume, which may hold its newest files", hint)
    if receipt.leftovers or (old.run.owner.managed and not old.has(CLOSED)):
        raise UsageError(
            f"the run `{name}` has ended but is still open", f"Run `dayfly destroy {name}` first."
        )
    if not receipt.attempts and old.run.resumed_from:
        raise UsageError(f"the run `{name}` never got a machine", f"Resume {old.run.resumed_from} again.")
    kept = index.read(old)
    found = list(kept.snapshots)
    if number is not None:
        chosen = kept.numbered(number).model_copy(update={"state": "kept", "doubt": None})
        found = [*(one for one in found if one.number < number), chosen]
    if not found:
        raise UsageError(
            f"the run `{name}` has no snapshot", "Its job wrote no file, or `rm` has deleted them."
        )
    return Index(snapshots=tuple(found), count=kept.count)


def _job(old: RunRecord, overrides: Mapping[str, object]) -> Job:
    given = old.run.spec.model_dump(mode="json", exclude_defaults=True)
    given["storage"] = old.store.location.model_dump(exclude_none=True)  # the record may have been moved
    document = Document(old.url, as_text(given, old.url))
    typed = {
        name: str(overrides[key]) for name in old.run.spec.secrets if (key := f"env.{name}") in overrides
    }
    for key, value in overrides.items():
        if key.startswith("env.") and key.removeprefix("env.") in typed:
            continue
        if (section := key.partition(".")[0]) in ("workdir", "inputs"):
            what = f"a resumed run keeps its `{section}`"
            raise UsageError(
                what, "For other code or data, fetch the checkpoints and give them to a new job."
            )
        document.override(key, value)
    spec = trial.applied(validated(JobSpec, document.data, document))
    spec = env_secrets.applied(env_secrets.with_values(spec, typed))
    storage = spec.storage and absolute(spec.storage, Path.cwd())
    is_remote = any(
        name in registry.NAMES and registry.provider(name).traits.remote for name in spec.provider
    )
    if is_remote and storage and storage.scheme == "file" and "storage" not in overrides:
        storage = stores.configured() or stores.saved_default() or storage
    return Job(spec.model_copy(update={"storage": storage}), document)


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


class ResumedContents(Contents):
    """Copies the old run's files, since a machine may read only its own record and the old one may go."""

    def __init__(self, spec: JobSpec, old: RunRecord, kept: Index) -> None:
        self.spec, self.old, self.kept, self.resumed_from = spec, old, kept, old.url
        self.origin = old.run.origin or old.url
        listed = old.read(INPUTS, Inputs)
        self.inputs = listed.inputs if listed else ()
        scratch, code = Path(tempfile.mkdtemp(prefix="dayfly-")), old.run.workdir
        weakref.finalize(self, shutil.rmtree, scratch, True)
        archive = files.fetch_file(old.store, old.key(code.path), code, scratch, lambda count: None)
        with zipfile.ZipFile(archive) as source:
            sizes = {entry.filename: entry.file_size for entry in source.infolist()}
        self.workdir = _Archive(
            dict.fromkeys(sizes, archive), sum(sizes.values()), archive, code.sha256 or ""
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        parts = self.old.url, self.spec.model_dump_json(), str(self.kept.snapshots[-1].number)
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()

    def upload_inputs(self, record: RunRecord, progress: Progress) -> None:
        """The list of inputs comes last, as the commit of the whole record."""
        try:
            self._copy_snapshots(record, progress)
            for item in self.inputs:
                if item.source is None:
                    self._copy_input(record, item, progress)
        except RecordError as error:  # as a StoreError, the record that was begun is removed
            raise StoreError(f"cannot resume `{self.old.run_id}`: {error}") from None
        record.write(INPUTS, Inputs(inputs=self.inputs))

    def _copy_input(self, record: RunRecord, item: Input, progress: Progress) -> None:
        def move(file: File) -> None:
            source = files.key_of(self.old.key(f"inputs/{item.name}"), file.path)
            target = files.key_of(record.key(f"inputs/{item.name}"), file.path)
            self._copy(source, record, target, file, progress)

        files.in_parallel(item.files, lambda file: file.bytes, move)

    def _copy_snapshots(self, record: RunRecord, progress: Progress) -> None:
        """Copies every kept snapshot, so that the new run can fall back to an older one too."""
        copied: dict[str, Part] = {}

        def moved(part: Part) -> Part:
            return copied[part.key(self.old)]._replace(bytes=part.bytes, offset=part.offset)

        def copy(part: Part) -> None:
            source, place = part.key(self.old), trees.new_part(INHERITED, part.name, part.bytes)
            found = self.old.store.head(source)
            size = found["size"] if found and part.offset is not None else part.bytes
            self._copy(source, record, place.key(record), File(path="file", bytes=size), progress)
            copied[source] = place

        def copy_tree(tree: Tree) -> Tree:
            entries = trees.read(self.old, tree)
            parts = {part.key(self.old): part for entry in entries for part in entry.parts}
            files.in_parallel(
                [parts[key] for key in parts.keys() - copied.keys()], lambda part: part.bytes, copy
            )
            entries = [entry._replace(parts=tuple(map(moved, entry.parts))) for entry in entries]
            return trees.write(
                record, trees.new_part(INHERITED, trees.LIST, 0), entries, trees.encode(entries)
            )

        whole = []
        for one in self.kept.snapshots:
            with contextlib.suppress(RecordError):  # it is left out
                changes = {"attempt_id": INHERITED, "trees": tuple(map(copy_tree, one.trees))}
                whole.append(one.model_copy(update=changes))
        if not whole:
            raise RecordError("none of its snapshots is whole")
        index.commit(record, INHERITED, self.kept.model_copy(update={"snapshots": tuple(whole)}))

    def _copy(self, source: str, record: RunRecord, target: str, file: File, progress: Progress) -> None:
        """Within one store the bytes stay there, and the machine checks their SHA-256."""
        store = self.old.store
        if store.location == record.store.location:
            if (found := store.head(source)) is None or found["size"] != file.bytes:
                raise RecordError(
                    "it is missing, or not of the size that the record says", where=store.url(source)
                )
            store.copy(source, target)
            return progress(file.bytes)
        with tempfile.TemporaryDirectory() as scratch:
            plain = File(path="file", bytes=file.bytes, sha256=file.sha256)
            try:
                draft = files.fetch_file(store, source, plain, Path(scratch), progress)
            except (RecordError, StoreError):
                raise
            except DayflyError as error:
                raise StoreError(error.what, _ROOM) from None
            return record.store.upload(target, draft, progress)
