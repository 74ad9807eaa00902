"""Creates a Flex-start VM through the API, because pulumi-gcp cannot make one wait in Google's queue."""

import contextlib
import time

from dayfly.components.failures import Refused
from dayfly.components.gcp import account, api
from dayfly.errors import ProviderError
from dayfly.retry import retry

CREATE_SECONDS = 20 * 60
POLL_SECONDS = 1.0
ENDS_ITSELF = "roles/compute.instanceAdmin.v1"
_NOT_STARTED = ("PENDING", "PROVISIONING", "STAGING")


def flex_start(path: str, request: api.Json) -> None:
    """Returns once the request is in Google's queue, so that no Pulumi lock is held while it waits."""
    api.patiently(lambda: _insert(path, request), path, also=account.is_not_known_yet)
    member = f"serviceAccount:{request['serviceAccounts'][0]['email']}"
    # A new VM has no other binding.
    grant = {"policy": {"bindings": [{"role": ENDS_ITSELF, "members": [member]}]}}
    _let_end_itself(path, grant)
    with contextlib.suppress(ProviderError):  # a queued VM has no disk yet, and keeps it by powering off
        _set_policy(path.replace("/instances/", "/disks/"), grant)


def _insert(path: str, request: api.Json) -> None:
    give_up = time.monotonic() + CREATE_SECONDS
    operation = api.call("compute", "POST", path.rpartition("/")[0], request)
    link = f"{path.partition('/instances/')[0]}/operations/{operation['name']}"
    while operation["status"] != "DONE":
        if (api.patiently(lambda: api.find("compute", path), path) or {}).get("status") == "PENDING":
            break
        if time.monotonic() > give_up:
            raise ProviderError(f"Google neither started nor queued {path} in time")
        time.sleep(POLL_SECONDS)
        operation = api.patiently(lambda: api.call("compute", "GET", link), path)
    if failure := api.failure_of(operation):
        raise Refused(failure)


def _set_policy(path: str, grant: api.Json) -> None:
    api.patiently(
        lambda: api.call("compute", "POST", f"{path}/setIamPolicy", grant), path, 60, account.is_not_known_yet
    )


def _let_end_itself(path: str, grant: api.Json) -> None:
    """Google does not say whether a queued VM takes a policy. If not, the launcher has to delete the VM."""
    pauses = [3 * POLL_SECONDS] * 4
    try:
        retry(lambda: _set_policy(path, grant), ProviderError, pauses)
    except Refused as error:
        not_ready = error.status in (400, 404, 409, 412)
        if not not_ready or (api.find("compute", path) or {}).get("status") not in _NOT_STARTED:
            raise
