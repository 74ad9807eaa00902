"""A job's `options.aws`, and the constants that the rest of this folder shares."""

from typing import Annotated, Self

from pydantic import model_validator

from dayfly.components.vm import SshOptions
from dayfly.spec.aws_login import AwsLogin
from dayfly.spec.model import _matching

KEPT_VOLUME = "kept_volume"  # in a recovery machine's `Offer.place`
LOGIN = "login"  # in `Offer.place`, as JSON, if the job names one
REGIONAL = ("subnet", "host_image", "kms_key", "reservation")
KEY_ARN = r"arn:aws:kms:([a-z0-9-]+):[0-9]{12}:key/[\w-]+"
_POLICY_ARN = r"arn:aws:iam::\w+:policy/\S+"


def _id(prefix: str) -> object:
    return _matching(rf"{prefix}-[0-9a-f]{{8,17}}", f"Give an id like `{prefix}-0123456789abcdef0`.")


class AwsOptions(SshOptions):
    login: AwsLogin | None = None
    """A `profile`, `roles` to assume, or both: for the machine, Amazon's buckets and teardown."""
    instance_type: str | None = None
    """Default: the cheapest that has the GPUs."""
    subnet: Annotated[str, _id("subnet")] | None = None
    """Default: EC2 picks a zone of the default VPC that has capacity."""
    public_ip: bool = True
    """Turn it off in a subnet that has a NAT gateway."""
    host_image: Annotated[str, _id("ami")] | None = None
    """An x86-64 AMI with cloud-init, systemd, curl 7.75 or later, and the NVIDIA driver."""
    kms_key: Annotated[str, _matching(KEY_ARN, "Give the key's ARN, not an alias or an id.")] | None = None
    """A customer key for the OS volume."""
    reservation: Annotated[str, _id("cr")] | None = None
    """A capacity reservation or a Capacity Block."""
    permissions_boundary: Annotated[str, _matching(_POLICY_ARN, "Give an IAM policy's ARN.")] | None = None
    """For accounts that allow new roles only with one."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not self.public_ip and not self.subnet:
            raise ValueError(
                "`public_ip: false` cuts the machine off. Give a `subnet` that has a NAT gateway."
            )
        if self.reservation and not self.instance_type:
            raise ValueError("a reservation holds one instance type. Name it in `instance_type`.")
        if self.ssh_public_key and not self.ssh_public_key.startswith(("ssh-ed25519 ", "ssh-rsa ")):
            raise ValueError("EC2 takes only Ed25519 and RSA keys. Give another `ssh_public_key`.")
        return self


def place_of(login: AwsLogin | None) -> dict[str, str]:
    """For `Offer.place`, since the inventory has no spec."""
    return {LOGIN: login.model_dump_json(exclude_defaults=True)} if login else {}
