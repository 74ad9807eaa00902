"""What a job takes over from a program's `aws.Provider`, and what it refuses."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dayfly.components.aws import api
from dayfly.components.provider_settings import Carried, ProviderSettings
from dayfly.errors import UsageError
from dayfly.spec.aws_login import AwsLogin
from dayfly.spec.document import Document
from dayfly.spec.validation_errors import validated

_HARMLESS = (
    "skip.*",
    "maxRetries",
    "retryMode",
    "tokenBucketRateLimiterCapacity",
    "userAgents",
    "ignoreTags",
    "tagPolicyCompliance",
    "stsRegion",
    "s3UsePathStyle",
    "s3UsEast1RegionalEndpoint",
)
_VARIABLES = {
    "accessKey": "AWS_ACCESS_KEY_ID",
    "secretKey": "AWS_SECRET_ACCESS_KEY",
    "token": "AWS_SESSION_TOKEN",
    "customCaBundle": "AWS_CA_BUNDLE",
    "httpProxy": "HTTP_PROXY",
    "httpsProxy": "HTTPS_PROXY",
    "noProxy": "NO_PROXY",
}
_SWITCHES = {"useFipsEndpoint": "AWS_USE_FIPS_ENDPOINT", "useDualstackEndpoint": "AWS_USE_DUALSTACK_ENDPOINT"}
_FILES = {
    "sharedConfigFiles": ("AWS_CONFIG_FILE", "~/.aws/config"),
    "sharedCredentialsFiles": ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
}
_ROLE = {"roleArn": "arn", "externalId": "external_id", "sessionName": "session_name"}
_INSTEAD = (
    "Give the job a provider without it. A `profile` in your AWS config can hold most kinds of login, "
    "and AWS_ENDPOINT_URL sets an endpoint."
)


def carry(given: ProviderSettings, own: Mapping[str, Any], rents: bool) -> Carried:
    given.ignore(*_HARMLESS, *(() if rents else ("defaultTags",)))
    if given.has("accessKey") and given.has("profile"):
        raise given.error("`accessKey` and `profile` name two logins", "Keep one.")
    _require_ambient(given)
    region = given.take("region", sets_price=True)
    tags = (given.take("defaultTags", dict) or {}).get("tags") or {}
    allowed = given.take("allowedAccountIds", list, is_stored=False)
    forbidden = given.take("forbiddenAccountIds", list, is_stored=False)
    named = {"profile": given.take("profile"), "roles": _roles(given)}
    given.refuse_the_rest(_INSTEAD)

    theirs = _login(given.origin, named) if any(named.values()) else None
    jobs = _login("options.aws.login", own["login"]) if own.get("login") else None
    if theirs and jobs and theirs != jobs and given.is_known:
        raise given.error(f"it uses {theirs}, but options.aws.login has {jobs}", "Remove one of them.")
    return Carried(
        {"login": theirs.model_dump(mode="json", exclude_defaults=True)} if theirs else {},
        {key: str(value) for key, value in tags.items() if value is not None},
        region,
        functools.partial(_verify, given, theirs or jobs, region, allowed, forbidden, bool(theirs)),
    )


def _require_ambient(given: ProviderSettings) -> None:
    for name, variable in _VARIABLES.items():
        given.require_same(name, os.environ.get(variable), variable)
    for name, variable in _SWITCHES.items():
        given.require_same(name, os.environ.get(variable, "").lower() == "true", variable)
    for name, (variable, usual) in _FILES.items():
        ambient = [_absolute(os.environ.get(variable) or usual)]
        given.require_same(name, ambient, variable, lambda files: [*map(_absolute, files)])


def _absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


def _roles(given: ProviderSettings) -> list[dict[str, str]]:
    roles = []
    for role in given.take("assumeRoles", list) or ():
        if not isinstance(role, dict):
            raise given.error("`assumeRoles` is not a list of roles", "Write each like `{roleArn: ARN}`.")
        # A role that the program gave as a dict keeps Python's spelling.
        keys = {re.sub(r"_(.)", lambda at: at[1].upper(), key): item for key, item in role.items() if item}
        keys.pop("duration", None)  # dayfly renews its sessions
        if others := sorted(keys.keys() - _ROLE.keys()):
            what = f"dayfly cannot use `{others[0]}` in `assumeRoles`"
            raise given.error(what, "Give the job a provider whose roles do without it.")
        if keys:
            roles.append({_ROLE[key]: item for key, item in keys.items()})
    return roles


def _login(origin: str, named: Any) -> AwsLogin:
    return validated(AwsLogin, named, Document(origin, {}))


def _verify(
    given: ProviderSettings,
    login: AwsLogin | None,
    region: str | None,
    allowed: Sequence[str] | None,
    forbidden: Sequence[str] | None,
    is_its_login: bool,
) -> None:
    """A plan would pass over a login that does not work, and go on to the job's next provider."""
    if not (is_its_login or allowed or forbidden):
        return
    try:
        account = api.account(api.Region(region or api.default_region(), login))
    except UsageError as error:
        raise given.error(error.what, error.hint or "") from None
    if allowed and account not in map(str, allowed):
        raise given.error(f"the account {account} is not in `allowedAccountIds`", "Log in to one that is.")
    if account in map(str, forbidden or ()):
        raise given.error(f"the account {account} is in `forbiddenAccountIds`", "Log in to another one.")
