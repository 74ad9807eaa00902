"""Run, Attempt and Outcome. `pulumi destroy` runs no program, so their deletes do the teardown.

Stored state names the provider classes by import path: they must stay here, under these names.
"""

import contextlib
import json
from typing import Any

import pulumi
from pulumi import dynamic
from pydantic import BaseModel

from dayfly.components.machine import FixedProvider, record_at, sending_error_code
from dayfly.errors import DayflyError, RecordError, StillBillingError, UsageError
from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import machine_of
from dayfly.plan.decide import Launch, after_ends
from dayfly.record import job_secrets, launches
from dayfly.record.formats import AttemptRequest, MachineInfo, Owner
from dayfly.record.run_record import CLOSED, DECLARED, MACHINE, RUN, RunRecord, attempt_key
from dayfly.spec import env_secrets
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy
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
    key: pulumi.Output[str]
    agent_sha256: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        record: RunRecord,
        request: RunRequest,
        opts: pulumi.ResourceOptions,
        typed_secrets: dict[str, str] | None = None,
    ) -> None:
        props: dict[str, Any] = {
            **record.address,
            "request": request.model_dump_json(),
            "key": None,
            "agent_sha256": None,
        }
        if typed_secrets:
            props["typed_secrets"] = pulumi.Output.secret(json.dumps(typed_secrets))
        secret_key = pulumi.ResourceOptions(additional_secret_outputs=["key"])
        super().__init__(RunProvider(), name, props, opts.merge(secret_key))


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
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        record, request = record_at(props), RunRequest.model_validate_json(props["request"])
        typed = job_secrets.handed_to_engine(record) | json.loads(props.get("typed_secrets", "{}"))
        spec = env_secrets.with_values(
            request.spec, {n: v for n, v in typed.items() if n in request.spec.secrets}
        )
        values = job_secrets.from_environment(spec.secrets)
        if requested_attempts(record):
            raise UsageError(
                f"the run `{record.run_id}` was launched by a stack of this name on another backend",
                "Use that backend, or choose another stack name.",
            )
        if not is_uploaded(record):
            Contents(spec).with_rules(request.policies, request.allow_unattended).upload(
                record, request.owner, request.offers
            )
        outputs = {"key": job_secrets.encrypt(record, values), "agent_sha256": record.run.agent.sha256}
        return dynamic.CreateResult(record.url, record.address | outputs)

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        # A replacement would start the new machine before it stops the old one.
        old = record_at(_olds)
        if old.url != record_at(_news).url or not old.has(RUN):
            raise UsageError(f"this stack still holds the run at {old.url}", "Run `pulumi destroy` first.")
        return dynamic.DiffResult(changes=False)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        record = record_at(_props)
        if record.has(CLOSED):
            return
        clock, is_usable = Clock().set_by(record), True
        try:
            launches.require_intact(record)
        except RecordError:
            leftovers, is_usable = teardown.remove_by_tags(record, clock, Reporter())
        if is_usable:
            teardown.cancel_if_unfinished(record, clock)
            leftovers = list(teardown.remove_all_machines(record, clock, Reporter()).leftovers)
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
