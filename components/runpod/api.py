"""RunPod's REST API, v2."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any, Self

from dayfly.components.https import Client, require_login, token_in
from dayfly.components.runpod.wire import GpuType, GpuTypes, Pod, Pods
from dayfly.errors import ProviderError, UsageError

if TYPE_CHECKING:
    import httpx

LAUNCH_KEY = "RUNPOD_API_KEY"
MACHINE_KEY = "DAYFLY_MACHINE_RUNPOD_API_KEY"
NEW_KEY = "Make one in RunPod's console, under Settings, API Keys."


def api_url() -> str:
    return (os.environ.get("RUNPOD_API_BASE_URL") or "https://api.runpod.io").rstrip("/")


def launch_key() -> str | None:
    return _key(LAUNCH_KEY)


def has_credentials() -> bool:
    return bool(os.environ.get(LAUNCH_KEY, "").strip())


def machine_key() -> str | None:
    key = _key(MACHINE_KEY)
    if key and key == launch_key():
        what = f"{MACHINE_KEY} is the launch key, which must never be on a machine"
        raise UsageError(what, f"Unset it, or give pods a key of their own. {NEW_KEY}")
    return key


def _key(variable: str) -> str | None:
    key = token_in(variable, "key")
    if key and key.startswith(("rps_", "user_")):
        raise UsageError(f"{variable} holds part of an S3 key, not an API key", NEW_KEY)
    return key


class Api(Client):
    vendor, prefix, timeout_seconds = "RunPod", "/v2/", 60

    def __init__(self, key: str, variable: str = LAUNCH_KEY) -> None:
        super().__init__(api_url())
        self._key, self.variable = key, variable

    @classmethod
    def launcher(cls) -> Self:
        return cls(require_login(launch_key, UsageError(f"{LAUNCH_KEY} is not set", NEW_KEY)))

    def pods(self) -> list[Pod]:
        """All of the account's, since RunPod ignores every filter."""
        found: list[Pod] = []
        cursors: list[str] = []
        while True:
            page = self.read(Pods, "GET", "pods", params={"cursor": cursors[-1]} if cursors else None)
            found += page.pods
            if page.pagination is None or not page.pagination.has_next_page:
                return found
            if not page.pagination.next_cursor or page.pagination.next_cursor in cursors:
                raise ProviderError("RunPod's list of pods does not go on to its next page")
            cursors.append(page.pagination.next_cursor)

    def gpu_types(self, tier: str, count: int, cuda: str | None) -> list[GpuType]:
        query = {"include": "AVAILABILITY", "product": "POD", "count": count, "cloud": tier.upper()}
        query |= {"minCudaVersion": cuda} if cuda else {}
        return self.read(GpuTypes, "GET", "catalog/gpus", params=query).gpus

    def pod(self, pod_id: str) -> Pod:
        return self.read(Pod, "GET", f"pods/{pod_id}")

    def change_pod(self, pod_id: str, changes: dict[str, Any]) -> Pod:
        return self.read(Pod, "PATCH", f"pods/{pod_id}", json=changes)

    def act(self, pod_id: str, action: str) -> None:
        self.call("POST", f"pods/{pod_id}/action", json={"action": action})

    def delete_pod(self, pod_id: str) -> None:
        self.delete(f"pods/{pod_id}")

    def _token(self) -> str:
        return self._key

    def _error_in(self, method: str, path: str, answer: httpx.Response) -> ProviderError | None:
        body: Any = answer.json() if answer.content else None  # a success that is not JSON is a proxy's
        if answer.is_success:
            return None
        message = "; ".join([body.get("detail") or body["title"], *(body.get("errors") or ())])
        message = re.sub(r"[A-Za-z0-9+/]{60,}", "...", message)[:500]  # it may quote the startup script
        hints = {
            401: f"{self.variable} is wrong or revoked. {NEW_KEY}",
            402: "Add credit in RunPod's console: a pod needs an hour's worth.",
            403: f"{self.variable} lacks a right; `dayfly check runpod` tries them.",
            429: f"The account's rate limit is used up. Wait {answer.headers.get('Retry-After', 60)} s.",
        }
        return self._refused(method, path, answer.status_code, message, hints.get(answer.status_code))


class GraphQl(Api):
    """The older API, for the one thing that v2 cannot do. RunPod plans to retire it in 2027."""

    prefix = "/"

    def start_without_gpu(self, pod_id: str) -> bool:
        query = f'mutation {{ podResume(input: {{podId: "{pod_id}", gpuCount: 0}}) {{ id }} }}'
        try:
            return "errors" not in self.call("POST", "graphql", json={"query": query}).json()
        except ProviderError:
            return False
