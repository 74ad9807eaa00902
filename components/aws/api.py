"""Calls to AWS with the user's own credentials. Every failure is an `AwsError`."""

import functools
import os
import threading
from typing import Any

from dayfly.errors import ProviderError, Refusal, UsageError, install_hint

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
_making_client = threading.Lock()  # clients are thread-safe; sessions are not


class AwsError(ProviderError):
    vendor_code = ""
    """AWS's own; empty if it gave no answer."""

    @property
    def is_busy(self) -> bool:
        return self.vendor_code in BUSY


def call(service: str, region: str, operation: str, **params: Any) -> Any:
    """The answer, with all its pages."""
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
    failed = f"{service} {operation} in {region} failed"
    try:
        with _making_client:
            client = _client(service, region, _login_settings())
        if client.can_paginate(operation):
            # Paging would turn an answer without the list into an empty list.
            pages = client.get_paginator(operation).paginate(**params)
            return {key.expression: _gathered(pages, key.expression) for key in pages.result_keys}
        return getattr(client, operation)(**params)
    except ClientError as error:
        code, message = (error.response.get("Error", {}).get(field) or "" for field in ("Code", "Message"))
        why = f"{code}: {message.partition('Encoded authorization')[0].strip()}".rstrip(": ")
        hint = "Grant the rights that docs/providers/aws.md lists." if code in DENIED else None
        hint = _LOGIN if code in BAD_LOGIN else hint
    except (ConnectionError, HTTPClientError) as error:
        code, why, hint = "", str(error), "Check the network."
    except (ResponseParserError, KeyError):
        code, why, hint = "", "the answer could not be understood", "Check for a proxy in between."
    except MissingDependencyException:
        what = f"{failed}: this profile's login needs awscrt"
        raise AwsError(what, install_hint("aws"), code="credentials_rejected") from None
    except BotoCoreError as error:  # the rest is about finding credentials
        raise AwsError(f"{failed}: {error}", _LOGIN, code="credentials_rejected") from None
    failure = AwsError(f"{failed}: {why}", hint, code=REFUSALS.get(code))
    failure.vendor_code = code
    raise failure


def remove(service: str, region: str, operation: str, **params: Any) -> None:
    """Makes a call that deletes something. It is no error if that is gone already."""
    try:
        call(service, region, operation, **params)
    except AwsError as error:
        if not error.vendor_code.endswith((".NotFound", "NoSuchEntity")):
            raise


def tagged(region: str, operation: str, key: str, tag: str, value: str) -> list[Item]:
    ours = [{"Name": f"tag:{tag}", "Values": [value]}]
    found: list[Item] | None = call("ec2", region, operation, Filters=ours).get(key)
    if found is None:
        raise ProviderError(f"EC2's answer to {operation} could not be understood")
    return found


def instances(region: str, tag: str, value: str) -> list[Item]:
    groups = tagged(region, "describe_instances", "Reservations", tag, value)
    return [one for group in groups for one in group["Instances"]]


def volumes(region: str, tag: str, value: str) -> list[Item]:
    found = tagged(region, "describe_volumes", "Volumes", tag, value)
    return [volume for volume in found if volume["State"] not in ("deleting", "deleted")]


def tags(item: Item) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in item.get("Tags", [])}


def ec2_url(region: str) -> str:
    with _making_client:
        return str(_client("ec2", region, _login_settings()).meta.endpoint_url)


def caller(region: str) -> str:
    """The ARN that the credentials belong to."""
    try:
        return str(call("sts", region, "get_caller_identity")["Arn"])
    except AwsError as error:
        raise UsageError(f"cannot log in to AWS: {error.what}", error.hint) from None


def account(region: str | None = None) -> str:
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
        with _making_client:
            return _session(_login_settings()).get_credentials() is not None
    except BotoCoreError:  # such as half a key, or an unknown profile: the first call will say so
        return True


def default_region() -> str:
    try:
        configured = _session(_login_settings()).get_config_variable("region")
    except Exception:  # the first call says what is wrong with the installation or the profile
        configured = None
    return os.environ.get("AWS_REGION") or configured or "us-east-1"


def _gathered(pages: Any, key: str) -> list[Any]:
    return [item for page in pages for item in page[key]]


def _login_settings() -> frozenset[tuple[str, str]]:
    return frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))


@functools.lru_cache(maxsize=32)
def _client(service: str, region: str, settings: frozenset[tuple[str, str]]) -> Any:
    from botocore.config import Config

    # Callers try again for as long as it makes sense to them.
    retries = {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS") or 3)}
    config = Config(connect_timeout=10, read_timeout=30, retries=retries)
    return _session(settings).create_client(service, region, config=config)


@functools.lru_cache(maxsize=1)
def _session(settings: frozenset[tuple[str, str]]) -> Any:
    """A session reads the environment once, so a new one follows any change to it."""
    import botocore.session

    session = botocore.session.Session()
    session.register_component("data_loader", _loader())
    return session


@functools.cache
def _loader() -> Any:
    import botocore.loaders

    return botocore.loaders.create_loader()
