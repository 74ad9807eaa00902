"""The code and inputs that a job takes with it, and uploading them into a new record."""

import copy
import functools
import hashlib
import tempfile
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Self

from dayfly.errors import UsageError
from dayfly.market.offer import Offer
from dayfly.record import (
    bundle,
    files,
    formats,
    inputs,
    provenance,
    recent_runs,
    run_ids,
    stores,
    workdir,
)
from dayfly.record.files import Progress
from dayfly.record.formats import EnvFiles, File, FrozenRun, Git, Owner
from dayfly.record.run_record import INPUTS, RUN, RunRecord
from dayfly.spec import env_file
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy
from dayfly.spec.source import Source
from dayfly.spec.token_patterns import credentials_in_script, holds_credential


class Contents:
    resumed_from: str | None = None
    origin: str | None = None
    source: Source | None = None
    code_time: datetime | None = None
    newer_files: tuple[str, ...] = ()
    stored_by: str | None = None  # the run whose record has the code, if it is not read from the workdir
    policies: tuple[Policy, ...] = ()
    allow_unattended = False
    notes: tuple[str, ...] = ()  # for the plan

    def __init__(self, spec: JobSpec, more_secrets: Iterable[str] = ()) -> None:
        self.spec = spec
        screen = workdir.screen_for(spec, more_secrets)
        self.workdir = workdir.of_job(spec, screen)
        self.inputs = tuple(inputs.list_files(name, source, screen) for name, source in spec.inputs.items())
        self.notes = (*screen.notes, *workdir.notes(spec, self.workdir), *_notes_on_scripts(spec))
        script = spec.function and Path(spec.workdir, spec.function.rpartition(":")[0])
        if script and not (spec.setup or script.is_file()):  # `setup` may write it
            raise UsageError(f"function: {script} is not a file", "The path starts in the workdir.")

    @property
    def restored(self) -> set[str]:
        """The paths in the workdir that a snapshot brings."""
        return set()

    @functools.cached_property
    def git(self) -> Git | None:
        return provenance.git_of(Path(self.spec.workdir), self.workdir.files)

    @functools.cached_property
    def env_files(self) -> EnvFiles | None:
        names = tuple(name for name, value in self.spec.env.items() if env_file.has_given(name, value))
        return EnvFiles(paths=paths, names=names) if (paths := tuple(map(str, env_file.in_use()))) else None

    @property
    def code_from(self) -> str:
        """Where the code comes from, for people."""
        return f"the record of {self.stored_by}" if self.stored_by else self.spec.workdir

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for the same job in another checkout."""
        return self.fingerprint_with(self.spec)

    def fingerprint_with(self, spec: JobSpec) -> str:
        # Without defaults, so that a release that adds a field does not make an open run look changed.
        text = spec.model_dump_json(exclude={"workdir", "inputs", "storage"}, exclude_defaults=True)
        whole = hashlib.sha256(text.encode())
        whole.update(self.workdir.digest.encode())
        for item in self.inputs:
            described = self.local_digests.get(item.name) or item.model_dump_json(
                exclude={"source": {"login"}}
            )
            whole.update(f"{item.name}\0{described}".encode())
        return whole.hexdigest()

    @functools.cached_property
    def local_digests(self) -> dict[str, str]:
        """Of the inputs on this computer, by name."""
        found = ((item.name, inputs.local_files(item)) for item in self.inputs if item.files)
        return {name: bundle.Bundle(local, 0).digest for name, local in found if local}

    def with_rules(self, policies: tuple[Policy, ...], allow_unattended: bool) -> Self:
        """These go into the record but not into the fingerprint, so a new rule changes no open run."""
        bound = copy.copy(self)
        bound.policies, bound.allow_unattended = policies, allow_unattended
        return bound

    def upload(
        self,
        record: RunRecord,
        owner: Owner,
        offers: Sequence[Offer],
        progress: Progress = lambda count: None,
    ) -> None:
        """Open the record and upload the job. Repeating it finishes what an interrupted call began."""
        with tempfile.TemporaryDirectory() as scratch:
            archives = {"workdir": Path(scratch, "workdir.zip"), "agent": Path(scratch, "agent.zip")}
            self.workdir.write(archives["workdir"])
            bundle.of_dayfly().write(archives["agent"])
            code = {name: files.describe(archive, f"code/{name}.zip") for name, archive in archives.items()}
            self.open(record, owner, offers, code["workdir"], code["agent"])
            for name, file in code.items():
                record.store.upload(record.key(file.path), archives[name], progress)
        self.upload_inputs(record, progress)

    def open(
        self, record: RunRecord, owner: Owner, offers: Sequence[Offer], workdir: File, agent: File
    ) -> None:
        """The record comes before the uploads, so that `ls` shows whatever takes up room."""
        run = FrozenRun(
            run_id=record.run_id,
            created_at=formats.now(),
            owner=owner,
            spec=self.spec,
            offers=tuple(offers),
            fingerprint=self.fingerprint,
            workdir=workdir,
            agent=agent,
            resumed_from=self.resumed_from,
            origin=self.origin,
            source=self.source,
            env_files=self.env_files,
            git=self.git,
            code_time=self.code_time,
            newer_files=self.newer_files,
            launched_by=provenance.launcher(),
            policies=self.policies,
            allow_unattended=self.allow_unattended,
        )
        run_ids.set_open_run(record, owner.name)
        if not record.write_once(RUN, run):
            same = ("owner", "fingerprint", "workdir", "agent")
            if any(getattr(record.run, name) != getattr(run, name) for name in same):
                hint = f"Choose another name, or end it with `dayfly destroy {record.run_id}`."
                raise UsageError(f"another command has opened the run `{record.run_id}`", hint)
        stores.remember(record.store)
        if record.store.location.scheme != "file":
            recent_runs.remember(record.run_id)

    def upload_inputs(self, record: RunRecord, progress: Progress) -> None:
        inputs.upload(record, self.inputs, progress)


def _notes_on_scripts(spec: JobSpec) -> list[str]:
    scripts = {"setup": spec.setup, "run": spec.run} | {f"hooks.{name}": text for name, text in spec.hooks}
    return [
        f"`{key}` is stored unencrypted, with what looks like a credential. Pass it in `secrets` instead"
        for key, script in scripts.items()
        if script and (holds_credential(script) or credentials_in_script(script))
    ]


def is_uploaded(record: RunRecord) -> bool:
    """The list of inputs is written last."""
    return record.has(INPUTS)


def has_code(record: RunRecord) -> bool:
    """Whether a new run can be made from its record."""
    return is_uploaded(record) and record.has(record.run.workdir.path)
