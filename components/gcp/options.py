"""A job's `options.gcp`, and the constants that the rest of this folder shares."""

from typing import Annotated, Self

from pydantic import model_validator

from dayfly.components.model import JobRequest
from dayfly.components.vm import SshOptions
from dayfly.market.offer import Offer
from dayfly.spec.model import _matching

DEFAULT_IMAGE = (
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580"
)
# Google's Deep Learning image has NVIDIA's container toolkit, which Ubuntu's own sources may lack.
CONTAINER_HOST_IMAGE = (
    "projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580"
)
# Not Ubuntu: with two disks that have the same labels, a recovery machine could boot from the kept one.
RECOVERY_IMAGE = "projects/debian-cloud/global/images/family/debian-13"
SSH_USER = "dayfly"
WITH_NODES = "nodes"  # as `firewall` in `Offer.place`: there may be a rule that lets the other nodes in
KEPT_DISK = "kept_disk"  # in a recovery machine's `Offer.place`
NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
PROJECT = r"([a-z0-9.-]+:)?[a-z][-a-z0-9]{4,28}[a-z0-9]"
REGION = r"[a-z]+-[a-z]+[0-9]+"
KMS_KEY = r"projects/[^/\s]+/locations/[a-z0-9-]+/keyRings/[\w-]+/cryptoKeys/[\w-]+"
KMS_KEY_HINT = "Write it like `projects/P/locations/REGION/keyRings/RING/cryptoKeys/KEY`."

Name = Annotated[str, _matching(NAME, "Give a name of lower-case letters, digits and `-`.")]
Project = Annotated[str, _matching(PROJECT, "Give the project's id, not its name or number.")]
Zone = Annotated[str, _matching(rf"{REGION}-[a-z0-9]+", "Give a zone like `us-central1-a`.")]
_SUBNET = rf"projects/{PROJECT}/regions/{REGION}/subnetworks/{NAME}"
Subnet = Annotated[str, _matching(_SUBNET, "Write it like `projects/P/regions/REGION/subnetworks/NAME`.")]
_IMAGE_HINT = "Write it like `projects/P/global/images/NAME` or `projects/P/global/images/family/NAME`."
Image = Annotated[str, _matching(rf"projects/{PROJECT}/global/images/(family/)?{NAME}", _IMAGE_HINT)]
_RESERVATION = rf"(projects/{PROJECT}/reservations/)?{NAME}"
Reservation = Annotated[str, _matching(_RESERVATION, "Give its name, or `projects/P/reservations/NAME`.")]
_EMAIL = r"[\w.-]+@[\w.-]+\.gserviceaccount\.com"
Email = Annotated[str, _matching(_EMAIL, "Give the account's email address.")]


class GcpOptions(SshOptions):
    project: Project | None = None
    """Default: GOOGLE_CLOUD_PROJECT, or the project of your credentials."""
    zone: Zone | None = None
    """Such as `us-central1-a`. Default: each zone that has the machine type."""
    instance_type: Name | None = None
    """Default: the cheapest that has the GPUs."""
    host_image: Image | None = None
    """`projects/P/global/images/NAME`, with the GPU driver, systemd, curl, gVNIC and Google's guest agent."""
    kms_key: Annotated[str, _matching(KMS_KEY, KMS_KEY_HINT)] | None = None
    """A customer key for the OS volume."""
    network: Name | None = None
    """A network with automatic subnets. Default: `default`."""
    subnet: Subnet | None = None
    """`projects/P/regions/R/subnetworks/NAME`, instead of `network`."""
    public_ip: bool = True
    """Without one, the network needs Cloud NAT."""
    firewall: bool = True
    """Whether dayfly adds its own rules. Without them, the network's rules decide what comes in."""
    service_account: Email | None = None
    """An account of your own that can reach the storage, in place of one for each run."""
    reservation: Reservation | None = None
    """The name of a specific reservation. Default: none is used."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.network and self.subnet:
            raise ValueError("`network` and `subnet` are both given. Keep `subnet`: it names its network.")
        if self.reservation and not self.zone:
            raise ValueError("a reservation is in one zone. Add `zone`.")
        if self.ssh_cidr and not self.firewall:
            raise ValueError("`ssh_cidr` needs dayfly's firewall rules. Remove it, or `firewall: false`.")
        if len(self.regions) > 1:
            raise ValueError(
                f"`zone`, `subnet` and `kms_key` must share a region: {', '.join(self.regions)}."
            )
        return self

    @property
    def regions(self) -> list[str]:
        """Where these options tie the machine."""
        named = [path.split("/")[3] for path in (self.subnet, self.kms_key) if path]
        named += [region_of(self.zone)] if self.zone else []
        # A key may also be global or in a multi-region, like `us`.
        return sorted({place for place in named if "-" in place})


def host_image(job: JobRequest[GcpOptions], offer: Offer | None) -> str:
    if offer and KEPT_DISK in offer.place:
        return RECOVERY_IMAGE
    return job.options.host_image or (CONTAINER_HOST_IMAGE if job.spec.image else DEFAULT_IMAGE)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]
