"""The `verda` provider: its traits, what a preview says about it, and where its other parts are."""

from __future__ import annotations

from typing import TYPE_CHECKING
from uuid import UUID

from dayfly.components.contract import Inventory, LivePrices, Provider
from dayfly.components.model import Finding, JobRequest, Terms, Traits
from dayfly.components.verda import credentials
from dayfly.components.verda.options import MARKETS, NAME, VerdaOptions, ssh_key_id
from dayfly.errors import UsageError
from dayfly.market.offer import Offer

if TYPE_CHECKING:
    from dayfly.components.machine import Machine, MachineArgs
    from dayfly.record.formats import AttemptRequest


class Verda(Provider[VerdaOptions]):
    traits = Traits(
        name=NAME,
        markets=MARKETS,
        stand_ins={"ssh_key_id": str(UUID(int=0)), "host_image": "not-known-yet"},
        secrets=(
            "VERDA_CLIENT_ID",
            "VERDA_CLIENT_SECRET",
            "DAYFLY_MACHINE_VERDA_CLIENT_ID",
            "DAYFLY_MACHINE_VERDA_CLIENT_SECRET",
        ),
    )
    options = VerdaOptions

    def offers(self, job: JobRequest[VerdaOptions]) -> list[Offer]:
        from dayfly.components.verda.offers import offers

        return offers(job)

    def terms(self, job: JobRequest[VerdaOptions], offer: Offer) -> Terms:
        from dayfly.components import machine_keys
        from dayfly.components.verda import ownership

        on_machine = list(machine_keys.described(job))
        if offer.ends_itself:
            ends_bill = "the instance deletes itself when the job ends or a limit is reached"
            on_machine.append(
                f"{credentials.MACHINE}_*, with which the job can rent, read and delete anything "
                "in the Verda project"
            )
        else:
            ends_bill = (
                "the instance can only power off, and then bills in full: only this command, "
                "`dayfly watch` or `dayfly destroy` stops the bill, "
                f"unless you set {credentials.variables(credentials.MACHINE)}"
            )
        notes = ["any credential of the project can read the startup script, and so the machine's keys"]
        if offer.market == "spot":
            notes.append("the job gets no notice of an eviction, so it should write checkpoints on a timer")
        if len(job.spec.tags) > ownership.USER_TAGS:
            room = ownership.USER_TAGS
            notes.append(f"Verda has room for only {room} of your tags; the receipt has them all")
        if not job.offline and credentials.launcher() is None:
            notes.append("without VERDA_CLIENT_*, the price is the catalog's and the stock is unknown")
        image, key = offer.place.get("image"), ssh_key_id(job.options)
        return Terms(
            resources={
                "instance": f"an instance {offer.instance_type} on {image or 'the kept volume'}",
                "volume": f"a {offer.disk_gb}GB NVMe OS volume, kept only if the outputs cannot be stored"
                if image
                else "the kept volume",
                "script": "the bootstrap, as a startup script",
                "firewall": "ssh only, by the machine's own rules",
                "ssh key": "yours, for root" if key else "one that nobody holds",
            },
            ends_bill=ends_bill,
            credentials=tuple(on_machine),
            notes=tuple(notes),
        )

    def check(self, job: JobRequest[VerdaOptions] | None, offer: Offer | None) -> list[Finding]:
        from dayfly.components.verda.checks import findings

        return findings(job, offer)

    def preflight(self, job: JobRequest[VerdaOptions], offer: Offer) -> None:
        from dayfly.components.verda.checks import preflight

        preflight(job, offer)

    def machine(self, args: MachineArgs[VerdaOptions]) -> Machine:
        from dayfly.components.verda.machine import VerdaMachine

        return VerdaMachine(args)

    def inventory(self) -> Inventory:
        from dayfly.components.verda.inventory import VerdaInventory

        return VerdaInventory()

    def has_credentials(self) -> bool:
        return credentials.is_given(credentials.LAUNCHER)

    def account(self, offer: Offer) -> dict[str, str]:
        from dayfly.components.verda.inventory import account_of_key

        return account_of_key()

    def live_prices(self) -> LivePrices:
        from dayfly.components.verda.market import VerdaPrices

        return VerdaPrices()

    def recovery_offers(self, job: JobRequest[VerdaOptions], kept: AttemptRequest) -> list[Offer]:
        from dayfly.components.verda.offers import recovery_offers

        return recovery_offers(job, kept)

    def ssh_user(self, job: JobRequest[VerdaOptions]) -> str:
        if ssh_key_id(job.options) is None:
            hint = "Launch it with `ssh_key_id` under `options.verda`."
            raise UsageError("nobody holds the key of this run's machine", hint)
        return "root"


PROVIDER = Verda()
