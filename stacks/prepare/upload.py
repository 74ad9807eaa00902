"""The code and inputs that a job takes with it, and uploading them into a new record."""

import copy
import functools
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from dayfly.errors import UsageError
from dayfly.home import home
from dayfly.market.offer import Offer
from dayfly.record import bundle, files, formats, inputs, job_secrets, recent_runs, run_ids, stores
from dayfly.record.files import Progress
from dayfly.record.formats import File, FrozenRun, Owner
from dayfly.record.run_record import INPUTS, RUN, RunRecord
from dayfly.record.upload_screen import Screen
from dayfly.spec import env_secrets
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy
from dayfly.spec.recipes import Grpo
from dayfly.spec.token_patterns import credentials_in_script, holds_credential


class Contents:
    resumed_from: str | None = None
    origin: str | None = None
    policies: tuple[Policy, ...] = ()
    allow_unattended = False
    notes: tuple[str, ...] = ()  # about credentials in its files

    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec
        root = Path(spec.workdir)
        places = [Path(place.url) for place in spec.inputs.values() if place.scheme == "file"]
        if spec.storage and spec.storage.scheme == "file":
            places += [Path(spec.storage.url, n) for n in ("runs", "names", "launches", "sweeps", "bench")]
        # A dataset is often in .gitignore, but the job cannot do without it.
        named: tuple[str, ...] = (spec.recipe.dataset, spec.recipe.model) if spec.recipe else ()
        rewards = spec.recipe.rewards if isinstance(spec.recipe, Grpo) else ()
        named += tuple(one.function.rpartition(":")[0] for one in rewards if one.function)
        named += (spec.function.rpartition(":")[0],) if spec.function else ()
        needed = [Path(os.path.normpath(root / name)) for name in named if (root / name).exists()]
        needed = [path for path in needed if path.is_relative_to(root) and path != root]
        secrets = job_secrets.known((*spec.secrets, *spec.input_variables)).values()
        screen = Screen(secrets, env_secrets.values_of(spec.secrets))
        self.workdir = bundle.of_workdir(root, {home(), *places}, needed, screen)
        self.inputs = tuple(inputs.list_files(name, source, screen) for name, source in spec.inputs.items())
        self.notes = (*screen.notes, *_notes_on_scripts(spec))
        if spec.function and not (spec.setup or (root / named[-1]).is_file()):  # `setup` may write it
            raise UsageError(f"function: {root / named[-1]} is not a file", "The path starts in the workdir.")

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
