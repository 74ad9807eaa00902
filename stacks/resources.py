"""Run, Attempt and Outcome. `pulumi destroy` runs no program, so their deletes do the teardown.

Stored state names the provider classes by import path: they must stay here, under these names.
"""

import contextlib
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import dynamic
from pydantic import BaseModel

from dayfly.components.machine import FixedProvider, record_at, sending_error_code
from dayfly.errors import DayflyError, RecordError, StillBillingError, UsageError
from dayfly.market.offer import Offer
from dayfly.notify import address
from dayfly.plan.attempt_end import machine_of
from dayfly.plan.decide import Launch, after_ends
from dayfly.record import job_secrets, launches, run_ids
from dayfly.record.formats import AttemptRequest, MachineInfo, Owner
from dayfly.record.run_record import CLOSED, DECLARED, MACHINE, RUN, RunRecord, attempt_key
from dayfly.record.store import Store
from dayfly.spec import env_secrets
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy
from dayfly.stacks import changes, hooks
from dayfly.stacks.attempts import by_tags, status, teardown
from dayfly.stacks.attempts.begin import begin_attempt
from dayfly.stacks.attempts.end import end_attempt
from dayfly.stacks.attempts.inventory import inventory_of, requested_attempts
from dayfly.stacks.prepare.upload import Contents, is_uploaded
from dayfly.stacks.reporter import Clock, Reporter


class RunRequest(BaseModel):
    """What `Run` uploads, unless the record has it already."""

    spec: JobSpec
    offers: tuple[Offer, ...]
    owner: Owner
    policies: tuple[Policy, ...] = ()
    allow_unattended: bool = False


class Run(dynamic.Resource, module="dayfly", name="Run"):
    """With a record's address among its inputs, it holds that run. Otherwise it opens one, for its `job`."""

    storage: pulumi.Output[str]
    run_id: pulumi.Output[str]
    job: pulumi.Output[dict[str, str] | None]
    key: pulumi.Output[str]
    agent_sha256: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        inputs: Mapping[str, Any],
        opts: pulumi.ResourceOptions,
        typed_secrets: dict[str, str] | None = None,
    ) -> None:
        props = dict.fromkeys(("storage", "run_id", "job", "key", "agent_sha256")) | dict(inputs)
        if typed_secrets:
            props["typed_secrets"] = pulumi.Output.secret(json.dumps(typed_secrets))
        # A run ends before the next begins. What it made stays in its record.
        own = pulumi.ResourceOptions(additional_secret_outputs=["key"], delete_before_replace=True)
        super().__init__(RunProvider(), name, props, opts.merge(own))


class Teardown(dynamic.Resource, module="dayfly", name="Teardown"):
    """Does the work of `Run`'s delete ahead of it, so that a hook in between gets the receipt."""

    def __init__(self, record: RunRecord, key: pulumi.Input[str], opts: pulumi.ResourceOptions) -> None:
        props = {**record.address, "key": key} if record.run.spec.notify else record.address
        own = pulumi.ResourceOptions(additional_secret_outputs=["key"])
        super().__init__(TeardownProvider(), record.run_id, props, opts.merge(own))


class Attempt(dynamic.Resource, module="dayfly", name="Attempt"):
    intent: pulumi.Output[str]  # the `AttemptRequest`, under the key that stored state has

    def __init__(
        self, record: RunRecord, attempt_id: int, offer: Offer, opts: pulumi.ResourceOptions
    ) -> None:
        props = {**record.address, "slot": attempt_id, "offer": offer.model_dump_json(), "intent": None}
        super().__init__(AttemptProvider(), f"{record.run_id}-{attempt_id}", props, opts)


class Outcome(dynamic.Resource, module="dayfly", name="Outcome"):
    def __init__(
        self, record: RunRecord, attempt_id: int, props: dict[str, Any], opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__(
            OutcomeProvider(), f"{record.run_id}-{attempt_id}", {**record.address, **props}, opts
        )


class RunProvider(FixedProvider):
    def check(self, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.CheckResult:
        # The engine passes no old inputs for a create or a replacement, and asks before it deletes anything.
        problems = [news["problem"]] if "problem" in news and not _olds else []
        return dynamic.CheckResult(news, [dynamic.CheckFailure("", problem) for problem in problems])

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        request = RunRequest.model_validate_json(props["request"])
        record = record_at(props) if "run_id" in props else _record_for(request)
        typed = job_secrets.handed_to_engine(record) | json.loads(props.get("typed_secrets", "{}"))
        spec = env_secrets.with_values(
            request.spec, {n: v for n, v in typed.items() if n in request.spec.secrets}
        )
        values = job_secrets.from_environment(spec.secrets)
        address.require(spec)
        _require_unlaunched(record)
        if not request.owner.managed:
            hooks.approve(record, spec)
        if not is_uploaded(record):
            Contents(spec).with_rules(request.policies, request.allow_unattended).upload(
                record, request.owner, request.offers
            )
        outputs = {"key": job_secrets.encrypt(record, values), "agent_sha256": record.run.agent.sha256}
        return dynamic.CreateResult(record.url, {"job": props.get("job"), **record.address, **outputs})

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        if "run_id" in _news:
            return dynamic.DiffResult(changes=False)
        record, job = record_at(_olds), _news.get("job") or {}
        if record.has(RUN):
            changed = changes.changed_keys(record, _olds.get("job"), _news)
            replaces = bool(changed) and changes.is_replaceable(record)
        else:  # the program says that it is gone. Under its id, a new run would find the old one's resources
            name = job.get("run_name")
            replaces = bool(name and not re.fullmatch(rf"{re.escape(name)}(-\d+)?", record.run_id))
        return dynamic.DiffResult(replaces, ["job"] if replaces else None, delete_before_replace=True)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        _release(record_at(_props), _props.get("key"))


class TeardownProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["run_id"], record_at(props).address | {"key": props.get("key")})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        _release(record_at(_props), _props.get("key"))


def _record_for(request: RunRequest) -> RunRecord:
    assert request.spec.storage
    store, name = Store(request.spec.storage), request.owner.name
    if (record := run_ids.open_run(store, name)) and record.run.owner == request.owner:
        _require_unlaunched(record)
        _release(record)  # an interrupted create opened it, perhaps with other code
    return run_ids.next_run(store, name)


def _require_unlaunched(record: RunRecord) -> None:
    if requested_attempts(record):
        raise UsageError(
            f"the run `{record.run_id}` belongs to another job, or to a stack on another backend",
            "If you have renamed or moved the job, give it `aliases`. Otherwise choose another `run_name`.",
        )


class _Diagnostics(Reporter):
    """The engine shows what a resource provider prints."""

    def note(self, text: str) -> None:
        sys.stderr.write(f"dayfly: {text}\n")


def _release(record: RunRecord, key: str | None = None) -> None:
    """Ends the run, removes all that it has rented, and closes its record."""
    if record.has(CLOSED):
        return
    clock, is_usable = Clock().set_by(record), True
    try:
        launches.require_intact(record)
    except RecordError:
        leftovers, is_usable = teardown.remove_by_tags(record, clock, Reporter())
    if is_usable:
        teardown.cancel_if_unfinished(record, clock)
        leftovers = list(
            teardown.remove_all_machines(record, clock, _Diagnostics(), key=lambda: key).leftovers
        )
    if leftovers:
        listed = "; ".join(f"{item.kind} {item.id} ({item.why})" for item in leftovers)
        raise StillBillingError(f"not removed: {listed}", f"See `dayfly destroy {record.run_id} --help`.")
    if is_usable:
        teardown.close(record)


class AttemptProvider(FixedProvider):
    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        record, attempt_id = record_at(props), int(props["slot"])
        clock = Clock().set_by(record)
        # Pulumi deletes last, and two machines of one run must never be alive together.
        for earlier in record.requests()[: attempt_id - 1]:
            if not status.is_known_gone(record, earlier) and (
                leftover := end_attempt(record, earlier, clock, Reporter())
            ):
                raise StillBillingError(f"the last attempt's {leftover.kind} is still there: {leftover.why}")
        launch = after_ends(record.state())
        declared = (attempt_id, Offer.model_validate_json(props["offer"]))
        still_wanted = isinstance(launch, Launch) and (launch.attempt_id, launch.offer) == declared
        request = (
            begin_attempt(record, launch, clock) if isinstance(launch, Launch) and still_wanted else None
        )
        if request is None:
            what = f"the run `{record.run_id}` changed during this update; nothing was launched"
            raise DayflyError(what, code="overtaken")
        return dynamic.CreateResult(request.name, {"intent": request.model_dump_json()})


class OutcomeProvider(FixedProvider):
    """It does not wait for the job: an interrupted create would leave it out of the state, unable to save."""

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        record, request = record_at(props), AttemptRequest.model_validate_json(props["intent"])
        for node, instance_id in zip(request.nodes, props["instance_id"].split("\n"), strict=False):
            note = None
            with contextlib.suppress(DayflyError):
                note = machine_of(record.read_attempt(node), inventory_of(node).status_of(node))
            if note is None and not node.offer.queues:
                note = MachineInfo(instance_id=instance_id, started_at=node.created_at, start_is_exact=False)
            if note:
                record.write_once(attempt_key(node.attempt_id, MACHINE, node.node), note)
        record.stamp(attempt_key(request.attempt_id, DECLARED))
        return dynamic.CreateResult(request.name, record.address | {"intent": props["intent"]})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        with contextlib.suppress(Exception):  # the machine must go whatever happens here; `Run` checks last
            record, clock = record_at(_props), Clock()
            request = AttemptRequest.model_validate_json(_props["intent"])
            try:
                launches.require_intact(record)
                if not record.has(CLOSED):
                    clock.set_by(record)
                    if record.read_attempt(request).end is None:
                        teardown.cancel_if_unfinished(record, clock)
                    end_attempt(record, request, clock, Reporter())
            except Exception:
                found = by_tags.search(record, clock, Reporter(), [request])
                # A later attempt's `up` deletes this resource too.
                found.machines = [one for one in found.machines if one[0].attempt_id == request.attempt_id]
                found.gone = []
                by_tags.remove(record, found, clock, Reporter())
