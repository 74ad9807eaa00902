"""A pod's `stopAt`, which ends its bill even if it never starts or RunPod refuses its key."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dayfly.components.failures import Refused
from dayfly.components.runpod import api
from dayfly.components.runpod.api import Api
from dayfly.components.runpod.wire import Pod
from dayfly.errors import ProviderError


@dataclass(frozen=True)
class StopTime:
    at: datetime
    allows_unattended: Callable[[], bool]

    @property
    def field(self) -> dict[str, Any]:
        return {"stopAt": f"{self.at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"}

    def send(self, call: Callable[[dict[str, Any]], Pod]) -> Pod:
        """Calls with the field. If RunPod refuses that, and the pod may run all the same, calls without."""
        try:
            return call(self.field)
        except Refused as refusal:
            if refusal.status not in (400, 409, 422) or "stopAt" not in refusal.message:
                raise
            self._require_another_end(f"RunPod refused the pod's stop time ({refusal.message})", None)
        return call({})

    def require(self, pod: Pod, is_started: bool) -> None:
        """The pod must show the time, since RunPod has accepted such fields before and ignored them."""
        if not (self.is_on(pod) or self.is_on(Api.launcher().pod(pod.id))):
            self._require_another_end("RunPod did not set the pod's stop time", pod if is_started else None)

    def is_on(self, pod: Pod) -> bool:
        return pod.stop_at is not None and pod.stop_at <= self.at

    def _require_another_end(self, why: str, started: Pod | None) -> None:
        key = api.machine_key()
        if (key and (started is None or _controls(key, started))) or self.allows_unattended():
            return
        raise ProviderError(
            f"{why}, so its bill might have no end. Set {api.MACHINE_KEY} to a key of this account with "
            "write access to pods, or start the run with --allow-unattended",
            code="credentials_rejected",
        )


def _controls(key: str, started: Pod) -> bool:
    """Starting a started pod changes nothing, and only a key that may do it gets as far as a 409."""
    try:
        Api(key, api.MACHINE_KEY).act(started.id, "start")
    except Refused as refusal:
        return refusal.status == 409
    return True
