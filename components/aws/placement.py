"""Looks up the image, network and reservation of a launch, and says what is wrong with them."""

from dataclasses import dataclass

from dayfly.components.aws import api
from dayfly.components.aws.options import KEPT_VOLUME, AwsOptions
from dayfly.errors import UsageError
from dayfly.market.offer import Offer

# It has the NVIDIA driver, Docker and the container toolkit at boot.
IMAGE_PARAMETER = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
# Not Ubuntu: with two disks that have the same labels, a recovery machine could boot from the kept one.
RECOVERY_IMAGE_PARAMETER = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"


@dataclass(frozen=True)
class Placement:
    image: str
    root_device: str
    vpc: str | None = None  # None: the default one
    zone: str | None = None  # None: EC2 picks one, or the subnet does
    capacity_block: bool = False


def resolve(options: AwsOptions, offer: Offer) -> Placement:
    image = _image(options, offer)
    subnet = _find(offer, "subnet", "describe_subnets", "Subnet", options.subnet) if options.subnet else {}
    if not options.reservation or KEPT_VOLUME in offer.place:
        return Placement(*image, subnet.get("VpcId"), None if subnet else offer.zone)
    id = options.reservation
    reservation = _find(offer, "reservation", "describe_capacity_reservations", "CapacityReservation", id)
    held, zone = reservation["InstanceType"], reservation["AvailabilityZone"]
    if held != offer.instance_type:
        raise UsageError(f"{id} holds a {held}", f"Set options.aws.instance_type to {held}.")
    if subnet.get("AvailabilityZone", zone) != zone:
        raise UsageError(f"{id} is in {zone}, and {options.subnet} is not", f"Give a subnet of {zone}.")
    if reservation["State"] != "active":
        hint = "A reservation can be used only while it is active."
        raise UsageError(f"{id} is {reservation['State']}", hint)
    is_block = reservation.get("ReservationType") == "capacity-block"
    return Placement(*image, subnet.get("VpcId"), None if subnet else zone, is_block)


def require_network(options: AwsOptions, region: api.Region) -> None:
    default = [{"Name": "is-default", "Values": ["true"]}]
    if not options.subnet and not api.call("ec2", region, "describe_vpcs", Filters=default)["Vpcs"]:
        hint = f"Set options.aws.subnet, or run `aws ec2 create-default-vpc --region {region}`."
        raise UsageError(f"this account has no default VPC in {region}", hint)


def _image(options: AwsOptions, offer: Offer) -> tuple[str, str]:
    """Its id and its root device."""
    region, is_recovery = api.Region.of(offer), KEPT_VOLUME in offer.place
    own = None if is_recovery else options.host_image
    parameter = RECOVERY_IMAGE_PARAMETER if is_recovery else IMAGE_PARAMETER
    id: str = own or api.call("ssm", region, "get_parameter", Name=parameter)["Parameter"]["Value"]
    image = _find(offer, "host_image", "describe_images", "Image", id)
    if image["Architecture"] != "x86_64":
        raise UsageError(f"{id} is built for {image['Architecture']}", "Give an x86-64 image.")
    for disk in image["BlockDeviceMappings"]:
        is_root = disk["DeviceName"] == image["RootDeviceName"]
        if is_root and (least := disk["Ebs"]["VolumeSize"]) > offer.disk_gb:
            hint = f"Set `disk` to {least}GB or more."
            raise UsageError(f"the image {id} does not fit on {offer.disk_gb}GB", hint)
    return id, image["RootDeviceName"]


def _find(offer: Offer, option: str, operation: str, kind: str, id: str) -> api.Item:
    region = api.Region.of(offer)
    try:
        found: list[api.Item] = api.call("ec2", region, operation, **{f"{kind}Ids": [id]})[f"{kind}s"]
    except api.AwsError as error:
        if not error.vendor_code.endswith((".NotFound", ".Malformed", ".Unavailable")):
            raise
        found = []
    if not found:
        hint = f"Check options.aws.{option} and `regions`."
        raise UsageError(f"this account has no {id} in {offer.region}", hint)
    return found[0]
