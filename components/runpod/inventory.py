"""An attempt is one pod. It has the attempt's name, and tags in its variables in case it is renamed."""

import hashlib
import os
from collections.abc import Sequence
from decimal import Decimal

from dayfly.components import tags
from dayfly.components.contract import Inventory
from dayfly.components.failures import Refused, login_as_usage
from dayfly.components.runpod import api, offers
from dayfly.components.runpod.api import Api
from dayfly.components.runpod.options import ANYWHERE, NAME
from dayfly.components.runpod.wire import Pod
from dayfly.components.tags import FoundMachine
from dayfly.errors import ProviderError
from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record.formats import AttemptRequest

_FREE = ("EXITED", "TERMINATED")  # a stopped pod has only its container disk, which is wiped and unbilled
SAME_ACCOUNT = "DAYFLY_RUNPOD_SAME_ACCOUNT"


class RunPodInventory(Inventory):
    def status_of(self, request: AttemptRequest) -> MachineStatus | None:
        pods = _named(Api.launcher(), request.name)
        if not pods:
            require_same_account(request.offer)
            return None
        return _machine_status(request, min(pods, key=lambda pod: pod.status in _FREE))

    def remove(self, request: AttemptRequest, discard: bool = False) -> None:
        remove(request.name)

    def remove_free_resources(self, request: AttemptRequest) -> None:
        """A stopped pod bills nothing, but its variables hold the storage keys."""
        remove(request.name)

    def find_all(self, installation: str, known: Sequence[Offer]) -> list[FoundMachine]:
        with login_as_usage(401, 403):
            pods = Api.launcher().pods()
        live = [pod for pod in pods if pod.status != "TERMINATED"]
        ours = [pod for pod in live if pod.tags.get(tags.INSTALLATION) == installation]
        return list({one.name: one for one in map(_found_machine, ours)}.values())


def remove(name: str) -> None:
    launcher = Api.launcher()
    for pod in _named(launcher, name):
        if pod.status == "TERMINATED":
            continue
        try:
            launcher.delete_pod(pod.id)
        except Refused:  # it may have ended itself meanwhile
            if any(other.id == pod.id and other.status != "TERMINATED" for other in launcher.pods()):
                raise


def _named(launcher: Api, name: str) -> list[Pod]:
    return [pod for pod in launcher.pods() if name in (pod.name, pod.tags.get(tags.MACHINE))]


def _machine_status(request: AttemptRequest, pod: Pod) -> MachineStatus:
    """A pod bills from its create, also while its image is pulled. RunPod does not say when one stopped."""
    details = {"EXITED": "the pod was stopped", "ERROR": "RunPod reports that the pod failed"}
    return MachineStatus(
        id=pod.id,
        name=request.name,
        state="gone" if pod.status in _FREE else "stopped" if pod.status == "ERROR" else "running",
        started_at=pod.created_at,
        cause="itself" if pod.status in _FREE else None,
        detail=details.get(pod.status),
        rates=request.offer.rates | {"compute": pod.cost} if pod.cost else None,
    )


def _found_machine(pod: Pod) -> FoundMachine:
    gpu_id = pod.gpu.id if pod.gpu else "pod"
    compute, disk_gb = (Decimal(0), 0) if pod.status in _FREE else (pod.cost or Decimal(0), pod.disk or 0)
    offer = Offer(
        provider=NAME,
        region=pod.data_center_id or ANYWHERE,
        instance_type=gpu_id,
        gpu=offers.GPU_NAMES.get(gpu_id),
        gpu_count=pod.gpu.count if pod.gpu else 0,
        disk_gb=pod.disk,
        rates=offers.rates(compute, disk_gb),
    )
    return tags.found_machine(pod.tags, offer)


def account_of_key() -> dict[str, str]:
    """The API names no account, so a digest of the key stands for it."""
    return {"key_digest": hashlib.sha256((api.launch_key() or "").encode()).hexdigest()[:12]}


def require_same_account(offer: Offer) -> None:
    """Another account's key also finds no pod."""
    is_same_key = offer.place.get("key_digest") in (None, *account_of_key().values())
    if not is_same_key and os.environ.get(SAME_ACCOUNT) != "1":
        raise ProviderError(
            f"this run was launched with another {api.LAUNCH_KEY}, so its pod may be in another account",
            f"Use that key, or set {SAME_ACCOUNT}=1 if this one is of the same account or team.",
        )
