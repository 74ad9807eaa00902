"""botocore sessions: for the login in the environment, or for one that a job names.

Only the user's computer uses them. They change no variable, since one process may serve several accounts.
"""

import functools
import os
import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any

from dayfly.spec.aws_login import SESSION_NAME, AwsLogin, Role

ADVICE = "Check that your AWS config has the profile, that it is logged in, and that it may assume each role."
LOCK = threading.RLock()  # clients are thread-safe; sessions are not
Environment = frozenset[tuple[str, str]]
# botocore goes on to these if a profile has no keys, and they belong to whatever this computer is.
_AMBIENT = ("ec2-credentials-file", "boto-config", "container-role", "iam-role")


def environment() -> Environment:
    return frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))


def session(login: AwsLogin | None) -> Any:
    """Hold `LOCK` while you use it."""
    return _session(login, environment())


def s3_keys(given: Mapping[str, Any]) -> Callable[[], Any]:
    """An obstore credential provider for a dumped `AwsLogin`."""
    from dayfly.record.connect import NoCredentialsError  # it loads obstore, which a price list does not need

    login = AwsLogin.model_validate(given)
    try:
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError
    except ImportError:
        raise NoCredentialsError(f"Install the `aws` extra to use {login}.") from None

    def current() -> Any:
        try:
            with LOCK:
                credentials = _with_keys(session(login)).get_credentials()
            keys = credentials.get_frozen_credentials()
        except (ConnectionError, HTTPClientError) as error:
            raise OSError(f"cannot log in with {login}: {error}") from None
        except (BotoCoreError, ClientError) as error:
            what = f"cannot log in with {login}: {str(error).rstrip('.')}"
            if _may_pass(getattr(error, "response", {})):
                raise OSError(what) from None
            raise NoCredentialsError(f"dayfly {what}. {ADVICE}") from None
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=9),  # botocore renews 10 minutes ahead
        }

    current()  # obstore would hide the reason in an error of its own
    return current


def _may_pass(response: Mapping[str, Any]) -> bool:
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return bool(status >= 500 or "Throttl" in response.get("Error", {}).get("Code", ""))


@functools.lru_cache(maxsize=16)
def _session(login: AwsLogin | None, _environment: Environment) -> Any:
    """A session reads the environment once, so a new one follows any change to it."""
    profile = login.profile if login else None
    found = _new_session(profile)
    for method in _AMBIENT if profile else ():
        found.get_component("credential_provider").remove(method)
    for role in login.roles if login else ():
        found = _assuming(role, _with_keys(found), profile)
    return found


def _new_session(profile: str | None) -> Any:
    import botocore.session

    made = botocore.session.Session(profile=profile)
    made.register_component("data_loader", _loader())
    return made


def _with_keys(source: Any) -> Any:
    import botocore.exceptions

    if source.get_credentials() is None:
        raise botocore.exceptions.NoCredentialsError
    return source


def _assuming(role: Role, source: Any, profile: str | None) -> Any:
    """A session whose keys are fetched at their first use, and again before they expire."""
    from botocore import credentials
    from botocore.config import Config

    region = os.environ.get("AWS_REGION") or source.get_config_variable("region") or "us-east-1"
    config = Config(connect_timeout=10, read_timeout=30, retries={"mode": "standard"})
    sts = source.create_client("sts", region, config=config)
    request = {"RoleArn": role.arn, "RoleSessionName": role.session_name or SESSION_NAME}
    request |= {"ExternalId": role.external_id} if role.external_id else {}

    renew = credentials.create_assume_role_refresher(sts, request)
    keys = credentials.DeferredRefreshableCredentials(renew, "assume-role")
    made = _new_session(profile)
    made.register_component("credential_provider", SimpleNamespace(load_credentials=lambda: keys))
    return made


@functools.cache
def _loader() -> Any:
    import botocore.loaders

    return botocore.loaders.create_loader()
