"""The `digitalocean` provider: its traits, what a preview says about it, and where its other parts are."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING
from uuid import UUID

from dayfly.components.contract import Inventory, LivePrices, Provider
from dayfly.components.digitalocean.options import NAME, DigitalOceanOptions
from dayfly.components.digitalocean.storage import Spaces
from dayfly.components.model import Finding, JobRequest, Terms, Traits
from dayfly.components.vm import SSH_STAND_INS
from dayfly.errors import Refusal
from dayfly.market.offer import Offer

if TYPE_CHECKING:
    from dayfly.components.machine import Machine, MachineArgs
    from dayfly.components.provider_settings import Carried, ProviderSettings
    from dayfly.record.formats import AttemptRequest
    from dayfly.spec.model import JobSpec

_STATUSES: dict[int, Refusal] = {401: "credentials_rejected", 429: "capacity_unavailable"}
# These have no status of their own, so only DigitalOcean's words tell them apart.
_WORDS: dict[Refusal, str] = {
    "quota_exceeded": r"exceed your [\w ]*limit",
    "capacity_unavailable": r"\b(size|region)\b.*\b(not available|unavailable)|capacity",
}


class DigitalOcean(Provider[DigitalOceanOptions]):
    traits = Traits(
        name=NAME,
        markets=("on-demand", "spot"),
        extra_modules=("pulumi_digitalocean",),
        stand_ins={**SSH_STAND_INS, "vpc": str(UUID(int=0)), "host_image": "not-known-yet"},
        secrets=(
            "DIGITALOCEAN_TOKEN",
            "DAYFLY_MACHINE_DIGITALOCEAN_TOKEN",
            "SPACES_ACCESS_KEY_ID",
            "SPACES_SECRET_ACCESS_KEY",
        ),
    )
    options = DigitalOceanOptions
    storage = Spaces

    def offers(self, job: JobRequest[DigitalOceanOptions]) -> list[Offer]:
        from dayfly.components.digitalocean.offers import offers

        return offers(job)

    def terms(self, job: JobRequest[DigitalOceanOptions], offer: Offer) -> Terms:
        from dayfly.components import machine_keys
        from dayfly.components.digitalocean import api, offers

        options, cidr = job.options, job.options.ssh_cidr
        credentials = list(machine_keys.described(job))
        if offer.ends_itself:
            ends_bill = "the Droplet deletes itself and its volume when the job ends or a limit is reached"
            power = "the job can delete any Droplet, volume or image in the team"
            credentials.append(f"{api.MACHINE_TOKEN}, with which {power}")
        else:
            ends_bill = (
                "the Droplet can only power off, and then bills in full: only this command, `dayfly watch`, "
                "`dayfly destroy` or `dayfly reap` stops the bill, "
                f"unless you set a {api.MACHINE_TOKEN} that passes `dayfly check digitalocean`"
            )
        notes = []
        if offer.market == "spot":
            notes.append("the job gets no notice of a reclaim, so it should write checkpoints on a timer")
            notes.append("a reclaimed Droplet's volume bills until `dayfly watch`, `destroy` or `reap` runs")
        if not job.offline and api.launch_token() is None:
            notes.append(
                f"without {api.LAUNCH_TOKEN}, the price and the regions are the catalog's, not today's"
            )
        return Terms(
            resources={
                "instance": f"a Droplet {offer.instance_type} on {offers.host_image(options, offer)}",
                "volume": f"a {offer.disk_gb}GB block volume for the job's folders, beside the boot disk"
                if "volume" in offer.rates
                else f"the plan's {offer.disk_gb}GB boot disk, included in the price",
                "script": "the bootstrap, as cloud-init user data",
                "firewall": f"ssh from {cidr}, nothing else in" if cidr else "nothing in",
            },
            ends_bill=ends_bill,
            credentials=tuple(credentials),
            notes=tuple(notes),
        )

    def check(self, job: JobRequest[DigitalOceanOptions] | None, offer: Offer | None) -> list[Finding]:
        from dayfly.components.digitalocean.checks import findings

        return findings(job, offer)

    def preflight(self, job: JobRequest[DigitalOceanOptions], offer: Offer) -> None:
        from dayfly.components.digitalocean.checks import preflight

        preflight(job, offer)

    def machine(self, args: MachineArgs[DigitalOceanOptions]) -> Machine:
        from dayfly.components.digitalocean.machine import DigitalOceanMachine

        return DigitalOceanMachine(args)

    def inventory(self) -> Inventory:
        from dayfly.components.digitalocean.inventory import DigitalOceanInventory

        return DigitalOceanInventory()

    def has_credentials(self) -> bool:
        from dayfly.components.digitalocean.api import has_credentials

        return has_credentials()

    def carry(self, given: ProviderSettings, spec: JobSpec, rents: bool, stores: bool) -> Carried:
        from dayfly.components.digitalocean.carry import carry

        return carry(given, rents, stores)

    def refusal(self, engine_output: str) -> Refusal | None:
        for status, kind in _STATUSES.items():
            if re.search(rf"Error creating [\w ]+: .*?: {status} ", engine_output, re.I):
                return kind
        answers = re.findall(r"Error creating (?:droplet|volume): .*?: \d{3} (.*)", engine_output, re.I)
        said = "\n".join(answers)
        return next((kind for kind, words in _WORDS.items() if re.search(words, said, re.I)), None)

    def live_prices(self) -> LivePrices:
        from dayfly.components.digitalocean.market import DigitalOceanPrices

        return DigitalOceanPrices()

    def recovery_offers(self, job: JobRequest[DigitalOceanOptions], kept: AttemptRequest) -> list[Offer]:
        from dayfly.components.digitalocean import inventory, offers

        return offers.recovery_offers(kept, inventory.volume_id(kept))

    def ssh_user(self, job: JobRequest[DigitalOceanOptions]) -> str:
        return job.options.ssh_user(NAME, "root")


PROVIDER = DigitalOcean()
