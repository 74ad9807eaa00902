"""One Verda project, behind the public API on loopback.

Routes and bodies follow Verda's OpenAPI description, and the quirks are those that its SDKs and other
clients handle. The wording of refusals that dayfly does not read is made up.
"""

import time
from decimal import Decimal

from tests.clouds.kit.meter import Meter
from tests.clouds.kit.server import Server
from tests.clouds.verda.front import Front, found, new_id, paged, problem, refuse, stamp
from tests.clouds.verda.instances import Instances
from tests.clouds.verda.shop import Shop
from tests.clouds.verda.volumes import Volumes

MAX_SCRIPTS = 100


class Verda:
    def __init__(self, booter, clock=time.time):
        self.booter, self.clock = booter, clock
        self.server, self.meter = Server(), Meter(clock)
        self.front = Front(self.server, clock, lambda: self.instances.catch_up())
        self.project, self.balance, self.currency = new_id(), Decimal(1000), "usd"
        self.launcher, self.machine = self.front.new_credential(), self.front.new_credential()
        self.scripts, self.keys, self.events = {}, {}, []
        self.shop, self.volumes, self.instances = Shop(self.front), Volumes(self), Instances(self)
        route = self.front.route
        route(
            "GET",
            "balance",
            lambda _: {"amount": float(self.balance - self.meter.total()), "currency": self.currency},
        )
        route("GET", "journal", lambda request: paged(request, self.events[::-1]))
        route("GET", "journal/compute/{id}", self._journal)
        route("GET", "scripts", self._scripts)
        route("POST", "scripts", lambda request: (201, self.add_script(**request.json())))
        self._by_id("scripts", self.scripts)
        for path in ("ssh-keys", "sshkeys"):
            route("GET", path, lambda _: list(self.keys.values()))
            route("POST", path, lambda request: (201, self.add_key(**request.json())))
            self._by_id(path, self.keys)

    @property
    def url(self):
        return f"{self.server.url}/v1"

    def environment(self):
        """What a user who has followed the manual has set, apart from the store's keys."""
        pairs = {"VERDA": self.launcher, "DAYFLY_MACHINE_VERDA": self.machine}
        return {"VERDA_BASE_URL": self.url} | {
            f"{prefix}_CLIENT_{part}": value
            for prefix, pair in pairs.items()
            for part, value in zip(("ID", "SECRET"), pair, strict=True)
        }

    def fault(self, method, path, status, message="Internal server error", **how):
        """An error in Verda's form. See `Server.fault`."""
        return self.server.fault(method, path, status, problem(status, message), **how)

    def contents(self):
        """The names of all that is in the project, by kind. Empty when it holds nothing."""
        with self.front.lock:
            self.instances.catch_up()
            names = {
                "instances": [instance.request["hostname"] for instance in self.instances.live],
                "volumes": [volume["name"] for volume in self.volumes.live],
                "trash": [volume["name"] for volume in self.volumes.trash],
                "scripts": [script["name"] for script in self.scripts.values()],
                "keys": [key["name"] for key in self.keys.values()],
            }
        return {kind: sorted(found) for kind, found in names.items() if found}

    def everything(self):
        return [(kind, name) for kind, names in self.contents().items() for name in names]

    def add_script(self, name, script):
        if len(self.scripts) >= MAX_SCRIPTS:
            refuse(400, "Startup script quota exceeded")
        id = new_id()
        self.scripts[id] = {"id": id, "name": name, "script": script, "created_at": stamp(self.clock())}
        return id

    def add_key(self, name, key):
        if not key.startswith("ssh-"):
            refuse(400, "Invalid SSH key")
        id = new_id()
        self.keys[id] = {"id": id, "name": name, "key": key, "fingerprint": None}
        return id

    def log(self, instance, action, **more):
        event = {"object_id": instance.id, "object_type": "compute", "action_code": action}
        self.events.append(event | {"project_id": self.project, "timestamp": stamp(self.clock()), **more})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for instance in self.instances.live:
            if instance.guest:
                instance.guest.kill()
        self.server.close()

    def _by_id(self, path, things):
        def delete(_, id):
            del things[found(things, id, "Resource")["id"]]
            return b""

        self.front.route("GET", f"{path}/{{id}}", lambda _, id: [found(things, id, "Resource")])
        self.front.route("DELETE", f"{path}/{{id}}", delete)

    def _scripts(self, request):
        wanted = request.query.get("name", "")
        return paged(request, [s for s in reversed(self.scripts.values()) if wanted in s["name"]])

    def _journal(self, request, id):
        return paged(request, [event for event in reversed(self.events) if event["object_id"] == id])
