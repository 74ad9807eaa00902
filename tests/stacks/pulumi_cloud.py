"""The part of Pulumi Cloud's API that the engine's client calls to make, update and remove a stack.

An update stays active until it is completed or cancelled: the service's own time-out is not documented.
"""

import base64
import gzip
import json
import threading
import time
import uuid
from dataclasses import dataclass, field

from tests.clouds.kit.server import Response, Server

USER, TOKEN = "team", "pul-0123456789"


def _error(code, message):
    return Response(code, {"code": code, "message": message})


def _body(request):
    packed = request.headers.get("Content-Encoding") == "gzip"
    return json.loads(gzip.decompress(request.body) if packed else request.body)


@dataclass
class Update:
    kind: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    started: float = 0
    result: str = "not-started"


@dataclass
class Stack:
    deployment: dict | None = None
    updates: list[Update] = field(default_factory=list)

    @property
    def active(self):
        return next((update for update in self.updates if update.result == "in-progress"), None)


class PulumiCloud(Server):
    def __init__(self):
        super().__init__()
        self.stacks, self._starting = {}, threading.Lock()
        stack = f"/api/stacks/{USER}/{{project}}/{{name}}"
        update = stack + "/{kind}/{id}"
        self.route("GET", "/api/user", lambda _: {"githubLogin": USER, "organizations": []})
        self.route("GET", "/api/capabilities", lambda _: {"capabilities": []})
        self.route("GET", "/api/user/stacks", self._list)
        self.route("POST", f"/api/stacks/{USER}/{{project}}", self._create)
        for method, path, handler in (
            ("GET", stack, self._get),
            ("DELETE", stack, self._delete),
            ("GET", stack + "/export", lambda _, stack: {"version": 3, "deployment": stack.deployment}),
            ("GET", stack + "/updates", self._history),
            ("GET", stack + "/updates/latest", lambda _, stack: {"info": {"config": {}}}),
            ("POST", stack + "/encrypt", self._encrypt),
            (
                "POST",
                stack + "/decrypt",
                lambda request, _: {"plaintext": _plain(_body(request)["ciphertext"])},
            ),
            ("POST", stack + "/bulk-decrypt", self._decrypt_all),
            ("POST", stack + "/{kind}", self._create_update),
            ("POST", update, self._start),
            ("PATCH", update + "/checkpoint", self._checkpoint),
            ("POST", update + "/events/batch", lambda *_, **__: {}),
            ("POST", update + "/renew_lease", lambda *_, id, **__: {"token": id}),
            ("POST", update + "/complete", self._complete),
            ("POST", update + "/cancel", self._cancel),
        ):
            self.route(method, path, self._of_stack(handler))

    def _of_stack(self, handler):
        def handle(request, project, name, **names):
            if (project, name) not in self.stacks:
                raise _error(404, f"Not Found: Stack '{name}' not found")
            return handler(request, self.stacks[project, name], **names)

        return handle

    def _named(self, stack):
        project, name = next(key for key, one in self.stacks.items() if one is stack)
        return {"orgName": USER, "projectName": project, "stackName": name}

    def _list(self, request):
        found = (self._named(stack) for stack in self.stacks.values())
        return {
            "stacks": [one for one in found if request.query.get("project") in (None, one["projectName"])]
        }

    def _create(self, request, project):
        if (key := (project, _body(request)["stackName"])) in self.stacks:
            raise _error(409, f"Stack '{key[1]}' already exists")
        self.stacks[key] = Stack()
        return {}

    def _get(self, _, stack):
        started = [update.id for update in stack.updates if update.started]
        return self._named(stack) | {"activeUpdate": started[-1] if started else "", "version": len(started)}

    def _delete(self, _, stack):
        if (stack.deployment or {}).get("resources"):
            raise _error(400, "Bad Request: Stack still contains resources.")
        self.stacks = {key: one for key, one in self.stacks.items() if one is not stack}
        return 204, b""

    def _history(self, _, stack):
        started = [update for update in reversed(stack.updates) if update.started]
        return {
            "updates": [{"kind": u.kind, "startTime": int(u.started), "result": u.result} for u in started]
        }

    def _encrypt(self, request, _):
        return {"ciphertext": base64.b64encode(_body(request)["plaintext"].encode()).decode()}

    def _decrypt_all(self, request, _):
        return {"plaintexts": {text: _plain(text) for text in _body(request)["ciphertexts"]}}

    def _create_update(self, _, stack, kind):
        stack.updates.append(update := Update(kind))
        return {"updateID": update.id}

    def _start(self, _, stack, kind, id):
        with self._starting:
            if stack.active:
                raise _error(409, "Conflict: Another update is currently in progress.")
            (update,) = (update for update in stack.updates if update.id == id)
            update.started, update.result = time.time(), "in-progress"
        return {"version": len(stack.updates), "token": id, "tokenExpiration": int(time.time()) + 300}

    def _running(self, stack, id):
        if not stack.active or stack.active.id != id:
            raise _error(409, "Conflict: The Update has already completed")
        return stack.active

    def _checkpoint(self, request, stack, kind, id):
        self._running(stack, id)
        stack.deployment = _body(request)["deployment"]
        return {}

    def _complete(self, request, stack, kind, id):
        self._running(stack, id).result = _body(request)["status"]
        return {}

    def _cancel(self, _, stack, kind, id):
        self._running(stack, id).result = "cancelled"
        return {}


def _plain(ciphertext):
    return base64.b64decode(ciphertext).decode()
