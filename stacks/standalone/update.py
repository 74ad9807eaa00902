"""What one Pulumi update does for a `TrainingMachine`: finds out which machine it has, and declares that."""

import asyncio
import contextlib
import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi.runtime import is_dry_run

from dayfly.cloud_init.render import ScriptBoot
from dayfly.components import explicit, preview_total, registry, tags
from dayfly.components.deferred import detached, is_mocked, unknown
from dayfly.components.machine import Machine, MachineArgs
from dayfly.components.unknowns import MADE_UP
from dayfly.errors import DayflyError
from dayfly.market import freshness
from dayfly.market.cost import format_usd
from dayfly.record.formats import AttemptRequest, Cost
from dayfly.stacks.prepare.providers import job_request
from dayfly.stacks.standalone import resources
from dayfly.stacks.standalone.inputs import MachineInputs, reworded
from dayfly.stacks.standalone.order import Order
from dayfly.stacks.standalone.plan import MachinePlan, plan_machine
from dayfly.stacks.standalone.resources import Launch, Link, Rental, Teardown

INSTALLATION = "standalone"
"""`dayfly reap` looks only for its own storage's id in this tag."""
_MOCKED_ADDRESS = "192.0.2.1"


@dataclass(frozen=True)
class Declared:
    cost: Cost
    instance_id: pulumi.Output[Any]
    address: pulumi.Output[Any]


@dataclass
class MachineUpdate:
    component: pulumi.Resource
    name: str
    provider: str
    inputs: MachineInputs
    opts: pulumi.ResourceOptions  # the component's
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    plan: MachinePlan | DayflyError = field(init=False)
    """An error matters only if a new machine is needed."""

    async def declare(self, counted: contextlib.AbstractContextManager[Callable[[Cost], None]]) -> Declared:
        try:
            self.plan = await asyncio.to_thread(plan_machine, self.inputs)
        except DayflyError as error:
            self.plan = error
        rental = self._rental()
        with counted as count:
            link: Link = rental
            number = 1
            while await link.id.is_known() and not is_mocked():
                order = Order.model_validate_json(await link.order.future() or "")
                request = AttemptRequest.model_validate_json(await link.request.future() or "")
                if await link.update.future() == self.id:
                    self._announce(order)
                    return self._launch(rental, self._label(request), order, request)
                number = request.number + 1
                link = self._link(self._label(request), request, self._proposal(number), link)
                if await link.instance_id.future():
                    return await self._held(rental, link, order, request)
            return self._draft(rental, number, count)

    def _rental(self) -> Rental:
        props = self.inputs.compared() | self._proposal(1)
        props["ignored"] = json.dumps(self.opts.ignore_changes or [])
        # A component's own `depends_on` does not order the deletes of its children.
        needed = [*self.inputs.resources, *explicit.providers_of(self.component)]
        opts = pulumi.ResourceOptions(parent=self.component, depends_on=needed)
        # Many accounts have the quota for only one machine.
        opts = opts.merge(pulumi.ResourceOptions(depends_on=self.opts.depends_on, delete_before_replace=True))
        return Rental(resources.RentalProvider(), self.name, props, opts)

    def _proposal(self, number: int) -> dict[str, Any]:
        """What a link needs to make a request."""
        if isinstance(self.plan, DayflyError):
            return {"problem": reworded(self.plan, self.provider)}
        is_known = self.inputs.knows_account and not self.inputs.unknown
        order = self.plan.order(number).model_dump_json() if is_known else unknown()
        return {"order": order, "update": self.id}

    def _link(self, label: str, of: AttemptRequest, props: dict[str, Any], after: pulumi.Resource) -> Launch:
        props = props | {"of": unknown() if _is_draft(of) and is_dry_run() else of.model_dump_json()}
        opts = pulumi.ResourceOptions(parent=self.component, depends_on=[after], protect=False)
        return Launch(resources.LaunchProvider(), label, props, opts)

    def _label(self, request: AttemptRequest) -> str:
        """Each machine has resources of its own, since a machine's resources are never changed."""
        return f"{self.name}-{request.name.removeprefix('dayfly-')[:6]}"

    def _draft(self, rental: Rental, number: int, count: Callable[[Cost], None]) -> Declared:
        """For the request that an update would make."""
        if isinstance(self.plan, DayflyError):
            raise self.plan
        order = self.plan.order(number)
        if not (is_dry_run() or is_mocked()):  # `--target` has left the request out
            return Declared(order.cost, unknown(), unknown())
        self._announce(order)
        count(order.cost)
        return self._launch(rental, self.name, order, order.request(f"dayfly-{MADE_UP}-1", number))

    def _launch(self, rental: Rental, label: str, order: Order, request: AttemptRequest) -> Declared:
        machine = self._machine(rental, label, order, request)
        address = _MOCKED_ADDRESS if machine.gets_address and is_mocked() else machine.address
        made = pulumi.Output.all(machine.instance_id, *(part.urn for part in machine.parts))
        props = {
            # With no dependency, since later updates declare the `Launch` before the machine.
            "instance_id": detached(made)[0],
            "address": unknown() if is_dry_run() else address,
            "gets_address": machine.gets_address,
        }
        launch = self._link(label, request, props, rental)
        return Declared(order.cost, _after(machine, launch.instance_id), launch.address)

    async def _held(self, rental: Rental, launch: Link, order: Order, request: AttemptRequest) -> Declared:
        # That refresh may have dropped the instance, which Pulumi would create again if it were declared.
        if await launch.state.future():
            again = f"pulumi up --replace '**dayfly:Rental::{self.name}'"
            pulumi.log.info(f"the machine has ended. `{again}` rents another", self.component)
            return Declared(order.cost, launch.instance_id, launch.address)
        machine = self._machine(rental, self._label(request), order, request)
        return Declared(order.cost, _after(machine, launch.instance_id), launch.address)

    def _machine(self, rental: Rental, label: str, order: Order, request: AttemptRequest) -> Machine:
        inputs = self.inputs
        text = unknown() if _is_draft(request) and is_dry_run() else request.model_dump_json()
        props = {"rental": rental.id, "request": text}
        # A machine that has ended must be able to go, also from a component that is protected.
        own = pulumi.ResourceOptions(parent=self.component, protect=False)
        teardown = Teardown(resources.TeardownProvider(), label, props, own)
        run_id = re.sub(r"[^\w.-]", "-", f"{pulumi.get_stack()}-{self.name}", flags=re.ASCII)[:90]
        ours = tags.of_machine(request, INSTALLATION, run_id)
        boot = ScriptBoot(inputs.script, run_id, request.life_seconds)
        # Plain values: a property that came from the `Rental` would have Pulumi's plugins delete the machine.
        return registry.launchable(self.provider).machine(
            MachineArgs(
                name=request.name,
                job=job_request(order.spec, self.provider, offline=inputs.is_offline),
                offer=order.offer,
                record=None,
                address={},
                request=pulumi.Output.from_input(request),
                tags=pulumi.Output.from_input(order.spec.tags | ours),
                boot=pulumi.Output.from_input(boot),
                opts=own.merge(pulumi.ResourceOptions(depends_on=[teardown])),
                label=label,
                stand_ins=(*inputs.stand_ins, ours[tags.DEADLINE]) if _is_draft(request) else (),
                allow_unattended=inputs.allow_unattended,
            )
        )

    def _announce(self, order: Order) -> None:
        offer, cost = order.offer, order.cost
        if offer.gpu and (stale := freshness.flag(offer.price_date)):
            pulumi.log.warn(f"this price is {stale}. {freshness.REMEDY}", self.component)
        pulumi.log.info(
            f"{offer}: ${format_usd(cost.hourly_usd)} an hour, {preview_total.worst_case(cost)}",
            self.component,
        )


def _after(machine: Machine, output: pulumi.Output[Any]) -> pulumi.Output[Any]:
    """So that a destroy deletes the `Launch` no later than the instance, which `up` would create again."""
    return machine.instance_id.apply(lambda _: output)


def _is_draft(request: AttemptRequest) -> bool:
    return MADE_UP in request.name
