"""The `gcp` provider: its traits, what a preview says about it, and where its other parts are."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from dayfly.components.contract import Inventory, LivePrices, Provider
from dayfly.components.gcp import account, disk
from dayfly.components.gcp.api import has_credentials
from dayfly.components.gcp.options import SSH_USER, GcpOptions, host_image
from dayfly.components.gcp.storage import CloudStorage
from dayfly.components.model import Finding, JobRequest, Terms, Traits
from dayfly.components.vm import SSH_STAND_INS
from dayfly.errors import Refusal
from dayfly.market.listing import today
from dayfly.market.offer import Offer

if TYPE_CHECKING:
    from dayfly.components.machine import Machine, MachineArgs
    from dayfly.components.provider_settings import Carried, ProviderSettings
    from dayfly.record.formats import AttemptRequest
    from dayfly.spec.model import JobSpec

# pulumi-gcp leaves out the code of an operation's error, so its text counts too.
_PATTERNS: dict[Refusal, tuple[str, ...]] = {
    "quota_exceeded": ("QUOTA_EXCEEDED", r"Quota '\w+' exceeded", account.FULL),
    "capacity_unavailable": (
        "RESOURCE_POOL_EXHAUSTED",
        "does not have enough resources",
        "is currently unavailable in",
        "failed to start due to preemption",
        # These pass with time, and Google has certainly refused. After a 5xx, that is not certain.
        "Error 429|[rR]ateLimitExceeded|Operation rate exceeded|Too many conflicts",
        account.NOT_KNOWN_YET,
    ),
    "credentials_rejected": ("Error 401", "invalid_grant", "could not find default credentials"),
}


class Gcp(Provider[GcpOptions]):
    traits = Traits(
        name="gcp",
        markets=("on-demand", "spot", "flex-start"),
        joins_nodes=True,
        stand_ins={
            **SSH_STAND_INS,
            "project": "not-known-yet",
            "host_image": "projects/not-known-yet/global/images/not-known-yet",
            "kms_key": "projects/not-known-yet/locations/{region}/keyRings/ring/cryptoKeys/key",
            "network": "not-known-yet",
            "subnet": "projects/not-known-yet/regions/{region}/subnetworks/not-known-yet",
            "service_account": "not-known-yet@not-known-yet.iam.gserviceaccount.com",
        },
        bucket_scheme="gs",
        extra_modules=("pulumi_gcp", "requests", "google.auth"),
    )
    options = GcpOptions
    has_credentials = staticmethod(has_credentials)
    storage = CloudStorage

    def offers(self, job: JobRequest[GcpOptions]) -> list[Offer]:
        from dayfly.components.gcp.offers import offers

        return offers(job)

    def terms(self, job: JobRequest[GcpOptions], offer: Offer) -> Terms:
        from dayfly.components import machine_keys

        options, boot = job.options, disk.of(offer)
        inbound = options.inbound(offer.nodes)
        reach = "with the rights that you gave it" if options.service_account else "for this run alone"
        credentials = [f"a service account {reach}, which may manage the run's VMs and their disks"]
        if job.storage.scheme != "gs":
            credentials += machine_keys.described(job)
        elif not options.service_account:
            credentials[0] += ", write under the run's prefix and read its inputs"
        notes = [
            "a VM that is refused its own deletion powers off, and its disk bills until `destroy` or `reap`"
        ]
        if offer.queues:
            notes.append("the request waits in Google's queue, unbilled, for up to limits.queue")
            notes.append("a queued VM may be refused the right to delete itself: keep `run` or `watch` going")
        if offer.place and offer.market == "spot" and offer.price_date != today():
            notes.append(
                "Google did not give today's spot price, which takes roles/compute.viewer: "
                "if it has risen, the bill can pass the worst case"
            )
        if not offer.place and not job.offline:
            notes.append(
                "Google could not be asked, so zones and transfer prices are unchecked: see `dayfly check`"
            )
        return Terms(
            resources={
                "instance": f"{offer.instance_type} from {host_image(job, offer).rpartition('/')[2]}",
                "volume": f"{boot.gb} GB {boot.kind} at {boot.mibps} MiB/s, encrypted with "
                + ("your key" if options.kms_key else "Google's key"),
                "script": "the bootstrap, in the VM's metadata",
                "firewall": inbound if options.firewall else "only your network's own rules",
            },
            ends_bill="the VM deletes itself when the job ends, and Google deletes it just after the limit",
            credentials=tuple(credentials),
            notes=tuple(notes),
        )

    def check(self, job: JobRequest[GcpOptions] | None, offer: Offer | None) -> list[Finding]:
        from dayfly.components.gcp.checks import findings

        return findings(job, offer)

    def preflight(self, job: JobRequest[GcpOptions], offer: Offer) -> None:
        from dayfly.components.gcp.checks import preflight

        preflight(job, offer)

    def machine(self, args: MachineArgs[GcpOptions]) -> Machine:
        from dayfly.components.gcp.machine import GcpMachine

        return GcpMachine(args)

    def inventory(self) -> Inventory:
        from dayfly.components.gcp.inventory import GcpInventory

        return GcpInventory()

    def carry(self, given: ProviderSettings, spec: JobSpec, rents: bool, stores: bool) -> Carried:
        from dayfly.components.gcp.carry import carry

        return carry(given, spec.options.get("gcp", {}), spec.regions, rents)

    def refusal(self, engine_output: str) -> Refusal | None:
        text = " ".join(engine_output.split())
        return next((kind for kind, signs in _PATTERNS.items() if re.search("|".join(signs), text)), None)

    def live_prices(self) -> LivePrices:
        from dayfly.components.gcp.market import GcpPrices

        return GcpPrices()

    def recovery_offers(self, job: JobRequest[GcpOptions], kept: AttemptRequest) -> list[Offer]:
        from dayfly.components.gcp.offers import recovery_offers

        return recovery_offers(job, kept)

    def ssh_user(self, job: JobRequest[GcpOptions]) -> str:
        return job.options.ssh_user("gcp", SSH_USER)


PROVIDER = Gcp()
