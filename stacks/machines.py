"""Declares one attempt's machines, for a job or for a recovery."""

from typing import Any

import pulumi

from dayfly.cloud_init.render import Boot
from dayfly.components import registry, tags
from dayfly.components.machine import Machine, MachineArgs
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest, node_name
from dayfly.record.run_record import RunRecord
from dayfly.spec.model import JobSpec
from dayfly.stacks.attempts.begin import machine_name
from dayfly.stacks.prepare.providers import job_request
from dayfly.stacks.resources import Outcome


def machine_and_outcome(
    record: RunRecord,
    spec: JobSpec,
    attempt_id: int,
    offer: Offer,
    *,
    request_json: pulumi.Output[str],
    agent_sha256: pulumi.Input[str],
    secrets_key: pulumi.Input[str],
    opts: pulumi.ResourceOptions,
    kept: AttemptRequest | None = None,
    offline: bool = False,
    stand_ins: tuple[str, ...] = (),
) -> tuple[Machine, Outcome]:
    provider, installation = registry.provider(offer.provider), record.store.installation
    whole = request_json.apply(AttemptRequest.model_validate_json)

    def declare(node: int, first: Machine | None) -> Machine:
        def boot(values: list[Any]) -> Boot:
            known, digest, key = values
            return Boot(
                record.store.location, record.run_id, attempt_id, digest, known.life_seconds, key, node
            )

        request = whole.apply(lambda known: known.nodes[node])
        return provider.machine(
            MachineArgs(
                name=node_name(machine_name(record, attempt_id), node),
                job=job_request(spec, offer.provider, offline=offline),
                offer=offer.each,
                record=record.store.location / record.key(""),
                address=record.address,
                request=request,
                tags=request.apply(
                    lambda known: spec.tags | tags.of_machine(known, installation, record.run_id)
                ),
                boot=pulumi.Output.all(request, agent_sha256, secrets_key).apply(boot),
                opts=opts.merge(pulumi.ResourceOptions(depends_on=[first])) if first else opts,
                kept=kept,
                nodes=offer.nodes,
                node=node,
                first=first,
                label=f"{record.run_id}-{attempt_id}" + (f"-node-{node}" if node else ""),
                stand_ins=stand_ins,
            )
        )

    # The first machine goes alone: it fixes the zone, and if there is no capacity nothing is paid for.
    machines = [machine := declare(0, None)]
    machines += [declare(node, machine) for node in range(1, offer.nodes)]
    ids = pulumi.Output.all(*(one.instance_id for one in machines)).apply("\n".join)
    props = {"intent": request_json, "instance_id": ids}
    after = pulumi.ResourceOptions(parent=opts.parent, depends_on=machines, protect=opts.protect)
    return machine, Outcome(record, attempt_id, props, after)


def recovery(record: RunRecord) -> None:
    """The program of a recovery's stack. `recover` has written the recovery machine's request."""
    requests = record.requests()
    request = requests[-1]
    assert request.recovers
    machine_and_outcome(
        record,
        record.run.spec,
        request.attempt_id,
        request.offer,
        request_json=pulumi.Output.from_input(request.model_dump_json()),
        agent_sha256=record.run.agent.sha256 or "",
        secrets_key="",
        opts=pulumi.ResourceOptions(),
        kept=requests[request.recovers - 1].nodes[request.recovers_node],
    )
