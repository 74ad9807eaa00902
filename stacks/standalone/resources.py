"""What a `TrainingMachine` keeps in Pulumi's state, which is all the record that it has.

Stored state names the provider classes by import path: they must stay here, under these names.
"""

import json
import secrets
from datetime import timedelta
from typing import Any

import pulumi
from pulumi import dynamic

from dayfly.components.machine import FixedProvider, refreshed
from dayfly.errors import ProviderError
from dayfly.record.formats import AttemptRequest
from dayfly.stacks.attempts.inventory import inventory_of, look, poll_seconds, remove_machine
from dayfly.stacks.reporter import Clock
from dayfly.stacks.standalone.inputs import COMPARED
from dayfly.stacks.standalone.order import Order

_START_LIMIT = timedelta(minutes=20)  # for an address, after the create or the queue


class Link(dynamic.Resource):
    """The `Rental` or a `Launch`. It has either a request for a machine, or the machine that started."""

    order: pulumi.Output[str | None]
    request: pulumi.Output[str]
    update: pulumi.Output[str | None]
    """The update that made the request."""
    instance_id: pulumi.Output[str | None]
    address: pulumi.Output[str | None]
    state: pulumi.Output[str | None]
    """Set once a refresh has seen that the machine runs no more."""

    def __init__(
        self,
        provider: FixedProvider,
        name: str,
        props: dict[str, Any],
        opts: pulumi.ResourceOptions,
    ) -> None:
        outputs = dict.fromkeys(("order", "request", "update", "instance_id", "address", "state"))
        super().__init__(provider, name, outputs | props, opts)


class Rental(Link, module="dayfly", name="Rental"):
    """Holds the arguments, and is replaced when they change. Its create makes the first request."""


class Launch(Link, module="dayfly", name="Launch"):
    """How a request has turned out.

    The update that made the request declares it last, with the instance. Every later update declares it
    first, without one. So if a later update creates it, the launch has failed, and it makes a new request.
    """


class Teardown(dynamic.Resource, module="dayfly", name="Teardown"):
    """Exists before the machine does, and has the inventory remove all of it."""


class Ready(dynamic.Resource, module="dayfly", name="Ready"):
    """The one child that exists from the start, so it is what `depends_on` waits for."""


class _LinkProvider(FixedProvider):
    def check(self, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.CheckResult:
        # The engine passes no old inputs for a create or a replacement, and asks before it deletes anything.
        problems = [news["problem"]] if news.get("problem") and not _olds else []
        return dynamic.CheckResult(news, [dynamic.CheckFailure("", problem) for problem in problems])


class RentalProvider(_LinkProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return _requested(props, 1, {key: props[key] for key in COMPARED if key in props})

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        compared = (key for key in COMPARED if key not in json.loads(_news["ignored"]))
        changed = [key for key in compared if _olds.get(key) != _news.get(key)]
        return dynamic.DiffResult(bool(changed), changed)


class LaunchProvider(_LinkProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        request = AttemptRequest.model_validate_json(props["of"])
        if not props.get("instance_id"):
            _remove(request)  # Pulumi would do so only after it has created the next machine
            return _requested(props, request.number + 1, {})
        address = _await_address(request) if props["gets_address"] else props.get("address")
        # A later preview would show None as unknown.
        outputs = {"request": props["of"], "instance_id": props["instance_id"], "address": address or ""}
        return dynamic.CreateResult(request.name, outputs)

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        if props.get("state") or not props.get("instance_id"):
            return dynamic.ReadResult(id_, props)
        request = AttemptRequest.model_validate_json(props["request"])
        observed = inventory_of(request).status_of(request)
        return refreshed(id_, props, observed.state if observed else "gone")


class TeardownProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("teardown", {key: props[key] for key in ("request", "rental")})

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        # So that the engine deletes it, and with it the machine, before it replaces the `Rental`.
        changed = ["rental"] if _olds["rental"] != _news["rental"] else []
        return dynamic.DiffResult(bool(changed), changed)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        _remove(AttemptRequest.model_validate_json(_props["request"]))


class ReadyProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("ready", {"instance_id": props["instance_id"]})

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=_olds["instance_id"] != _news["instance_id"])

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult({"instance_id": _news["instance_id"]})


def _requested(props: dict[str, Any], number: int, outputs: dict[str, Any]) -> dynamic.CreateResult:
    """The name is random, so that stacks of one name on two backends never find each other's machines."""
    request = Order.model_validate_json(props["order"]).request(f"dayfly-{secrets.token_hex(6)}-1", number)
    outputs |= {"order": props["order"], "update": props["update"], "request": request.model_dump_json()}
    return dynamic.CreateResult(request.name, outputs)


def _await_address(request: AttemptRequest) -> str | None:
    """None if the machine has ended already."""
    inventory, clock = inventory_of(request), Clock()
    give_up = max(request.start_by, clock.now()) + _START_LIMIT
    while clock.now() < give_up:
        observed = look(request, inventory, clock)
        if observed is None or observed.state not in ("pending", "running"):
            if request.offer.queues and not (observed and observed.started_at):
                break
            return None
        if observed.state == "running" and observed.address:
            return observed.address
        clock.sleep(poll_seconds(request))
    raise ProviderError(f"{request.offer} did not start", "`pulumi up` removes it, and tries again.")


def _remove(request: AttemptRequest) -> None:
    inventory = inventory_of(request)
    remove_machine(request, inventory, Clock(), discard=True)
    inventory.remove_free_resources(request)
