"""A volume disk never leaves its pod, so a recovery starts that pod with a new script and stop time."""

from typing import Any

from dayfly.components import tags
from dayfly.components.failures import Refused
from dayfly.components.runpod import inventory, launch
from dayfly.components.runpod.api import Api, GraphQl
from dayfly.components.runpod.options import STOP_LAG_SECONDS
from dayfly.components.runpod.stop_time import StopTime
from dayfly.components.runpod.wire import Pod, as_variables
from dayfly.errors import DayflyError, ProviderError
from dayfly.market.listing import today
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest


def offers(kept: AttemptRequest) -> list[Offer]:
    """The pod's two disks cost as much while it runs as its volume disk does alone, so they add nothing."""
    compute = _kept_pod(kept.name).cost or kept.offer.rates["compute"]
    rates = {"compute": max(compute, kept.offer.rates["compute"])}  # it may last have run without its GPUs
    changes = {"rates": rates, "stop_lag_seconds": STOP_LAG_SECONDS, "price_date": today()}
    return [kept.offer.model_copy(update=changes)]


def start(kept_name: str, request: AttemptRequest, script: dict[str, str], stop_time: StopTime) -> str:
    launcher, pod = Api.launcher(), _kept_pod(kept_name)
    own = {inventory.RECOVERY: request.name, tags.DEADLINE: str(int(request.deadline.timestamp()))}
    body = {"env": as_variables(pod.tags | own) | script, **launch.BOOTSTRAP}

    def change(changes: dict[str, Any]) -> Pod:
        return launcher.change_pod(pod.id, changes)

    try:
        stop_time.require(stop_time.send(lambda field: change(body | field)), is_started=False)
        _start(pod)
        if not stop_time.is_on(started := launcher.pod(pod.id)):  # a start may clear it
            started = stop_time.send(lambda field: change(field) if field else started)
        stop_time.require(started, is_started=True)
    except DayflyError:
        inventory.remove(request.name)
        raise
    return pod.id


def _kept_pod(name: str) -> Pod:
    for pod in inventory.named(name):
        if pod.status != "TERMINATED":
            return pod
    raise ProviderError(f"RunPod no longer lists the kept pod `{name}`")


def _start(pod: Pod) -> None:
    try:
        Api.launcher().act(pod.id, "start")
    except Refused as refusal:
        if not launch.lacks_capacity(refusal):  # the host's GPUs may be taken
            raise
        if not GraphQl.launcher().start_without_gpu(pod.id):
            raise ProviderError(
                f"RunPod cannot start the pod {pod.id} now ({refusal.message}). Wait, or start it with zero "
                "GPUs in RunPod's console and copy /var/lib/dayfly for `dayfly recover --from`",
                code="capacity_unavailable",
            ) from None
