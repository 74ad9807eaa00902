"""Lets a provider's inventory, which knows single machines, handle an attempt with several nodes."""

import contextlib
from collections.abc import Callable, Sequence

from dayfly.components.contract import Inventory
from dayfly.components.tags import FoundMachine
from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record.formats import AttemptRequest, Leftover

_LIVELIEST_FIRST = ("running", "pending", "stopped", "kept", "gone")


class MultiNodeInventory(Inventory):
    def __init__(self, each: Inventory) -> None:
        self.each = each

    def status_of(self, request: AttemptRequest) -> MachineStatus | None:
        return combined_status(request, [self.each.status_of(node) for node in request.nodes])

    def remove(self, request: AttemptRequest, discard: bool = False) -> None:
        _for_all(request, lambda node: self.each.remove(node, discard))

    def keep(self, request: AttemptRequest, run_id: str) -> None:
        _for_all(request, lambda node: self.each.keep(node, run_id))

    def remove_free_resources(self, request: AttemptRequest) -> None:
        _for_all(request, self.each.remove_free_resources)

    def remove_attempt_resources(self, request: AttemptRequest) -> None:
        _for_all(request, self.each.remove_attempt_resources)

    def leftovers(self, request: AttemptRequest) -> list[Leftover]:
        return [leftover for node in request.nodes for leftover in self.each.leftovers(node)]

    def find_all(self, installation: str, known: Sequence[Offer]) -> list[FoundMachine]:
        return self.each.find_all(installation, known)


def combined_status(
    request: AttemptRequest, statuses: Sequence[MachineStatus | None]
) -> MachineStatus | None:
    """The attempt has the state of its most active node. Each node's own status is in `nodes`."""
    seen = [observed for observed in statuses if observed]
    if len(statuses) == 1 or not seen:
        return statuses[0]
    starts = [one.started_at for one in seen if one.started_at]
    ends = [one.ended_at for one in seen if one.started_at and one.ended_at]
    volumes = [one.volume or one.name for one in seen if one.state == "kept"]
    return MachineStatus(
        id=seen[0].id,
        name=request.name,
        state=min((one.state for one in seen), key=_LIVELIEST_FIRST.index),
        started_at=min(starts, default=None),
        ended_at=max(ends, default=None) if len(ends) == len(starts) else None,
        volume=", ".join(volumes) or None,
        volume_left=any(one.volume_left for one in seen),
        nodes=tuple(statuses),
    )


def _for_all(request: AttemptRequest, action: Callable[[AttemptRequest], None]) -> None:
    """One node's error must not leave the others billing. Node 0 is last, as it holds what they share."""
    with contextlib.ExitStack() as steps:
        for node in request.nodes:
            steps.callback(action, node)
