"""The `ssh` provider: its traits, what a preview says about it, and where its other parts are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dayfly.components.contract import Inventory, NoBuckets, Provider, Storage
from dayfly.components.model import Finding, JobRequest, Terms, Traits
from dayfly.components.ssh.options import HostOptions
from dayfly.errors import DayflyError
from dayfly.market.offer import Offer

if TYPE_CHECKING:
    from dayfly.components.machine import Machine, MachineArgs
    from dayfly.record.formats import AttemptRequest


class Ssh(Provider[HostOptions]):
    traits = Traits(
        name="ssh",
        markets=("on-demand",),
        sells_gpus=False,
        runs_images=False,
        stand_ins={"host": "not-known-yet"},
    )
    options = HostOptions

    def offers(self, job: JobRequest[HostOptions]) -> list[Offer]:
        from dayfly.components.ssh.offers import the_host

        return [the_host(job)]

    def terms(self, job: JobRequest[HostOptions], offer: Offer) -> Terms:
        from dayfly.components import machine_keys

        host, gpus = job.options.host, "GPUs" if job.offline else f"{offer.gpu_count} GPUs"
        note = f"`gpu` selects nothing on `ssh`: the job sees the {gpus} of {host}"
        return Terms(
            resources={
                "instance": f"a detached session of processes on {host}",
                "volume": f"a folder in {offer.place['folder']}",
                "script": "the bootstrap, run by bash",
            },
            ends_bill=f"the machine stops its own processes when the job or a limit ends it; {host} stays on",
            credentials=machine_keys.described(job),
            notes=(note,) if job.spec.gpu else (),
        )

    def check(self, job: JobRequest[HostOptions] | None, offer: Offer | None) -> list[Finding]:
        from dayfly.components import machine_keys
        from dayfly.components.ssh import api, offers

        try:
            found = [Finding("client", True, api.client())]
            if job is None:
                found.append(Finding("credentials", None, "give a job to try its host"))
                return found + machine_keys.findings(None)
            facts = api.Host(job.options).ask("describe")
        except DayflyError as error:
            return [Finding.failed("credentials", error)]
        return [
            *found,
            Finding("credentials", True, f"{job.options.host} lets you in without asking anything"),
            *offers.fitness(job, facts),
            Finding("gpus", True, ", ".join(facts["gpus"].splitlines()) or "nvidia-smi lists none"),
            *machine_keys.findings(job),
        ]

    def preflight(self, job: JobRequest[HostOptions], offer: Offer) -> None:
        from dayfly.components import machine_keys

        machine_keys.preflight(job)

    def machine(self, args: MachineArgs[HostOptions]) -> Machine:
        from dayfly.components.ssh.machine import SshMachine

        return SshMachine(args)

    def inventory(self) -> Inventory:
        from dayfly.components.ssh.inventory import SshInventory

        return SshInventory()

    def storage(self) -> Storage:
        return NoBuckets("`ssh` makes no bucket", "Set `storage` to an S3 bucket that the host can reach.")

    def recovery_offers(self, job: JobRequest[HostOptions], kept: AttemptRequest) -> list[Offer]:
        return [kept.offer]

    def ssh_destination(self, offer: Offer) -> list[str]:
        from dayfly.components.ssh.api import Host

        return Host.at(offer.place).destination


PROVIDER = Ssh()
