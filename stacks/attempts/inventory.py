"""Finding and removing an attempt's machines through their provider's API, whatever Pulumi's state says."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from dayfly.components import registry
from dayfly.components.contract import Inventory
from dayfly.components.nodes import MultiNodeInventory
from dayfly.errors import ProviderError
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record.formats import AttemptRequest, End
from dayfly.record.run_record import END, RunRecord, attempt_key
from dayfly.retry import retry
from dayfly.stacks.reporter import Clock

REMOVAL_LIMIT = timedelta(minutes=30)  # some providers refuse a delete while they provision
ERROR_LIMIT = timedelta(seconds=60)


def inventory_of(request: AttemptRequest) -> Inventory:
    inventory = registry.provider(request.offer.provider).inventory()
    return MultiNodeInventory(inventory) if request.offer.nodes > 1 else inventory


def poll_seconds(request: AttemptRequest) -> float:
    return registry.provider(request.offer.provider).traits.poll_seconds


def requested_attempts(record: RunRecord) -> list[AttemptRequest]:
    """The attempts that may have left something at their provider, newest first."""
    ends = (
        (request, record.read(attempt_key(request.attempt_id, END), End))
        for request in reversed(record.requests())
    )
    return [request for request, end in ends if not (end and end.untouched)]


def look(request: AttemptRequest, inventory: Inventory, clock: Clock) -> MachineStatus | None:
    pauses = [min(poll_seconds(request), 2)] * 2
    return retry(
        lambda: inventory.status_of(request), ProviderError, pauses, wait=lambda _, s: clock.sleep(s)
    )


def remove_machine(
    request: AttemptRequest,
    inventory: Inventory,
    clock: Clock,
    discard: bool = False,
    keep_as: str | None = None,
    kept: Sequence[AttemptRequest] = (),
) -> tuple[MachineStatus | None, datetime]:
    """Returns once all that bills is gone, or only a kept volume is left.

    With `keep_as`, the run's id, the volumes of the nodes in `kept` (by default all) are kept. The returned
    time is that of the call that deleted the machine itself.
    """
    started = worked = deleted_at = clock.now()
    is_billing = True
    while True:
        try:
            if keep_as:
                for node in kept or request.nodes:
                    inventory.keep(node, keep_as)
                keep_as = None
            try:
                inventory.remove(request, discard)
            finally:
                deleted_at = clock.now() if is_billing else deleted_at
            observed = inventory.status_of(request)
            is_billing = bool(observed and observed.started_at and not observed.ended_at)
        except ProviderError:
            if clock.now() - worked > ERROR_LIMIT:
                raise
        else:
            if observed is None or observed.state == "gone" or (observed.state == "kept" and not discard):
                return observed, deleted_at
            worked = clock.now()
            if worked - started > REMOVAL_LIMIT:
                raise ProviderError(f"it is still {observed.state} after it was told to go")
        clock.sleep(min(poll_seconds(request), 2))
