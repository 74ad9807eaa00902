"""Calls to AWS with the user's own credentials. Every failure is an `AwsError`."""

import functools
import os
from dataclasses import dataclass
from typing import Any

from dayfly.components.aws.options import LOGIN
from dayfly.errors import ProviderError, Refusal, UsageError, install_hint
from dayfly.market.offer import Offer
from dayfly.record import aws_session
from dayfly.spec.aws_login import AwsLogin

Item = dict[str, Any]
_LOGIN = (
    "Run `aws login` or `aws sso login`, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
)
BAD_LOGIN = (
    "AuthFailure",
    "ExpiredToken",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)
# AWS is overloaded, or limits this account's requests. As with no capacity, a later try may work.
BUSY = (
    "InternalError",
    "InternalFailure",
    "InternalServerError",
    "RequestLimitExceeded",
    "RequestThrottled",
    "ServerInternal",
    "ServiceFailure",
    "ServiceUnavailable",
    "Throttling",
    "ThrottlingException",
    "Unavailable",
)
# By EC2's error code. Pulumi's plugin quotes the same codes in its messages.
REFUSALS: dict[str, Refusal] = {
    "InsufficientInstanceCapacity": "capacity_unavailable",
    "InsufficientCapacity": "capacity_unavailable",
    "InsufficientFreeAddressesInSubnet": "capacity_unavailable",
    "InsufficientVolumeCapacity": "capacity_unavailable",
    "ReservationCapacityExceeded": "capacity_unavailable",
    "SpotInstanceShutdown": "capacity_unavailable",  # reclaimed before it ran
    "SpotInstanceTermination": "capacity_unavailable",
    "UnfulfillableCapacity": "capacity_unavailable",
    "Unsupported": "capacity_unavailable",  # the type is not sold in that zone
    "VPCIdNotSpecified": "capacity_unavailable",  # a fallback region without a default VPC
    "InstanceLimitExceeded": "quota_exceeded",
    "MaxSpotInstanceCountExceeded": "quota_exceeded",
    "PendingVerification": "quota_exceeded",  # an account's first use of a region
    "VcpuLimitExceeded": "quota_exceeded",
    "VolumeLimitExceeded": "quota_exceeded",
    "SpotMaxPriceTooLow": "price_limit",
    **dict.fromkeys(BUSY, "capacity_unavailable"),
    **dict.fromkeys(BAD_LOGIN, "credentials_rejected"),
}
DENIED = ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")


@dataclass(frozen=True)
class Region:
    """A region, as one login reaches it."""

    name: str
    login: AwsLogin | None
    """None for the one in the environment."""

    @classmethod
    def of(cls, offer: Offer) -> "Region":
        named = offer.place.get(LOGIN)
        try:
            return cls(offer.region, AwsLogin.model_validate_json(named) if named else None)
        except ValueError:
            raise ProviderError("the AWS login in this run's record cannot be read") from None

    def __str__(self) -> str:
        return self.name


class AwsError(ProviderError):
    vendor_code = ""
    """AWS's own; empty if it gave no answer."""

    @property
    def is_busy(self) -> bool:
        return self.vendor_code in BUSY


def call(service: str, region: Region | str, operation: str, **params: Any) -> Any:
    """The answer, with all its pages. A region's plain name goes with the login in the environment."""
    try:
        from botocore.exceptions import (
            BotoCoreError,
            ClientError,
            ConnectionError,
            HTTPClientError,
            MissingDependencyException,
        )
        from botocore.parsers import ResponseParserError
    except ImportError:
        install = install_hint("aws")
        raise AwsError("talking to AWS needs boto3", install, code="credentials_rejected") from None
    region = region if isinstance(region, Region) else Region(region, None)
    failed, log_in = f"{service} {operation} in {region} failed", _LOGIN
    if region.login:
        failed, log_in = f"{failed} with {region.login}", aws_session.ADVICE
    try:
        with aws_session.LOCK:
            client = _client(service, region, aws_session.environment())
        if client.can_paginate(operation):
            # Paging would turn an answer without the list into an empty list.
            pages = client.get_paginator(operation).paginate(**params)
            return {key.expression: _gathered(pages, key.expression) for key in pages.result_keys}
        return getattr(client, operation)(**params)
    except ClientError as error:
        code, message = (error.response.get("Error", {}).get(field) or "" for field in ("Code", "Message"))
        why = f"{code}: {message.partition('Encoded authorization')[0].strip()}".rstrip(": ")
        if error.operation_name == "AssumeRole" and code not in BUSY:
            raise AwsError(f"{failed}: {why}", log_in, code="credentials_rejected") from None
        hint = "Grant the rights that docs/providers/aws.md lists." if code in DENIED else None
        hint = log_in if code in BAD_LOGIN else hint
    except (ConnectionError, HTTPClientError) as error:
        code, why, hint = "", str(error), "Check the network."
    except (ResponseParserError, KeyError):
        code, why, hint = "", "the answer could not be understood", "Check for a proxy in between."
    except MissingDependencyException:
        what = f"{failed}: this profile's login needs awscrt"
        raise AwsError(what, install_hint("aws"), code="credentials_rejected") from None
    except BotoCoreError as error:  # the rest is about finding credentials
        raise AwsError(f"{failed}: {error}", log_in, code="credentials_rejected") from None
    failure = AwsError(f"{failed}: {why}", hint, code=REFUSALS.get(code))
    failure.vendor_code = code
    raise failure


def remove(service: str, region: Region, operation: str, **params: Any) -> None:
    """Makes a call that deletes something. It is no error if that is gone already."""
    try:
        call(service, region, operation, **params)
    except AwsError as error:
        if not error.vendor_code.endswith((".NotFound", "NoSuchEntity")):
            raise


def tagged(region: Region, operation: str, key: str, tag: str, value: str) -> list[Item]:
    ours = [{"Name": f"tag:{tag}", "Values": [value]}]
    found: list[Item] | None = call("ec2", region, operation, Filters=ours).get(key)
    if found is None:
        raise ProviderError(f"EC2's answer to {operation} could not be understood")
    return found


def instances(region: Region, tag: str, value: str) -> list[Item]:
    groups = tagged(region, "describe_instances", "Reservations", tag, value)
    return [one for group in groups for one in group["Instances"]]


def volumes(region: Region, tag: str, value: str) -> list[Item]:
    found = tagged(region, "describe_volumes", "Volumes", tag, value)
    return [volume for volume in found if volume["State"] not in ("deleting", "deleted")]


def tags(item: Item) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in item.get("Tags", [])}


def ec2_url(region: str) -> str:
    from botocore import UNSIGNED
    from botocore.config import Config

    with aws_session.LOCK:  # unsigned, so that it looks for no login
        client = aws_session.session(None).create_client(
            "ec2", region, config=Config(signature_version=UNSIGNED)
        )
    return str(client.meta.endpoint_url)


def caller(region: Region) -> str:
    """The ARN that the credentials belong to."""
    try:
        return str(call("sts", region, "get_caller_identity")["Arn"])
    except AwsError as error:
        raise UsageError(f"cannot log in to AWS: {error.what}", error.hint) from None


def account(region: Region | None = None) -> str:
    """The id of the credentials' account. Only a missing or wrong login is a UsageError."""
    try:
        return str(call("sts", region or default_region(), "get_caller_identity")["Account"])
    except AwsError as error:
        if error.code == "credentials_rejected":
            raise UsageError(f"cannot log in to AWS: {error.what}", error.hint) from None
        raise


def has_credentials() -> bool:
    try:
        from botocore.exceptions import BotoCoreError
    except ImportError:
        return False
    try:
        with aws_session.LOCK:
            return aws_session.session(None).get_credentials() is not None
    except BotoCoreError:  # such as half a key, or an unknown profile: the first call will say so
        return True


def default_region() -> str:
    try:
        configured = aws_session.session(None).get_config_variable("region")
    except Exception:  # the first call says what is wrong with the installation or the profile
        configured = None
    return os.environ.get("AWS_REGION") or configured or "us-east-1"


def _gathered(pages: Any, key: str) -> list[Any]:
    return [item for page in pages for item in page[key]]


@functools.lru_cache(maxsize=64)
def _client(service: str, region: Region, _environment: aws_session.Environment) -> Any:
    from botocore.config import Config

    # Callers try again for as long as it makes sense to them.
    retries = {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS") or 3)}
    config = Config(connect_timeout=10, read_timeout=30, retries=retries)
    return aws_session.session(region.login).create_client(service, region.name, config=config)
