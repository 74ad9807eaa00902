"""What one Pulumi update does for a `TrainingJob`: declares its run, prices it, and sees it to its end."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi.runtime import is_dry_run

from dayfly.components import explicit, preview_total
from dayfly.components.deferred import detached, is_mocked, unknown
from dayfly.components.machine import record_at
from dayfly.errors import DayflyError, StillBillingError, UsageError
from dayfly.market import freshness
from dayfly.market.cost import format_usd, usd
from dayfly.plan.decide import KeepVolume, Launch, Nothing
from dayfly.plan.receipt import receipt_of
from dayfly.plan.total_cost import cost_of
from dayfly.record import run_ids
from dayfly.record.formats import FINAL, Cost, FrozenRun, Receipt
from dayfly.record.run_record import RUN, RunRecord
from dayfly.record.store import Store
from dayfly.spec import env_secrets
from dayfly.stacks import changes
from dayfly.stacks.attempts.begin import machine_name
from dayfly.stacks.job_inputs import JobInputs
from dayfly.stacks.job_plan import JobSettings, Proposal, propose
from dayfly.stacks.prepare.providers import require_bounded
from dayfly.stacks.resources import Run, RunRequest
from dayfly.stacks.run_children import Draft, RunChildren


@dataclass(frozen=True)
class Finished:
    """As far as the update follows it: without `wait`, the job may still be running."""

    record: RunRecord
    receipt: Receipt


@dataclass
class JobUpdate:
    component: pulumi.Resource
    name: str
    settings: JobSettings
    change: str | None = None
    """How the job differs from the run that the stack holds all the same."""

    async def declare(
        self,
        arguments: tuple[object, Mapping[str, object], object],
        counted: contextlib.AbstractContextManager[Callable[[Cost], None]],
    ) -> pulumi.Output[RunChildren]:
        """`Run` gets the job as it is now, and answers with the run that the stack holds."""
        await self.component.urn.future()  # which comes after `depends_on`
        inputs = await JobInputs.resolve(*arguments)
        proposal = await propose(inputs, self.component, self.settings)
        wanted = self._inputs_of_run(proposal)
        typed = env_secrets.values_of(proposal.plan.spec.secrets if proposal.plan else ())
        # The teardown needs these. A component's own `depends_on` does not order its children's deletes.
        needed = [*inputs.resources, *explicit.providers_of(self.component)]
        opts = pulumi.ResourceOptions(parent=self.component, depends_on=self.settings.opts.depends_on)
        opts = opts.merge(pulumi.ResourceOptions(depends_on=needed))
        run = Run(self.name, wanted, opts, typed)
        with counted as count:
            is_held = await run.id.is_known() and not is_mocked()
            children = await self._held(run, wanted, proposal) if is_held else self._draft(run, proposal)
            record = children.record
            if not is_held or not (record.requests() or record.final_receipt()):
                count(self._announce(record.run, proposal))
        return run.urn.apply(lambda _: children)

    def _inputs_of_run(self, proposal: Proposal) -> dict[str, Any]:
        compared = {
            "job": proposal.keys,
            "fingerprint": proposal.fingerprint,
            "ignored": self.settings.ignored,
        }
        if not (plan := proposal.plan):
            return compared | {"problem": str(proposal.problem)}
        run = plan.draft_run("", self.settings.owner)
        request = RunRequest.model_validate(run, from_attributes=True).model_dump_json()
        # A policy pack must not judge stand-ins.
        return compared | price_of(run) | {"request": unknown() if proposal.is_partial else request}

    def _draft(self, run: Run, proposal: Proposal) -> RunChildren:
        """For the run that an update would open."""
        if not (plan := proposal.plan):
            raise proposal.problem or AssertionError
        owner, stand_ins = self.settings.owner, proposal.stand_ins
        run_id = owner.name if plan.offline else run_ids.next_run(Store(plan.storage), owner.name).run_id
        record = Draft(plan.draft_run(run_id, owner))
        if plan.offline:  # a machine's name follows from its record's address
            stand_ins += (machine_name(record, 1),)
        return RunChildren(self.component, run, record, plan.offline, stand_ins)

    async def _held(self, run: Run, wanted: Mapping[str, Any], proposal: Proposal) -> RunChildren:
        record = record_at({"storage": await run.storage.future(), "run_id": await run.run_id.future()})
        if not record.has(RUN):
            hint = "Put it back, or give the job another `run_name` to train again."
            raise UsageError(f"the record of this stack's run is gone from {record.url}", hint)
        if keys := changes.changed_keys(record, await run.job.future(), wanted):
            self.change = (
                proposal.problem.what if proposal.problem else f"the job has changed ({', '.join(keys)})"
            )
        return RunChildren(self.component, run, record)

    def _announce(self, run: FrozenRun, proposal: Proposal) -> Cost:
        cost, offer, plan = _cost_of(run), run.offers[0], proposal.plan
        for note in (*proposal.notes, *(plan.notes if plan else ())):
            self._warn(note)
        if offer.gpu and (stale := freshness.flag(offer.price_date)):
            self._warn(f"this price is {stale}. {freshness.REMEDY}")
        if cost.worst_case_usd == "unbounded" and not self.settings.allow_unattended:
            self._warn(
                "without `allow_unattended`, `pulumi up` starts no machine that cannot end its own bill"
            )
        ends = f"; {plan.terms.ends_bill}" if plan and not is_mocked() else ""
        hourly = format_usd(cost.hourly_usd)
        self._note(f"{offer}: ${hourly} an hour, {preview_total.worst_case(cost)}{ends}")
        return cost

    async def finish(self, children: RunChildren) -> pulumi.Output[Finished]:
        record = children.record
        finished: pulumi.Input[Finished]
        is_outdated = bool(self.change and not record.final_receipt())
        if is_outdated:
            self._warn(
                f"{self.change}. The run `{record.run_id}` goes on as it was launched, and the first update "
                f"after its end replaces it. `dayfly destroy {record.run_id}` ends it now."
            )
        elif self.change:
            self._warn(f"{self.change}, but this update keeps the run `{record.run_id}`")
        receipt = await self._last_receipt(children)
        if receipt and is_outdated and self.settings.wait:  # its result must not pass for that of today's job
            what = f"the run `{record.run_id}` has ended ({receipt.status}), but {self.change}"
            finished = self.fail(
                DayflyError(what, "`pulumi up` replaces it, unless `ignore_changes` says not to.")
            )
        else:
            finished = self._judged(record, receipt) if receipt else unknown()
        # With no dependency on the machine, whose resources a later update drops.
        return detached(children.last.urn).apply(lambda _: finished)

    async def _last_receipt(self, children: RunChildren) -> Receipt | None:
        """Declares one attempt after another, for as long as machines are lost. None if it is not known."""
        record, settings = children.record, self.settings
        while True:
            state, decision = children.decide(settings.wait)
            if isinstance(decision, Launch) and not (is_dry_run() or is_mocked()):
                require_bounded(decision.offer, settings.allow_unattended or state.run.allow_unattended)
            if state.run.offers[0].instance_type:  # a unit test cannot ask a marketplace for one
                children.declare(decision)
            written = record.final_receipt() if isinstance(decision, Nothing | KeepVolume) else None
            if written and not written.leftovers:
                return written
            if isinstance(decision, Launch) and state.attempts:
                self._note(
                    f"attempt {decision.number}: {decision.offer}, "
                    f"${format_usd(usd(decision.offer.hourly_usd))} an hour"
                )
            if is_dry_run():
                return None
            if is_mocked():
                return receipt_of(record, state, state.run.created_at).model_copy(update=_SUCCESS)
            if not await children.last.id.is_known():  # `--target` has left it out
                return None
            receipt = await children.conclude(decision, settings.wait)
            if receipt.status in FINAL or not settings.wait:
                return receipt
            for left in receipt.leftovers:
                hint = "Run `pulumi up` again when the provider answers."
                raise StillBillingError(f"not removed: {left.kind} {left.id} ({left.why})", hint)
            self._warn(f"the machine was lost ({receipt.reason}), so the next attempt starts")

    def _judged(self, record: RunRecord, receipt: Receipt) -> pulumi.Input[Finished]:
        run_id = record.run_id
        for left in receipt.leftovers:
            self._warn(f"the {left.kind} {left.id} is not removed: {left.why}. See `dayfly status {run_id}`.")
        if receipt.status == "succeeded" or not self.settings.require_success:
            return Finished(record, receipt)
        why = ": ".join(filter(None, [receipt.status, receipt.reason, receipt.detail]))
        again = f"pulumi up --replace '**dayfly:Run::{self.name}'"
        hint = f"See `dayfly logs {run_id}`. Change the job, or run it again with `{again}`."
        return self.fail(DayflyError(f"the run `{run_id}` did not succeed ({why})", hint))

    def fail(self, error: DayflyError) -> pulumi.Output[Any]:
        """Fails an update. A preview goes on, so that it still shows the rest of the stack."""
        if not is_dry_run():
            raise error
        self._warn(f"the update will fail: {error}")
        return unknown()

    def _note(self, text: str) -> None:
        pulumi.log.info(text, self.component)

    def _warn(self, text: str) -> None:
        pulumi.log.warn(text, self.component)


_SUCCESS = {"status": "succeeded", "exit_code": 0}  # what a unit test assumes of its jobs


def price_of(run: FrozenRun) -> dict[str, Any]:
    return _cost_of(run).model_dump(mode="json", include={"hourly_usd", "worst_case_usd"})


def _cost_of(run: FrozenRun) -> Cost:
    return cost_of(run.offers, run.spec, run.policies, run.offers[0])
