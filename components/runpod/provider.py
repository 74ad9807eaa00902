"""The `runpod` provider: its traits, what a preview says about it, and where its other parts are."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dayfly.components import container
from dayfly.components.contract import Inventory, LivePrices, NoBuckets, Provider, Storage
from dayfly.components.model import Finding, JobRequest, Terms, Traits
from dayfly.components.runpod.options import MOST_GPUS, NAME, RunPodOptions, gpu_counts
from dayfly.market.listing import Listing, Wanted
from dayfly.market.offer import Offer
from dayfly.spec.model import Location

if TYPE_CHECKING:
    from dayfly.components.machine import Machine, MachineArgs
    from dayfly.record.formats import AttemptRequest


class RunPod(Provider[RunPodOptions]):
    traits = Traits(
        name=NAME,
        markets=("on-demand",),  # RunPod no longer sells spot pods
        stand_ins={"registry": "not-known-yet"},
        secrets=(
            "RUNPOD_API_KEY",
            "DAYFLY_MACHINE_RUNPOD_API_KEY",
            "RUNPOD_S3_ACCESS_KEY_ID",
            "RUNPOD_S3_SECRET_ACCESS_KEY",
        ),
    )
    options = RunPodOptions

    def offers(self, job: JobRequest[RunPodOptions]) -> list[Offer]:
        from dayfly.components.runpod.offers import offers

        return offers(job)

    def terms(self, job: JobRequest[RunPodOptions], offer: Offer) -> Terms:
        from dayfly.components import machine_keys
        from dayfly.components.runpod import api
        from dayfly.record.connect import volume_region

        options, image, notes = container.with_cuda(job).options, container.image(job), []
        credentials = [
            *machine_keys.described(job),
            f"the pod's own {api.LAUNCH_KEY}, which RunPod issues with rights that it does not document",
        ]
        ends_bill = (
            "the pod deletes itself when the job ends or a limit is reached; "
            "failing that, RunPod stops it at its deadline"
        )
        if api.machine_key():
            rights = "with which the job can create and delete any pod in the account"
            credentials.append(f"{api.MACHINE_KEY}, {rights}")
        if options.tier == "community":
            notes.append("a community host is a third party's, who can read the job's data and credentials")
        if volume_region(job.storage.endpoint):
            notes.append("the network volume is billed apart, and must have room for the outputs")
        if not job.offline and api.launch_key() is None:
            notes.append(f"without {api.LAUNCH_KEY}, the price is a shipped one and the stock is unknown")
        return Terms(
            resources={
                "instance": f"a {options.tier} pod of {image}, on CUDA {options.cuda} or newer",
                "volume": f"a {offer.disk_gb}GB volume disk, and a container disk of the same size",
                "script": "the bootstrap, in the pod's variables, which every key of the account can read",
                "firewall": "no open port",
            },
            ends_bill=ends_bill,
            credentials=tuple(credentials),
            notes=tuple(notes),
        )

    def check(self, job: JobRequest[RunPodOptions] | None, offer: Offer | None) -> list[Finding]:
        from dayfly.components.runpod.checks import findings

        return findings(job, offer)

    def preflight(self, job: JobRequest[RunPodOptions], offer: Offer) -> None:
        from dayfly.components.runpod.checks import preflight

        preflight(job, offer)

    def machine(self, args: MachineArgs[RunPodOptions]) -> Machine:
        from dayfly.components.runpod.machine import RunPodMachine

        return RunPodMachine(args)

    def inventory(self) -> Inventory:
        from dayfly.components.runpod.inventory import RunPodInventory

        return RunPodInventory()

    def recovery_offers(self, job: JobRequest[RunPodOptions], kept: AttemptRequest) -> list[Offer]:
        from dayfly.components.runpod.recovery import offers

        return offers(kept)

    def has_credentials(self) -> bool:
        from dayfly.components.runpod.api import has_credentials

        return has_credentials()

    def account(self, offer: Offer) -> dict[str, str]:
        from dayfly.components.runpod.inventory import account_of_key

        return account_of_key()

    def listed(self, wanted: Wanted) -> list[Listing]:
        return [
            replace(row, gpu_count=count, usd_hour=row.usd_gpu_hour * count)
            for row in super().listed(wanted)
            for count in gpu_counts(wanted)
            if count <= MOST_GPUS
        ]

    def live_prices(self) -> LivePrices:
        from dayfly.components.runpod.market import RunPodPrices

        return RunPodPrices()

    def storage(self) -> Storage:
        return NetworkVolumes(
            "dayfly makes no RunPod network volume: it bills while empty, and its S3 key needs the console",
            "Make both there and set `storage` as docs/providers/runpod.md shows, "
            "or use any other S3 bucket.",
        )


class NetworkVolumes(NoBuckets):
    def region_of(self, location: Location) -> str | None:
        from dayfly.record.connect import volume_region

        return volume_region(location.endpoint)


PROVIDER = RunPod()
