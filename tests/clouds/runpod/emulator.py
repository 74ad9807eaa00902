"""RunPod's REST API v2 on loopback, with its quirks and a meter. Pods run on `booter`."""

import json
import re
import secrets
import shutil
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPStatus

from tests.clouds.kit.meter import Meter
from tests.clouds.kit.server import Response, Server
from tests.clouds.runpod import catalog

ALL_SCOPES = ("pods:read", "pods:write", "catalog:read", "billing:read")
NO_CAPACITY = "There are no longer any instances available with the requested specifications."
FIELDS = {
    **dict.fromkeys(("name", "image", "cloud", "args", "registry", "templateId", "stopAt"), str),
    **dict.fromkeys(("dataCenterIds", "ports", "entrypoint", "cmd"), list),
    **dict.fromkeys(("gpu", "env", "mounts"), dict),
    **dict.fromkeys(("startSsh", "startJupyter", "globalNetworking"), bool),
    "disk": int,
}
MUTABLE = ("name", "image", "args", "entrypoint", "cmd", "disk", "ports", "env", "registry", "stopAt")
STOP_LAG = 90
RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"
GPU_FIELDS = {"id": str, "minCudaVersion": str, "allowedCudaVersions": list}
GPU_FIELDS |= dict.fromkeys(("count", "minRamPerGpu", "minVcpuCountPerGpu"), int)
ACTIONS = {
    "PROVISIONING": ["stop", "terminate"],
    "RUNNING": ["stop", "restart", "terminate"],
    "EXITED": ["start", "terminate"],
    "ERROR": ["start", "terminate"],
    "TERMINATED": [],
}


def problem(status, detail, errors=None):
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    body |= {"errors": errors} if errors else {}
    return Response(status, body, {"Content-Type": "application/problem+json"})


def require(condition, status, detail):
    if not condition:
        raise problem(status, detail)


@dataclass
class Pod:
    request: dict
    owner: str
    hosts: catalog.Hosts
    cost: float
    created: float
    status: str = "PROVISIONING"
    guest: object = None
    starts: int = 0
    started: float | None = None
    has_gpus: bool = True
    ended_by: str | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(7))
    key: str = field(default_factory=lambda: f"rpa_{secrets.token_hex(20)}")

    @property
    def volume(self):
        return self.request.get("mounts", {}).get("persistent")

    @property
    def stops(self):
        """When RunPod stops it unasked."""
        at = self.request.get("stopAt")
        return at and datetime.fromisoformat(at).timestamp() + STOP_LAG


class RunPod:
    """The attributes after `lock` are for tests to change."""

    def __init__(self, booter, clock=time.time):
        self.booter, self.clock, self.meter, self.server = booter, clock, Meter(clock), Server()
        self.keys, self.live, self.ever = {}, {}, []
        self.lock = threading.RLock()
        self.gpu_types, self.hosts = catalog.gpu_types(), catalog.hosts()
        self.sold_out = set()  # data centres that the catalog still lists
        self.charges = {}  # by GPU id: what a new pod pays for each, whatever the catalog says
        self.pod_key_may = {"delete", "graphql", "stop"}
        self.has_graphql = True
        self.stop_at = "obeyed"  # or "refused", as by the API before it had the field, or "dropped"
        self.start_clears_stop_at = False  # RunPod does not say
        self.gpus_are_taken = False  # on the hosts of stopped pods
        self.balance = 100.0
        self.largest_page = 1000
        self.pulling = False  # new pods stick on their image, and bill
        self.image_user = "0"  # the image's USER, which the variable RUNPOD_POD_USER overrides
        self.strays = False  # `dataCenterIds` is only a preference
        for method, path, scope, handler in (
            ("GET", "/v2/catalog/gpus", "catalog:read", self._catalog),
            ("GET", "/v2/billing/balance", "billing:read", self._balance),
            ("GET", "/v2/pods", "pods:read", self._list),
            ("POST", "/v2/pods", "pods:write", self._create),
            ("GET", "/v2/pods/{id}", "pods:read", self._get),
            ("PATCH", "/v2/pods/{id}", "pods:write", self._change),
            ("DELETE", "/v2/pods/{id}", "pods:write", self._delete),
            ("POST", "/v2/pods/{id}/action", "pods:write", self._act),
        ):
            self.server.route(method, path, self._guarded(scope, handler))
        self.server.route("POST", "/graphql", self._graphql)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in list(self.live.values()):
            self.terminate(pod)
        self.server.close()

    @property
    def url(self):
        return self.server.url

    def new_key(self, scopes=ALL_SCOPES, owner="us"):
        key = f"rpa_{secrets.token_hex(20)}"
        self.keys[key] = (owner, set(scopes))
        return key

    def fault(self, method, path, status, detail="injected", **options):
        body = problem(status, detail).body if status and status >= 400 else b""
        return self.server.fault(method, path, status, body, **options)

    def contents(self):
        """The names of the pods that exist, billing or not."""
        return sorted(pod.request["name"] for pod in self.live.values() if pod.status != "TERMINATED")

    def only(self):
        (pod,) = self.ever
        return pod

    def catch_up(self):
        """Stops the pods whose time has come, as of that time. Each request does this too."""
        with self.lock:
            for pod in list(self.live.values()):
                if "stop" in ACTIONS[pod.status] and pod.stops and pod.stops <= self.clock():
                    self.meter.clock = lambda at=pod.stops: at
                    self.stop(pod)
                    self.meter.clock, pod.ended_by = self.clock, "stopAt"

    def start(self, pod):
        """Runs its command on a wiped container disk, and again whenever that exits."""

        def exited():
            with self.lock:
                if pod.status == "RUNNING":
                    self.start(pod)

        env = pod.request.get("env", {}) | {
            "RUNPOD_POD_ID": pod.id,
            "RUNPOD_DC_ID": pod.hosts.data_center or "",
            "RUNPOD_GPU_COUNT": str(pod.request["gpu"].get("count", 1)),
            "RUNPOD_API_KEY": pod.key,
        }
        command = [*pod.request.get("entrypoint", ()), *pod.request.get("cmd", ())]
        if (user := env.get("RUNPOD_POD_USER", self.image_user)) != "0":
            command = ["setpriv", f"--reuid={user}", *command]
        pod.status, pod.starts = "RUNNING", pod.starts + 1
        if pod.volume and (machine := getattr(pod.guest, "machine", None)):
            _wipe_all_but(machine, pod.volume["path"])
        pod.guest = self.booter.run_container(pod.id, command, env, exited, fresh_disk=not pod.volume)

    def restart(self, pod):
        with self.lock:
            pod.guest.kill()
            self.start(pod)

    def stop(self, pod, status="EXITED"):
        """Only its volume disk bills on, at twice the price."""
        with self.lock:
            pod.status = status
            self.meter.stop(pod.id)
            if pod.volume and status != "TERMINATED":
                self.meter.start(pod.id, Decimal("0.20") * pod.volume["size"] / 730, kind="volume")
            if pod.guest:
                pod.guest.kill()

    def terminate(self, pod):
        with self.lock:
            self.stop(pod, "TERMINATED")
            self.live.pop(pod.id, None)

    def _guarded(self, scope, handler):
        def guarded(request, **names):
            key = request.headers.get("Authorization", "").removeprefix("Bearer ")
            with self.lock:
                self.catch_up()
                if pod := self._pod_with(key):
                    action = request.body and request.json().get("action")
                    wish = "delete" if request.method == "DELETE" else action
                    require(names.get("id") == pod.id and wish in self.pod_key_may, 403, "access denied")
                    pod.ended_by = f"its own key: {wish}"
                    return handler(request, pod.owner, **names)
                require(key in self.keys, 401, "invalid bearer token" if key else "missing bearer token")
                owner, scopes = self.keys[key]
                require(scope in scopes, 403, "access denied")
                return handler(request, owner, **names)

        return guarded

    def _pod_with(self, key):
        return next((pod for pod in self.live.values() if pod.key == key), None)

    def _find(self, owner, id):
        require(id in self.live and self.live[id].owner == owner, 404, "pod not found")
        return self.live[id]

    def _matching(self, gpu, cloud, cuda):
        least = catalog.version(cuda or "0")
        return [
            h for h in self.hosts if (h.gpu, h.cloud) == (gpu, cloud) and catalog.version(h.cuda) >= least
        ]

    def _catalog(self, request, owner):
        query, count = request.query, int(request.query.get("count", 1))
        require(("include" in query) == ("product" in query), 400, "include and product must come together")
        require(query.get("cloud", "SECURE") in ("SECURE", "COMMUNITY"), 422, "Request validation failed.")
        gpus = []
        for id, gpu in self.gpu_types.items():
            tiers = {tier: bool(price) for tier, price in gpu["price"].items()}
            gpus.append({"id": id, "manufacturer": "NVIDIA", **gpu, **tiers})
            if "include" in query:
                found = self._matching(id, query.get("cloud", "SECURE"), query.get("minCudaVersion"))
                gpus[-1]["availability"] = catalog.availability(found, count)
                if centres := [hosts for hosts in found if hosts.data_center]:
                    gpus[-1]["dataCenters"] = [
                        dict.fromkeys(("id", "name"), hosts.data_center)
                        | {"availability": catalog.availability([hosts], count)}
                        for hosts in centres
                    ]
        return {"gpus": gpus}

    def _balance(self, request, owner):
        return {"balanceAmount": self.balance - float(self.meter.total()), "billingMode": "PREPAID"}

    def _list(self, request, owner):
        """Unknown query parameters, such as `name`, are ignored."""
        size = min(int(request.query.get("limit", 1000)), self.largest_page)
        after = request.query.get("cursor", "")
        pods = [pod for id, pod in sorted(self.live.items()) if pod.owner == owner and id > after]
        more = len(pods) > size
        pagination = {"hasNextPage": more, "nextCursor": pods[size - 1].id if more else None}
        return {"pods": [self._shown(pod) for pod in pods[:size]], "pagination": pagination}

    def _create(self, request, owner):
        require(len(request.body) <= 102_400, 413, "request body too large")
        body = self._with_stop_at(_validated(request.json()))
        gpu, cloud, count = body["gpu"], body.get("cloud", "SECURE"), body["gpu"].get("count", 1)
        require(not (gpu.get("minCudaVersion") and gpu.get("allowedCudaVersions")), 400, "exclusive fields")
        require(len(body.get("env", {})) <= 50, 400, "too many environment variables")
        found = self._matching(gpu["id"], cloud, gpu.get("minCudaVersion"))
        found = [hosts for hosts in found if hosts.free >= count and hosts.data_center not in self.sold_out]
        preferred = [h for h in found if h.data_center in (body.get("dataCenterIds") or [h.data_center])]
        found = preferred or (found if self.strays else [])
        require(found, 400, NO_CAPACITY)
        each = self.charges.get(gpu["id"], self.gpu_types[gpu["id"]]["price"][cloud.lower()])
        require(self.balance >= each * count, 402, "insufficient balance")
        pod = Pod(body, owner, found[0], each * count, self.clock())
        self.live[pod.id] = pod
        self.ever.append(pod)
        self._bill(pod)
        shown = self._shown(pod)
        if not self.pulling:
            self.start(pod)
        return 201, shown

    def _with_stop_at(self, body):
        if "stopAt" not in body or self.stop_at == "dropped":
            return {name: value for name, value in body.items() if name != "stopAt"}
        if self.stop_at == "refused" or not re.fullmatch(RFC_3339, body["stopAt"]):
            raise problem(422, "Request validation failed.", ["invalid property 'stopAt'"])
        is_ahead = datetime.fromisoformat(body["stopAt"]).timestamp() > self.clock()
        require(is_ahead, 400, "stopAt must be in the future")
        return body

    def _bill(self, pod):
        disks = pod.request.get("disk", 0) + (pod.volume["size"] if pod.volume else 0)
        pod.started = self.clock()
        self.meter.stop(pod.id)
        self.meter.start(pod.id, pod.cost * pod.has_gpus)
        self.meter.start(pod.id, Decimal("0.10") * disks / 730, kind="volume")

    def _change(self, request, owner, id):
        pod, changes = self._find(owner, id), request.json()
        if unknown := [
            name for name in changes if name not in MUTABLE or type(changes[name]) is not FIELDS[name]
        ]:
            raise problem(422, "Request validation failed.", [f"invalid property '{unknown[0]}'"])
        pod.request = pod.request | self._with_stop_at(changes)
        if pod.status == "RUNNING" and changes.keys() - {"name", "stopAt"}:
            self.restart(pod)
        return self._shown(pod)

    def _resume(self, pod, has_gpus):
        pod.has_gpus = has_gpus
        if self.start_clears_stop_at:
            pod.request.pop("stopAt", None)
        self._bill(pod)
        self.start(pod)

    def _get(self, request, owner, id):
        return self._shown(self._find(owner, id))

    def _delete(self, request, owner, id):
        pod = self._find(owner, id)
        require(pod.status != "TERMINATED", 409, "pod is already terminated")
        self.terminate(pod)
        return 204, b""

    def _act(self, request, owner, id):
        pod, action = self._find(owner, id), request.json().get("action")
        require(action in ACTIONS[pod.status], 409, f"action {action} is not valid in status {pod.status}")
        if action == "terminate":
            return self._delete(request, owner, id)
        if action == "start":
            require(not self.gpus_are_taken, 400, "There are not enough free GPUs on the host machine.")
            self._resume(pod, has_gpus=True)
        else:
            {"stop": self.stop, "restart": self.restart}[action](pod)
        return self._shown(pod)

    def _graphql(self, request):
        """Only what a pod may try on itself, and a start with no GPU. A refusal is a 200."""
        require(self.has_graphql, 404, "not found")
        form = r'mutation \{ (\w+)\(input: ?\{podId: ?"(\w+)"(, gpuCount: 0)?\}\)( \{ id \})? \}'
        asked = re.fullmatch(form, request.json()["query"])
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        with self.lock:
            pod = asked and self.live.get(asked[2])
            if not pod or (asked[1] == "podTerminate") == bool(asked[4]):  # the others return a pod
                return {"errors": [{"message": "Bad request"}]}
            if asked[1] == "podResume" and asked[3] and self.keys.get(key, [None])[0] == pod.owner:
                self._resume(pod, has_gpus=False)
            elif asked[1] != "podResume" and pod.key == key and "graphql" in self.pod_key_may:
                pod.ended_by = "its own key: graphql"
                {"podTerminate": self.terminate, "podStop": self.stop}[asked[1]](pod)
            else:
                return {"errors": [{"message": "Unauthorized"}], "data": {asked[1]: None}}
        return {"data": {asked[1]: {"id": pod.id} if asked[4] else None}}

    def _shown(self, pod):
        body = pod.request
        return {
            "id": pod.id,
            "name": body["name"],
            "status": pod.status,
            "actions": ACTIONS[pod.status],
            "image": body["image"],
            "args": body.get("args") or json.dumps({key: body.get(key) for key in ("entrypoint", "cmd")}),
            "env": body.get("env", {}),
            "disk": body.get("disk", 0),
            "ports": body.get("ports", []),
            "mounts": body.get("mounts", {}),
            "registry": body.get("registry"),
            "gpu": {
                "id": body["gpu"]["id"],
                "count": body["gpu"].get("count", 1) * pod.has_gpus,
                "vcpuCount": 8,
                "memory": 64,
            },
            "cloud": pod.hosts.cloud,
            "dataCenterId": pod.hosts.data_center,
            "cudaVersion": pod.hosts.cuda,
            "cost": pod.cost * pod.has_gpus,  # also when it is stopped
            "locked": False,
            "template": None,
            "globalNetworking": {"enabled": False},
            "ssh": {"proxy": None, "direct": None},
            "runtime": None,
            "createdAt": _timestamp(pod.created),
            "startedAt": _timestamp(pod.started) if pod.starts else None,
            "stopAt": body.get("stopAt"),
        }


def _timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _wipe_all_but(machine, path):
    """For a container of the boot rig, whose changes are in the folder `disk`."""
    volume, aside = machine / "disk" / path.lstrip("/"), machine / "volume"
    volume.mkdir(parents=True, exist_ok=True)
    volume.rename(aside)
    for part in ("disk", "work"):
        shutil.rmtree(machine / part)
    volume.parent.mkdir(parents=True)
    aside.rename(volume)


def _validated(body):
    errors = [f"missing property '{name}'" for name in ("name", "image", "gpu") if name not in body]
    for given, known in ((body, FIELDS), (body.get("gpu", {}), GPU_FIELDS)):
        errors += [f"invalid property '{name}'" for name in given if type(given[name]) is not known.get(name)]
    if body.get("cloud", "SECURE") not in ("SECURE", "COMMUNITY"):
        errors.append("invalid property 'cloud'")
    volume = body.get("mounts", {}).get("persistent")
    if volume is not None and (volume.keys() != {"size", "path"} or volume["size"] < 10):
        errors.append("invalid property 'mounts.persistent'")
    if errors:
        raise problem(422, "Request validation failed.", errors)
    return body
