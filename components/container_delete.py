"""Pulumi's delete of a container, which takes the disk with it."""

from typing import Any

from dayfly.components.machine import record_at
from dayfly.errors import DayflyError
from dayfly.plan.attempt_end import MachineStatus, holds_outputs
from dayfly.record.formats import AttemptRequest


def outputs(props: dict[str, Any]) -> dict[str, Any]:
    """What a create must put in the state for `must_keep`."""
    return {name: props[name] for name in ("storage", "run_id", "intent") if name in props}


def must_keep(props: dict[str, Any], observed: MachineStatus) -> bool:
    """The container is still here, so the teardown has failed. If the store is why, nobody can tell."""
    if "run_id" not in props:  # a `TrainingMachine`, or state of a release that kept no container
        return False
    request = AttemptRequest.model_validate_json(props["intent"])
    try:
        return holds_outputs(record_at(props).read_attempt(request), observed)
    except DayflyError:
        return request.recovers is None
