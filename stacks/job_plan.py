"""Plans the job of a `TrainingJob`. The engine then decides whether the stack needs a new run for it."""

import contextlib
import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pulumi
from pulumi.output import UNKNOWN

from dayfly.components import explicit
from dayfly.components.deferred import is_mocked
from dayfly.errors import DayflyError, UnpricedError, UsageError
from dayfly.market.offer import Offer
from dayfly.record import run_ids
from dayfly.record.formats import Owner
from dayfly.record.store import Store
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.policy import PolicySource
from dayfly.stacks import changes
from dayfly.stacks.job_inputs import JobInputs
from dayfly.stacks.prepare.inputs import completed_spec
from dayfly.stacks.prepare.plan import Plan, review_plan
from dayfly.stacks.prepare.unknowns import KnownContents, for_offline, without_rule


@dataclass(frozen=True)
class JobSettings:
    """The arguments of a `TrainingJob` that are not part of the job."""

    owner: Owner
    has_run_name: bool  # the default one follows a renamed job or stack, which is no change
    folder: Path  # the current one when the job was declared
    policy: PolicySource | None
    wait: bool
    require_success: bool
    allow_unattended: bool
    ignored: list[str]
    opts: pulumi.ResourceOptions


@dataclass
class Proposal:
    """A plan, or the problem that there is none. A problem matters only if a new run is needed."""

    plan: Plan | None = None
    problem: DayflyError | None = None
    keys: dict[str, Any] | None = None  # what `changes` compares
    fingerprint: str = ""
    stand_ins: tuple[str, ...] = ()
    is_partial: bool = False  # something is not known yet
    notes: list[str] = field(default_factory=list)


async def propose(inputs: JobInputs, component: pulumi.Resource, settings: JobSettings) -> Proposal:
    proposal = await _Planner(inputs, settings, is_mocked()).propose(component)
    if not (proposal.problem and pulumi.runtime.is_dry_run()):
        return proposal
    # A bucket or an input that this update creates can have a name already.
    ids = [await one.id.is_known() for one in inputs.resources if isinstance(one, pulumi.CustomResource)]
    if all(ids) and not settings.opts.depends_on:
        return proposal
    early = await _Planner(inputs, settings, offline=True).propose(component)
    early.notes.append(f"the update fails unless what the job depends on mends this: {proposal.problem.what}")
    return early


@dataclass
class _Planner:
    inputs: JobInputs
    settings: JobSettings
    offline: bool
    contents: KnownContents | None = None

    async def propose(self, component: pulumi.Resource) -> Proposal:
        proposal, inputs = Proposal(), self.inputs
        try:
            with contextlib.chdir(self.settings.folder):
                written = inputs.load(self.settings.policy, inputs_exist=not self.offline)
            spec, knows_account = await explicit.carried(written.spec, component)
            self.offline |= not knows_account or inputs.lacks("storage") or inputs.lacks("options")
            job, proposal.stand_ins = inputs.with_stand_ins(replace(written, spec=spec), is_mocked())
            if ("tags",) in inputs.unknown or not knows_account:  # which may have default tags
                job = without_rule(job, "require_tags")
            try:
                proposal.plan = self._plan(job)
            finally:
                self._describe(written.spec, proposal)
        except DayflyError as error:
            proposal.problem = error
        proposal.is_partial = pulumi.runtime.is_dry_run() and (bool(inputs.unknown) or self.offline)
        missing = ["the storage"] if inputs.lacks("storage") else []
        missing += [f"the input `{name}`" for name in (self.contents.unlisted if self.contents else ())]
        if missing:
            proposal.notes.append(
                f"not there yet, and may change the disk or the traffic: {', '.join(missing)}"
            )
        if self.offline and proposal.plan and proposal.plan.offers[0].gpu:
            proposal.notes.append("the catalog's price is shown, and the update asks for today's")
        return proposal

    def _contents_of(self, spec: JobSpec) -> KnownContents:
        pending = [source for name, source in spec.inputs.items() if self.inputs.lacks("inputs", name)]

        def is_listed(source: Location) -> bool:
            is_here = source.scheme == "file" and Path(source.url).exists()
            return source not in pending and (is_here or not self.offline)

        self.contents = KnownContents(spec, is_listed)
        return self.contents

    def _plan(self, job: Job) -> Plan:
        try:
            job = for_offline(job, None) if is_mocked() else job
            plan = review_plan(job, None, self._contents_of, self.offline, fills_gaps=not is_mocked())
        except UnpricedError as error:
            if not (is_mocked() and (contents := self.contents) and contents.spec.storage):
                raise
            unpriced = Offer(provider=error.provider, region="", instance_type="", rates={})
            return Plan(contents.spec, contents.spec.storage, contents, (unpriced,), offline=True)
        if self.inputs.lacks("storage"):
            plan = replace(plan, breaches=tuple(one for one in plan.breaches if one.at[:1] != ("storage",)))
        plan.enforce()
        if self.offline:
            return plan
        owner = self.settings.owner
        if (record := run_ids.open_run(Store(plan.storage), owner.name)) and record.run.owner != owner:
            other = f"{record.run.owner.project}/{record.run.owner.stack}"
            hint = "Give the job another `run_name`."
            raise UsageError(f"the run `{record.run_id}` belongs to the stack {other}", hint)
        return plan if pulumi.runtime.is_dry_run() else plan.preflight(self.settings.allow_unattended)

    def _describe(self, written: JobSpec, proposal: Proposal) -> None:
        """From the spec as it was written, so that a provider's default tags are no change to the job."""
        if not ((contents := self.contents) and (storage := contents.spec.storage)):
            return
        keys: dict[str, Any] = changes.keys_of(written)
        keys |= {"storage": storage.url, "code": contents.workdir.digest[:16]}
        if self.settings.has_run_name:
            keys["run_name"] = self.settings.owner.name
        for item in contents.inputs:
            listed = repr((item.source and item.source.url, [(one.path, one.bytes) for one in item.files]))
            digest = contents.local_digests.get(item.name) or hashlib.sha256(listed.encode()).hexdigest()
            keys[f"inputs.{item.name}"] = digest[:16] if item.files else UNKNOWN
        proposal.keys = keys | dict.fromkeys(self.inputs.unknown_keys(written), UNKNOWN)
        if not self.inputs.lacks("options"):
            proposal.fingerprint = contents.fingerprint_with(completed_spec(written, storage, offline=True))
