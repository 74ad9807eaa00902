"""Vast copies a kept instance's files to a new one.

The kept one never starts: its GPU may be taken, and to give it new keys Vast would make its disk anew.
"""

import time
from decimal import Decimal

from dayfly.components import container
from dayfly.components.failures import login_as_usage
from dayfly.components.model import JobRequest
from dayfly.components.vast import api, inventory, search
from dayfly.components.vast.offers import on_sale
from dayfly.components.vast.options import VastOptions
from dayfly.components.vast.wire import Instance
from dayfly.errors import ProviderError
from dayfly.market.cost import usd
from dayfly.market.gpus import GpuRequest
from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import BOOT_LIMIT
from dayfly.record.formats import AttemptRequest

_ANY_GPU = GpuRequest(None, 0, 1)  # Vast rents out no machine without one
_AGENT_GB, _DAY_SECONDS, _POLL_SECONDS = 10, 86_400, 3


def offers(job: JobRequest[VastOptions], kept: AttemptRequest) -> list[Offer]:
    """Hosts that the job itself could have had. Both hosts charge for the copy's traffic."""
    disk_gb = kept.offer.disk_gb or 0
    options = container.with_cuda(job, is_recovery=True).options
    filters = search.filters(options, disk_gb + _AGENT_GB, _DAY_SECONDS, job.spec.regions)
    with login_as_usage():
        used_gb = _kept_instance(kept.name).disk_usage
        found = on_sale(job, [(_ANY_GPU, "on-demand")], filters, disk_gb + _AGENT_GB)
    copied_gb = used_gb if used_gb is not None and used_gb >= 0 else Decimal(disk_gb)
    copy_usd = usd(copied_gb * (kept.offer.egress_usd_gb + job.options.bandwidth_price))
    return [offer.model_copy(update={"staging_usd": copy_usd, "place": kept.offer.place}) for offer in found]


def copy_to(instance_id: int, kept_name: str) -> None:
    """Starts the copy once there is a container to copy into. The machine then waits for its end."""
    for _ in range(int(BOOT_LIMIT.total_seconds()) // _POLL_SECONDS):
        instance = api.instance(instance_id)
        if instance is None or inventory.machine_status(instance).state != "running":
            break
        if instance.actual_status == "running":
            return api.copy(_kept_instance(kept_name).id, instance_id, container.ROOT)
        time.sleep(_POLL_SECONDS)
    raise ProviderError(f"the instance {instance_id} did not start")


def _kept_instance(name: str) -> Instance:
    if found := inventory.named(name):
        return found[0]
    raise ProviderError(f"Vast no longer lists the kept instance `{name}`")
