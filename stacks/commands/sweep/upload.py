"""A sweep's code and local inputs: uploaded once, then copied inside the store into each run's record."""

import functools
import hashlib
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dayfly.errors import RecordError, StoreError
from dayfly.market.offer import Offer
from dayfly.record import bundle, files, inputs
from dayfly.record.bundle import Bundle
from dayfly.record.copies import Copier
from dayfly.record.files import Progress
from dayfly.record.formats import File, Input, Inputs, Owner
from dayfly.record.run_record import INPUTS, RunRecord
from dayfly.record.store import Store
from dayfly.spec.model import JobSpec
from dayfly.stacks.prepare.upload import Contents


class _SharedFolder(RunRecord):
    """Not in a run's record, which its machine can rewrite, and whose code goes if it gets no machine."""

    def key(self, name: str) -> str:
        return f"sweeps/{self.run_id}/{name}".rstrip("/")


class SharedUpload:
    def __init__(self, store: Store, name: str) -> None:
        self.folder = _SharedFolder(store, f"{name}/{secrets.token_hex(4)}")
        self._archives: dict[tuple[tuple[str, Path], ...], File] = {}
        self._inputs: dict[Input, tuple[_SharedFolder, Input]] = {}
        self._agent = bundle.of_dayfly()

    def take(self, contents: Sequence[Contents], progress: Progress) -> None:
        """After this, nothing is read from this computer's files."""
        distinct = list(dict.fromkeys(contents))
        for code in (self._agent, *(one.workdir for one in distinct)):
            if (listed := tuple(code.files.items())) not in self._archives:
                self._archives[listed] = self._upload(code, progress)
        for number, item in enumerate(dict.fromkeys(item for one in distinct for item in one.inputs)):
            folder = _SharedFolder(self.folder.store, f"{self.folder.run_id}/{number}")
            inputs.upload(folder, (item,), progress)
            stored = folder.read(INPUTS, Inputs)
            if stored is None:
                raise StoreError(f"{folder.url} does not hold what was uploaded")
            self._inputs[item] = folder, stored.inputs[0]

    def drop(self) -> None:
        self.folder.store.delete_under(self.folder.key(""))

    def archive(self, code: Bundle | None = None) -> File:
        """Without `code`, dayfly's own."""
        return self._archives[tuple((code or self._agent).files.items())]

    def copy_input(self, item: Input, record: RunRecord, progress: Progress) -> Input:
        folder, stored = self._inputs[item]
        Copier(folder, record, progress).input(stored)
        return stored

    def _upload(self, code: Bundle, progress: Progress) -> File:
        with tempfile.TemporaryDirectory() as scratch:
            code.write(archive := Path(scratch, "code.zip"))
            file = files.describe(archive, f"code/{len(self._archives)}.zip")
            self.folder.store.upload(self.folder.key(file.path), archive, progress)
        return file


class CopiedContents(Contents):
    """Copies the shared upload into a run's record, since a machine may read only its own."""

    def __init__(self, spec: JobSpec, surveyed: Contents, shared: SharedUpload) -> None:
        self.spec, self.shared = spec, shared
        self.workdir, self.inputs = surveyed.workdir, surveyed.inputs
        self.source, self.git = surveyed.source, surveyed.git

    @functools.cached_property
    def fingerprint(self) -> str:
        """Differs between sweeps, so that a sweep never joins a run that is outside its budget."""
        whole = f"{self.shared.folder.url}\0{self.spec.model_dump_json()}"
        return hashlib.sha256(whole.encode()).hexdigest()

    def upload(
        self,
        record: RunRecord,
        owner: Owner,
        offers: Sequence[Offer],
        progress: Progress = lambda count: None,
    ) -> None:
        shared = self.shared
        sources = {"workdir": shared.archive(self.workdir), "agent": shared.archive()}
        code = {name: file.model_copy(update={"path": f"code/{name}.zip"}) for name, file in sources.items()}
        self.open(record, owner, offers, code["workdir"], code["agent"])
        try:
            for name, file in code.items():
                record.store.copy(shared.folder.key(sources[name].path), record.key(file.path))
            copied = tuple(shared.copy_input(item, record, progress) for item in self.inputs)
        except RecordError as error:  # as a StoreError, the record that was begun is removed
            raise StoreError(str(error)) from None
        record.write(INPUTS, Inputs(inputs=copied))
