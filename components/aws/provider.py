"""The `aws` provider: its traits, what a preview says about it, and where its other parts are."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dayfly.components.aws import access
from dayfly.components.aws.api import BUSY, REFUSALS, Region, caller, has_credentials
from dayfly.components.aws.options import KEPT_VOLUME, AwsOptions
from dayfly.components.aws.storage import S3
from dayfly.components.contract import Inventory, LivePrices, Provider
from dayfly.components.model import Finding, JobRequest, Terms, Traits
from dayfly.components.vm import SSH_STAND_INS
from dayfly.errors import Refusal
from dayfly.market.cost import usd
from dayfly.market.offer import Offer

if TYPE_CHECKING:
    from dayfly.components.machine import Machine, MachineArgs
    from dayfly.components.provider_settings import Carried, ProviderSettings
    from dayfly.record.formats import AttemptRequest
    from dayfly.spec.model import JobSpec


class Aws(Provider[AwsOptions]):
    traits = Traits(
        name="aws",
        markets=("on-demand", "spot"),
        extra_modules=("boto3", "pulumi_aws"),
        joins_nodes=True,
        stand_ins={
            **SSH_STAND_INS,
            "subnet": "subnet-00000000",
            "host_image": "ami-00000000",
            "kms_key": "arn:aws:kms:{region}:000000000000:key/not-known-yet",
            "permissions_boundary": "arn:aws:iam::000000000000:policy/not-known-yet",
        },
    )
    options = AwsOptions
    has_credentials = staticmethod(has_credentials)
    storage = S3

    def offers(self, job: JobRequest[AwsOptions]) -> list[Offer]:
        from dayfly.components.aws.offers import offers

        return offers(job)

    def terms(self, job: JobRequest[AwsOptions], offer: Offer) -> Terms:
        options, is_recovery = job.options, KEPT_VOLUME in offer.place
        rights = [] if is_recovery else ["can keep this machine's volume"]
        if access.is_s3(job.storage):
            rights.insert(0, "writes this run's record, reads its inputs, sees the bucket's key names")
        credentials = [f"an IAM role that {' and '.join(rights)}"] if rights else []
        if not access.is_s3(job.storage):
            from dayfly.components import machine_keys

            credentials += machine_keys.described(job)
        image = "Amazon Linux" if is_recovery else options.host_image or "the Deep Learning Base AMI"
        speed = f" at {offer.disk_mibps} MiB/s" if offer.disk_mibps else ""
        key = " with your key" if options.kms_key else ""
        return Terms(
            resources={
                "instance": f"EC2 {offer.instance_type} from {image}",
                "volume": f"{offer.disk_gb} GB gp3{speed}, encrypted{key}",
                "script": "cloud-init user data, encrypted in the Pulumi state",
                "firewall": options.inbound(offer.nodes),
            },
            ends_bill="the machine powers off when the job ends or a limit is reached, and EC2 terminates it",
            credentials=tuple(credentials),
            notes=tuple(_notes(job, offer)),
        )

    def check(self, job: JobRequest[AwsOptions] | None, offer: Offer | None) -> list[Finding]:
        from dayfly.components.aws.checks import findings

        return findings(job, offer)

    def preflight(self, job: JobRequest[AwsOptions], offer: Offer) -> None:
        from dayfly.components.aws.checks import preflight

        preflight(job, offer)

    def machine(self, args: MachineArgs[AwsOptions]) -> Machine:
        from dayfly.components.aws.machine import AwsMachine

        return AwsMachine(args)

    def inventory(self) -> Inventory:
        from dayfly.components.aws.inventory import AwsInventory

        return AwsInventory()

    def account(self, offer: Offer) -> dict[str, str]:
        return {"account": caller(Region.of(offer)).split(":")[4]}

    def carry(self, given: ProviderSettings, spec: JobSpec, rents: bool, stores: bool) -> Carried:
        from dayfly.components.aws.carry import carry

        return carry(given, spec.options.get("aws", {}), rents)

    def refusal(self, engine_output: str) -> Refusal | None:
        if "No valid credential sources found" in engine_output:
            return "credentials_rejected"
        # The second form is the state reason of an instance that was accepted and then did not start.
        # The third is an error that the service's model names. `Client.InternalError` is a bad KMS key.
        before = (
            r"api error (?:Server\.)?|last error: (?:Server\.|Client\.(?!InternalError))|RequestID: \S*, "
        )
        codes = re.findall(rf"(?:{before})(\w+):", engine_output)
        codes.sort(key=lambda code: code in BUSY)  # resources fail in parallel, and this says the least
        return next((REFUSALS[code] for code in codes if code in REFUSALS), None)

    def live_prices(self) -> LivePrices:
        from dayfly.components.aws.market import AwsPrices

        return AwsPrices()

    def recovery_offers(self, job: JobRequest[AwsOptions], kept: AttemptRequest) -> list[Offer]:
        from dayfly.components.aws.offers import recovery_offers

        return recovery_offers(job, kept)

    def ssh_user(self, job: JobRequest[AwsOptions]) -> str:
        return job.options.ssh_user("aws", "ubuntu")


def _notes(job: JobRequest[AwsOptions], offer: Offer) -> Iterator[str]:
    if job.options.login:
        yield f"dayfly logs in to AWS with {job.options.login}"
    if offer.on_demand_usd and usd(offer.on_demand_usd) == usd(offer.hourly_usd):
        yield "no spot price below the on-demand price is known for this machine"
    if job.options.reservation and KEPT_VOLUME not in offer.place:
        yield "the reservation bills by itself, used or not; the receipt shows the on-demand price"
    if not job.options.public_ip:
        yield "what the subnet's NAT gateway charges is not in the price"
    if offer.egress_usd_gb:
        yield f"storage is outside {offer.region}: each GB of outputs costs ${offer.egress_usd_gb} more"
    yield "a hung kernel cannot power off: then only `dayfly run`, `watch`, `destroy` or `reap` ends the bill"
    yield "if a machine is cut off without warning, its volume bills until one of those commands removes it"


PROVIDER = Aws()
