"""Prices one job file as it is now and as it was at the base commit. Errors are returned, not raised."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dayfly.errors import DayflyError, UsageError
from dayfly.spec import decorator, load
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy, policy_files
from dayfly.stacks.commands.preview import price, resources
from dayfly.stacks.commands.preview.git import Base, Repository
from dayfly.stacks.commands.preview.price import Priced
from dayfly.stacks.reporter import Reporter

_UNTRACKED_LINK = "it is a link to a file that git does not track"


@dataclass
class Side:
    """One version of a job. If there is a `problem`, the fields hold what was known before it."""

    written: JobSpec | None = None
    policies: tuple[Policy, ...] = ()
    priced: Priced | None = None
    resources: Counter[str] | None = None
    problem: DayflyError | None = None


@dataclass(frozen=True)
class Review:
    name: str
    now: Side | None  # None if the file is deleted
    before: Side | None  # None if the file is new, or there is no base


@dataclass(frozen=True)
class Reviewer:
    repository: Repository
    base: Base | None
    load_job: Callable[[str], load.Job]
    overrides: Mapping[str, object]
    policy: str | None
    storage: str | None
    offline: bool
    reporter: Reporter

    def review(self, given: str) -> Review:
        path = Path(given).expanduser()
        file, inside = decorator.split(path)[0], self.repository.relative(path)
        now, before, data = Side(), Side(), None
        if self.base and inside:
            try:
                data = self.repository.read(self.base, decorator.split(inside)[0])
            except DayflyError as error:
                before.problem = error
        was_there = data is not None or before.problem is not None
        is_there = os.path.lexists(file) or not was_there
        if is_there:
            self._catching(now, lambda: self._now(now, given, file))
        if inside and data is not None:
            self._catching(before, lambda: self._before(before, now, inside, data))
        name = inside.as_posix() if inside else f"…/{path.name}"
        return Review(name, now if is_there else None, before if was_there else None)

    def _now(self, side: Side, given: str, file: Path) -> None:
        for path in (file, *policy_files(self.policy, (file.absolute().parent, Path.cwd()))):
            if self.repository.links_outside(path):
                raise UsageError(_UNTRACKED_LINK, "Put the file itself in the repository.", str(path))
        side.written = load.as_written(given, self.overrides).spec
        job = self.load_job(given)
        side.policies = job.policies
        try:
            side.priced = price.priced(job, self.storage, self.offline)
        except UsageError as error:
            raise self._publishable(error, job) from None
        if side.priced.plan and not self.offline:
            self.reporter.busy(f"asking the engine about {file.name}")
            side.resources = resources.created(side.priced.plan, self.reporter)

    def _before(self, side: Side, now: Side, inside: Path, data: bytes) -> None:
        """Under today's prices, policy and inputs, so that only the file's own change shows."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, inside)
            copy.parent.mkdir(parents=True, exist_ok=True)
            decorator.split(copy)[0].write_bytes(data)
            job = load.as_written(copy, self.overrides)
        side.written, folder = job.spec, self.repository.root / inside.parent
        if side.written == now.written and now.priced:
            side.priced, side.resources = now.priced, now.resources
            return
        located = {
            "workdir": str(folder / job.spec.workdir),
            "inputs": {name: load.absolute(source, folder) for name, source in job.spec.inputs.items()},
            "storage": job.spec.storage and load.absolute(job.spec.storage, folder),
        }
        job = replace(job, spec=job.spec.model_copy(update=located), policies=now.policies)
        try:
            side.priced = price.priced(job, self.storage, self.offline, is_base=True)
        except DayflyError:
            if not job.policies:
                raise
            side.priced = price.priced(replace(job, policies=()), self.storage, self.offline, is_base=True)
        if side.priced.plan and now.resources is not None:
            side.resources = resources.created(side.priced.plan, self.reporter)

    def _publishable(self, error: UsageError, job: load.Job) -> UsageError:
        """A job can name any file on the runner as its dataset, and an error could quote that file."""
        file = re.sub(r"(:[^/]*)$", "", error.where or "")
        is_given = file in (job.document.name, *(policy.file for policy in job.policies))
        if is_given or not os.path.isfile(file) or self.repository.tracks(Path(file)):  # noqa: PTH113
            return error
        what = "a file that git does not track has an error, which is not shown here"
        return UsageError(what, "`dayfly validate` names it.", file)

    def _catching(self, side: Side, work: Callable[[], None]) -> None:
        try:
            work()
        except DayflyError as error:
            side.problem = error
        except Exception as error:  # the other jobs still get their comment; the text may hold a secret
            what = f"the preview failed with {type(error).__name__}"
            side.problem = DayflyError(what, "--debug shows the traceback.")
            side.problem.__cause__ = error
