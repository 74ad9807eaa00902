"""Opens a folder or a bucket with obstore.

The bootstrap embeds this file to fetch the agent, so a remote machine must need nothing of dayfly for it.
"""

import functools
import hashlib
import hmac
import json
import os
import re
import urllib.parse
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from obstore.store import GCSStore, LocalStore, ObjectStore, S3Store

if TYPE_CHECKING:
    from urllib.request import Request

Access = Mapping[str, str]
"""`{"kind": "identity"}`, `{"kind": "keys", "id": ..., "secret": ...}`, or empty for the user's own login."""

_RETRY: Any = {
    "max_retries": 6,
    "retry_timeout": timedelta(seconds=60),
    "backoff": {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=4), "base": 2},
}


class NoCredentialsError(Exception):
    pass


def connect(location: Mapping[str, Any], access: Access, slow: bool = False) -> ObjectStore:
    scheme, found, rest = location["url"].partition("://")
    if not found:
        return LocalStore(location["url"], automatic_cleanup=True)
    bucket, _, prefix = rest.partition("/")
    endpoint, kms_key = location.get("endpoint"), location.get("kms_key")
    # The default time-out of 30 s includes the body, which a slow link cannot meet.
    client: Any = {"timeout": "600s", "read_timeout": "120s", "connect_timeout": "10s"}
    if slow:
        client["timeout"] = client["read_timeout"] = "7200s"
    client["allow_http"] = not endpoint or endpoint.startswith("http://")
    common: Any = {"prefix": prefix or None, "client_options": client, "retry_config": _RETRY}
    if scheme == "gs":
        if kms_key:
            client["default_headers"] = {"x-goog-encryption-kms-key-name": kms_key}
        if endpoint:
            common["base_url"] = endpoint
        key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        token = _instance_token if access.get("kind") == "identity" else _google_login(key_file)
        return GCSStore(bucket, credential_provider=token, **common)
    common["region"] = volume_region(endpoint) or location.get("region") or "us-east-1"
    if endpoint:
        # Without the second name, the variable AWS_ENDPOINT_URL_S3 would override it.
        common["endpoint"] = common["aws_endpoint_url_s3"] = endpoint
    if kms_key:
        common |= {"server_side_encryption": "aws:kms", "sse_kms_key_id": kms_key}
    if location.get("login") and not access:
        from dayfly.record.aws_session import s3_keys

        return S3Store(bucket, **common, credential_provider=s3_keys(location["login"]))
    return S3Store(bucket, **common, **_s3_credentials(access, endpoint or ""))


def download(location: Mapping[str, Any], access: Access, key: str) -> bytes:
    if volume_region(location.get("endpoint")):
        import urllib.error
        import urllib.request

        key = f"{location['url']}/{key}".removeprefix("s3://")
        request = volume_request(location["endpoint"], access, "GET", key)
        try:
            return bytes(urllib.request.urlopen(request, None, 120).read())
        except urllib.error.HTTPError as error:
            if error.code == 404 or b"object not found" in error.read().lower():
                raise FileNotFoundError(key) from None
            raise
    return bytes(connect(location, access).get(key).bytes())


def volume_region(endpoint: str | None) -> str | None:
    """The data centre of a RunPod network volume. None for any other endpoint."""
    found = re.search(r"/s3api-([a-z0-9-]+)\.runpod\.io/?$", endpoint or "", re.I)
    return found[1].upper() if found else None


def volume_request(endpoint: str, access: Access, method: str, path: str, query: str = "") -> "Request":
    """A signed request to RunPod's S3, whose dates obstore cannot parse. `query` is sorted and encoded."""
    from urllib.request import Request

    found = _s3_credentials(access, endpoint)["credential_provider"]()
    keys = {"id": found["access_key_id"], "secret": found["secret_access_key"]}
    url = f"{endpoint.rstrip('/')}/{urllib.parse.quote(path)}?{query}".removesuffix("?")
    headers = {"x-amz-content-sha256": hashlib.sha256().hexdigest()}
    headers = sigv4(method, url, headers, b"", keys, volume_region(endpoint) or "", "s3")
    return Request(url, None, headers | {"user-agent": "dayfly"}, method=method)


def sigv4(
    method: str, url: str, headers: Mapping[str, str], body: bytes, keys: Access, region: str, service: str
) -> dict[str, str]:
    """`headers`, named in lower case, plus an AWS signature. botocore would do this, but is only an extra."""
    parts, at = urllib.parse.urlsplit(url), f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    signed = dict(sorted({**headers, "host": parts.netloc, "x-amz-date": at}.items()))
    names, scope = ";".join(signed), f"{at[:8]}/{region}/{service}/aws4_request"
    lines = [f"{name}:{value}" for name, value in signed.items()]
    text = "\n".join([method, parts.path, parts.query, *lines, "", names, hashlib.sha256(body).hexdigest()])
    text = f"AWS4-HMAC-SHA256\n{at}\n{scope}\n{hashlib.sha256(text.encode()).hexdigest()}"
    mac = f"AWS4{keys['secret']}".encode()
    for part in (*scope.split("/"), text):
        mac = hmac.digest(mac, part.encode(), "sha256")
    proof = f"Credential={keys['id']}/{scope}, SignedHeaders={names}, Signature={mac.hex()}"
    return signed | {"authorization": f"AWS4-HMAC-SHA256 {proof}"}


def _metadata_url() -> str:
    return os.environ.get("DAYFLY_METADATA_URL", "http://169.254.169.254")


def _s3_credentials(access: Access, endpoint: str) -> dict[str, Any]:
    env = os.environ
    if access.get("kind") == "identity":
        return {"metadata_endpoint": _metadata_url()}
    is_spaces = endpoint.endswith(".digitaloceanspaces.com") or endpoint == env.get("SPACES_ENDPOINT_URL")
    own = "SPACES" if is_spaces else "RUNPOD_S3" if volume_region(endpoint) else None
    if access:
        keys = access["id"], access["secret"], access.get("token")
    elif own and env.get(f"{own}_ACCESS_KEY_ID"):
        keys = env[f"{own}_ACCESS_KEY_ID"], env.get(f"{own}_SECRET_ACCESS_KEY", ""), None
    elif own == "RUNPOD_S3":
        raise NoCredentialsError("Set RUNPOD_S3_ACCESS_KEY_ID and RUNPOD_S3_SECRET_ACCESS_KEY.")
    elif env.get("AWS_ACCESS_KEY_ID"):
        keys = env["AWS_ACCESS_KEY_ID"], env.get("AWS_SECRET_ACCESS_KEY", ""), env.get("AWS_SESSION_TOKEN")
    else:
        return {"credential_provider": _aws_login()}
    fixed = {"access_key_id": keys[0], "secret_access_key": keys[1], "token": keys[2], "expires_at": None}
    return {"credential_provider": lambda: fixed}


def _aws_login() -> Callable[[], Any]:
    """obstore reads no profile or SSO session by itself."""
    advice = (
        "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or log in to a profile (needs the `aws` extra)."
    )
    try:
        import boto3

        credentials = boto3.Session().get_credentials()
    except Exception as error:
        raise NoCredentialsError(f"{error}. {advice}") from None
    if credentials is None:
        raise NoCredentialsError(advice)

    def current() -> Any:
        keys = credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=9),  # boto3 renews 10 minutes ahead
        }

    return current


@functools.cache
def _google_login(_key_file: str | None) -> Callable[[], Any]:
    """Found once for each key file, since google-auth may start gcloud to do it."""
    try:
        import google.auth
        import google.auth.transport.requests

        login: Any = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0]
    except Exception as error:
        advice = "Run `gcloud auth application-default login` (needs the `gcp` extra)."
        raise NoCredentialsError(f"{error}. {advice}") from None

    def current() -> Any:
        login.refresh(google.auth.transport.requests.Request())
        return {"token": login.token, "expires_at": login.expiry and login.expiry.replace(tzinfo=UTC)}

    return current


def _instance_token() -> Any:
    import urllib.request

    url = f"{_metadata_url()}/computeMetadata/v1/instance/service-accounts/default/token"
    request = urllib.request.Request(url, headers={"Metadata-Flavor": "Google"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as answer:
        grant = json.load(answer)
    expires_at = datetime.now(UTC) + timedelta(seconds=grant["expires_in"])
    return {"token": grant["access_token"], "expires_at": expires_at}
